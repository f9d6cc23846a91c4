"""The command line: argument parsing and printing. Heavy imports wait until a command needs them."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence

import typer

from forewarn.cli import auditing, data, debugging, indicators, rectifying, routing, serving, training
from forewarn.errors import InputError
from forewarn.models import ModelFailure
from forewarn.progress import log

_EXTRAS = dict.fromkeys(
    "torch transformers trl peft accelerate datasets huggingface_hub safetensors tokenizers "
    "pyarrow scipy sklearn jinja2 matplotlib".split(),
    "train",
) | {
    "wandb": "wandb",
    "math_verify": "math",
    "vllm": "vllm",
    "sentence_transformers": "rectify",
    "autogen_agentchat": "rectify",
    "autogen_core": "rectify",
    "PIL": "vision",
    "sacrebleu": "vision",
    "rouge_score": "vision",
    "fastapi": "serve",
    "uvicorn": "serve",
    "prometheus_client": "serve",
}

app = typer.Typer(
    help="Train and run auditors that name the step that dooms a multi-agent run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(training.quickstart)
app.command()(auditing.audit)
app.command()(auditing.score)
app.command()(auditing.calibrate)
app.command()(serving.export)
app.command()(serving.launch)
app.command()(serving.serve)
app.command()(serving.bench)
app.command()(rectifying.rectify)
auditing.evaluation.command("rectifier")(rectifying.evaluate_rectifier)
app.command()(debugging.debug)
app.command()(debugging.view)
auditing.evaluation.command("debugger")(debugging.evaluate_debugger)
app.command()(routing.route)
data.app.command()(routing.debates)
auditing.evaluation.command("router")(routing.evaluate_router)
app.add_typer(indicators.app, name="indicators")
app.add_typer(data.app, name="data")
app.add_typer(training.app, name="train")
app.add_typer(auditing.evaluation, name="eval")


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning(f"warning: {message}")
            app(args=arguments, prog_name="forewarn")
    except (InputError, ModelFailure) as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        _fail(f"this needs {error.name}; in the Forewarn checkout, run: pip install '.[{extra}]'")
    except OSError as error:
        if error.strerror is None:
            raise
        _fail(f"{error.filename or 'cannot write'}: {error.strerror}; check the path and the free space")


def launch(*command: str) -> None:
    """Run a subcommand with this process's arguments, for the scripts that mirror one."""
    main([*command, *sys.argv[1:]])


def _fail(message: str) -> None:
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(2)
