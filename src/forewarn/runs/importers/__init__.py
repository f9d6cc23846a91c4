"""Reading runs from any supported file, folder or hub data set."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from forewarn.errors import InputError
from forewarn.runs.files import located, read_records
from forewarn.runs.importers import aftraj, agentrx, reasoning, whowhen
from forewarn.runs.importers.origin import Origin
from forewarn.runs.schema import Run

_SUFFIXES = {".json", ".jsonl", ".parquet"}
_COMPANIONS = {aftraj.SPLIT_FILE, agentrx.LABEL_FILE}


class LabelWarning(UserWarning):
    """A label that does not fit its run, or other doubtful input that was still read."""


@dataclass(frozen=True)
class Importer:
    keys: frozenset[str]
    """The fields that mark a record as this format."""
    convert: Callable[[dict[str, Any], Origin], Run | None]


IMPORTERS = {
    "forewarn": Importer(frozenset({"task", "steps"}), lambda record, _: Run.model_validate(record)),
    "aftraj": Importer(frozenset({"conv_id", "turns"}), aftraj.convert),
    "who-and-when": Importer(frozenset({"question", "history"}), whowhen.convert),
    "agentrx": Importer(frozenset({"task_id", "traj", "reward"}), agentrx.convert),
    "processbench": Importer(frozenset({"problem", "steps", "label"}), reasoning.from_processbench),
    "bigbench-mistake": Importer(frozenset({"input", "steps", "mistake_index"}), reasoning.from_bigbench),
}


def read_runs(*sources: str | PathLike[str], file_format: str | None = None) -> list[Run]:
    """The runs of files, folders or AFTraj's hub name. Labels that do not fit raise a LabelWarning."""
    if file_format not in (None, *IMPORTERS):
        raise InputError(f"no format {file_format!r}; choose from {', '.join(IMPORTERS)}")
    runs: dict[str, Run] = {}
    for source in sources:
        found = [item for path in _files(str(source)) for item in _read_file(path, file_format)]
        if not found:
            raise InputError(f"{source}: no runs found; give a JSON, JSON Lines or Parquet file of runs")
        for where, run in found:
            if run.id in runs:
                raise InputError(f"{where}: the id {run.id!r} is used twice; give each run its own")
            if problem := run.label_problem():
                warnings.warn(f"{where}: {run.id}: {problem}", LabelWarning, stacklevel=2)
            runs[run.id] = run
    return list(runs.values())


def _files(source: str) -> list[Path]:
    path = Path(source)
    if not path.exists() and aftraj.is_hub_name(source):
        path = aftraj.download(source)
    if not path.is_dir():
        return [path]
    visible = (
        file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts)
    )
    files = (file for file in visible if file.suffix in _SUFFIXES and file.name not in _COMPANIONS)
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(file)))


def _read_file(path: Path, file_format: str | None) -> Iterator[tuple[str, Run]]:
    origin = Origin(path)
    for origin.number, (where, record) in enumerate(read_records(path)):
        if not isinstance(record, dict):
            raise InputError(f"{where}: expected a JSON object for each run; fix or remove it")
        file_format = file_format or _detect(record, where)
        with located(where):
            run = IMPORTERS[file_format].convert(record, origin)
        if run:
            for step in (step for step in run.steps if step.model_extra and not step.as_text()):
                keys = ", ".join(step.model_extra or ())
                origin.notes[
                    f"steps have no text, only fields that the auditor does not read ({keys}); use `content`"
                ] += 1
            yield where, run
    for cause, count in origin.notes.items():
        warnings.warn(f"{path}: {count} {cause}", LabelWarning, stacklevel=2)


def _detect(record: dict[str, Any], where: str) -> str:
    for name, importer in IMPORTERS.items():
        if importer.keys <= record.keys():
            return name
    raise InputError(
        f"{where}: no known format has the fields {', '.join(map(str, list(record)[:8]))}; "
        f"a run needs id, task and steps, or use --format with one of {', '.join(IMPORTERS)}"
    )
