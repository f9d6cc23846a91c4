"""Sorting the viewer's files into runs, predictions, debug results and routing traces."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from forewarn.auditor.folder import Calibration
from forewarn.base.errors import InputError
from forewarn.base.files.records import first_keys
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import read_models
from forewarn.debugger import Investigation
from forewarn.debugger.checkpoints import checkpoint_folders
from forewarn.debugger.job import LABELS_FILE, RESULTS_FILE, Case, stream_cases
from forewarn.evaluation.predictions import Prediction, stream_predictions
from forewarn.router.traces import TRACE_KEYS, Trace, read_traces

_PREDICTIONS_FILE, _TEST_FILE, _METRICS_FILE = "predictions.jsonl", "test.jsonl", "metrics.json"


@dataclass
class Evaluation:
    """A file of predictions."""

    path: Path
    threshold: float | None = None
    calibration: Calibration | None = None
    places: dict[str, int] = field(default_factory=dict)
    """For each run's id, the index of its prediction in `Sources.predictions`."""

    @property
    def runs_file(self) -> Path:
        return self.path.with_name(_TEST_FILE)


@dataclass
class Sources:
    cases: Shelf[tuple[Path, Case]] = field(default_factory=Shelf)
    predictions: Shelf[Prediction] = field(default_factory=Shelf)
    investigations: list[Investigation] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    """By the shortest names that tell them apart."""


def read_sources(paths: Sequence[Path], skipped: Collection[Path]) -> Sources:
    found, files, evaluations = Sources(), dict[Path, Path](), list[Evaluation]()
    for path in paths:
        files |= {file.resolve(): file for file in _parts(path)}
    for resolved, path in files.items():
        if resolved in skipped:
            continue
        keys = first_keys(path) if path.is_file() else set()
        if {"conv_id", "pred_step"} <= keys:
            evaluations.append(evaluation := Evaluation(resolved))
            for prediction in stream_predictions(path):
                evaluation.places[prediction.conv_id] = found.predictions.append(prediction)
            # The metrics describe that one file, and not others beside it.
            if path.name == _PREDICTIONS_FILE:
                with suppress(OSError, ValueError, KeyError, TypeError):
                    metrics = json.loads(path.with_name(_METRICS_FILE).read_bytes())
                    evaluation.threshold = float(metrics["threshold"])
                    evaluation.calibration = Calibration.model_validate(metrics["calibration"])
        elif keys >= TRACE_KEYS:
            found.traces += read_traces(path)
        elif {"run", "hypotheses"} <= keys:
            found.investigations += read_models(path, Investigation)
        else:
            for case in stream_cases([str(path)]):
                found.cases.append((resolved, case))
                found.run_ids.append(case.run.id)
    found.evaluations = dict(zip(short_names([item.path for item in evaluations]), evaluations, strict=True))
    return found


def short_names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    parts = [path.parent.parts if path.name == _PREDICTIONS_FILE else path.parts for path in paths]
    for size in range(1, max(map(len, parts), default=0) + 1):
        if len(set(names := ["/".join(own[-size:]) for own in parts])) == len(paths):
            return names
    return list(map(str, paths))


def _parts(path: Path) -> list[Path]:
    """The files to read for a path: a folder's results, and the test runs beside any predictions."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if path.is_file():
        beside = path.with_name(_TEST_FILE)
        return [beside, path] if path.name == _PREDICTIONS_FILE and beside.is_file() else [path]
    if checkpoint_folders(path):
        return [path]
    if (path / _PREDICTIONS_FILE).is_file():
        return _parts(path / _PREDICTIONS_FILE)
    files = sorted(
        file for file in path.glob("*.jsonl") if file.stat().st_size and not file.name.startswith(".")
    )
    # The debugger's labels repeat the runs of its results.
    repeated = LABELS_FILE if (path / RESULTS_FILE).is_file() else None
    return [file for file in files if file.name != repeated] or [path]
