"""The command line: argument parsing and printing. Heavy imports wait until a command needs them."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

import typer

from forewarn.base.errors import InputError, write_failure
from forewarn.base.extras import extra_for, install_command
from forewarn.base.progress import log
from forewarn.base.secrets import without_secrets
from forewarn.cli.commands import GO_ON, LazyGroup, as_command
from forewarn.models import ModelFailure

app = typer.Typer(cls=LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"forewarn {version('forewarn')}")
        raise typer.Exit


@app.callback()
def _forewarn(
    _: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Train and run the models that catch a mistake in a team of agents."""


def main(arguments: Sequence[str] | None = None) -> None:
    _run(partial(app, args=arguments, prog_name="forewarn"))


def run_script(function: Callable[..., None], arguments: Sequence[str] | None = None) -> None:
    """A function as a script's one command, with the command line's options, log and errors."""
    _run(partial(as_command(function, function.__name__), args=arguments))


def _run(command: Callable[[], object]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning(f"warning: {message}")
            command()
    except InputError as error:
        _fail(str(error))
    except ModelFailure as failure:
        _fail(f"{failure}; fix that and repeat the command")
    except ModuleNotFoundError as error:
        if (extra := extra_for(error.name or "")) is None:
            raise
        _fail(f"this needs {error.name}, from the `{extra}` extra; run: {install_command(extra)}")
    except Exception as error:
        if (cause := write_failure(error)) is None:
            raise
        _fail(f"{cause}; check the path and the free space, then {GO_ON}")


def launch(*command: str) -> None:
    """Run a subcommand with this process's arguments, for the scripts that mirror one."""
    main([*command, *sys.argv[1:]])


def _fail(message: str) -> None:
    print(f"error: {' '.join(without_secrets(message).splitlines())}", file=sys.stderr)
    sys.exit(2)
