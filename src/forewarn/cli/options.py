"""The options that several commands share, so that each idea has one spelling."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from forewarn.base.errors import InputError


def option(text: str, *names: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


def out_option(text: str) -> Any:
    return option(text, "--out", "-o")


Sources = Annotated[list[str], typer.Argument(help="Files or folders in any importable format.")]
SourcesOrSample = Annotated[
    list[str] | None, typer.Argument(help="Files or folders in any importable format. Default: a sample.")
]
Output = Annotated[Path, out_option("The file to write.")]
FileFormat = Annotated[
    str | None,
    option(
        "The input files' format, such as otel, or your own file.py:function. Default: detected.", "--format"
    ),
]
AsJson = Annotated[bool, option("Print JSON.", "--json")]
Seed = Annotated[int, option("The same seed gives the same result.", min=0)]
BaseUrl = Annotated[str | None, option("An OpenAI-compatible server that runs the models.")]
Cache = Annotated[Path, option("Where model replies are saved, so that none is paid for twice.")]
RunTokens = Annotated[int, option("About the most tokens of a run that a model is shown.", min=64)]
Timeout = Annotated[float, option("Seconds to wait for each of a server's replies.", min=0)]
AnswerTokens = Annotated[int, option("The most tokens in a model's reply.", min=8)]
Limit = Annotated[int | None, option("Take only the first so many tasks, scenes or runs to work on.", min=1)]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings of the config, as section.key=value.")]
Split = Annotated[Literal["test", "validation"], option("Use validation while you choose settings.")]
DryRun = Annotated[bool, option("Print what it would take, and do nothing.", "--dry-run")]
WritingTools = Annotated[list[str] | None, option("The tools that change things. Default: inferred.")]
FailIf = Annotated[
    list[str] | None, option("End with status 1 if a figure passes a limit, such as 'NAME>5%'.")
]
REPLIES = Path("runs/replies.sqlite")


def read_rate(text: str, flag: str = "--far") -> float:
    from forewarn.auditor.calibration import tasks_needed

    try:
        rate = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"cannot read {flag} {text}; write 0.05 or 5%") from None
    tasks_needed(rate)
    return rate
