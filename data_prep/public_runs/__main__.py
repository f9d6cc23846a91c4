"""Fetch five public sets of agents' runs, and convert them to Forewarn's format.

    python data_prep/public_runs --out DATA --published-tasks

Manual: docs/reference/importing.md
"""

import gzip
import json
from pathlib import Path
from typing import Annotated

import typer
from building import Record
from clones import fetch
from sources import SOURCES, convert, is_published

from forewarn.base.errors import InputError
from forewarn.base.files.storage import drafted, exclusive_folder, write_text
from forewarn.base.progress import log
from forewarn.cli import run_script
from forewarn.cli.options import option, out_option


def write_set(folder: Path, runs: list[Record], licence: str) -> None:
    write_text(folder / "LICENSE", licence)
    lines = "".join(json.dumps(run) + "\n" for run in runs)
    with drafted(folder / "runs.jsonl.gz") as draft:
        # With no time in its header, the same runs give the same file.
        draft.write_bytes(gzip.compress(lines.encode(), mtime=0))


def prepare(name: str, out: Path, mirror: str, published_tasks: bool) -> None:
    source = SOURCES[name]
    clone = fetch(source.repository, source.commit, mirror, out / ".clones")
    runs = [run | {"source": name} for run in convert(source, clone)]
    if not runs:
        raise InputError(f"{name}: found no runs in {clone}; check that the commit holds its results")
    if published_tasks:
        runs = [run for run in runs if is_published(run["group"])]
        if not runs:
            raise InputError(f"{name}: no runs are on the published tasks; leave out --published-tasks")
        if len(runs) != source.published_runs:
            log.warning(
                f"warning: {name} has {len(runs):,} runs, "
                f"but the published figures use {source.published_runs:,}"
            )
    write_set(out / name, runs, clone.read(source.licence))
    print(f"{name}: {len(runs):,} runs in {out / name / 'runs.jsonl.gz'}")


def main(
    out: Annotated[Path, out_option("The folder to write. Each set gets a folder in it.")],
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(SOURCES)}. Default: all.")
    ] = None,
    published_tasks: Annotated[
        bool, option("Keep only the tasks that Forewarn's published figures use.", "--published-tasks")
    ] = False,
    mirror: Annotated[
        str, option("The address or folder that holds the repositories, as OWNER/NAME.")
    ] = "https://github.com",
) -> None:
    """Fetch public runs at pinned commits, and write each set with its source's licence."""
    if unknown := [name for name in names or () if name not in SOURCES]:
        raise InputError(f"unknown data set {', '.join(unknown)}; choose from {', '.join(SOURCES)}")
    with exclusive_folder(out):
        for name in dict.fromkeys(names or SOURCES):
            prepare(name, out, mirror, published_tasks)


if __name__ == "__main__":
    run_script(main)
