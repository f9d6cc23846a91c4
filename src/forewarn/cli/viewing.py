"""`forewarn view`."""

from pathlib import Path
from typing import Annotated

import typer

from forewarn.cli.debugging import MaxCalls, TeamName
from forewarn.cli.options import option, out_option
from forewarn.debugger.job import load_team


def view(
    paths: Annotated[list[Path], typer.Argument(help="Runs, predictions, debug results or traces.")],
    port: Annotated[int, option("On this machine only. 0 picks a free one.", min=0, max=65535)] = 8765,
    out: Annotated[Path, out_option("The folder for labels and branches.")] = Path("runs/viewer"),
    threshold: Annotated[
        float | None, option("In place of the one that the files state.", min=0, max=1)
    ] = None,
    team: TeamName = None,
    max_calls: MaxCalls = 2000,
) -> None:
    """Follow runs in a browser, correct their labels, and replay them with an edit."""
    from forewarn.service.viewer.app import run_viewer
    from forewarn.service.viewer.library import Library

    run_viewer(lambda: Library(paths, out, threshold, load_team(team) if team else None, max_calls), port)
