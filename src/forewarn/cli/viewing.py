"""`forewarn view`."""

from pathlib import Path
from typing import Annotated

import typer

from forewarn.cli.debugging import MaxCalls, TeamName
from forewarn.pipelines.debug import load_team


def view(
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="Runs, predictions, debug results, checkpoints or routing traces: files or folders."
        ),
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On this machine only. 0 picks a free one.")
    ] = 8765,
    out: Annotated[Path, typer.Option(help="The folder for corrected labels and new branches.")] = Path(
        "runs/viewer"
    ),
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The auditor's, if the files do not say.")
    ] = None,
    team: TeamName = None,
    max_calls: MaxCalls = 2000,
) -> None:
    """Follow runs in a browser, correct their labels, and replay them with an edit."""
    from forewarn.service.viewer.app import run_viewer
    from forewarn.service.viewer.library import Library

    run_viewer(lambda: Library(paths, out, threshold, load_team(team) if team else None, max_calls), port)
