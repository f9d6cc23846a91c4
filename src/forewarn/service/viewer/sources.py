"""Sorting the viewer's files into runs, predictions, debug results and routing traces."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from forewarn.auditor.folder import Calibration
from forewarn.base.errors import InputError
from forewarn.base.files.records import first_keys
from forewarn.debugger.checkpoints import checkpoint_folders
from forewarn.debugger.job import LABELS_FILE, RESULTS_FILE
from forewarn.router.traces import TRACE_KEYS
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing

_PREDICTIONS_FILE, TEST_FILE, _METRICS_FILE = "predictions.jsonl", "test.jsonl", "metrics.json"
_KEYS = {"predictions": {"conv_id", "pred_step"}, "traces": TRACE_KEYS, "results": {"run", "hypotheses"}}


def sorted_files(paths: Sequence[Path], skipped: Collection[Path]) -> defaultdict[str, list[Path]]:
    """Each file once, under "runs" or one of the kinds in `_KEYS`."""
    found = defaultdict[str, list[Path]](list)
    for resolved, path in {file.resolve(): file for given in paths for file in _parts(given)}.items():
        if resolved not in skipped:
            keys = first_keys(path) if path.is_file() else set()
            found[next((kind for kind, own in _KEYS.items() if keys >= own), "runs")].append(path)
    return found


def stated_threshold(predictions: Path) -> Callable[[Run], float | None]:
    """Gives a run's threshold, from metrics that describe these predictions and not others beside them."""
    threshold, held = None, None
    if predictions.name == _PREDICTIONS_FILE:
        with suppress(OSError, ValueError, KeyError, TypeError):
            metrics = json.loads(predictions.with_name(_METRICS_FILE).read_bytes())
            threshold = float(metrics["threshold"])
            held = Calibration.model_validate(metrics["calibration"])

    def of(run: Run) -> float | None:
        domain = held.domain_of(Briefing.of(run)) if held and held.domains else None
        return domain.threshold if domain else threshold

    return of


def short_names(paths: Sequence[Path]) -> list[str]:
    """The paths' shortest endings that tell them apart. A number alone, as in replaced/1, is no name."""
    parts = [path.parent.parts if path.name == _PREDICTIONS_FILE else path.parts for path in paths]
    for size in range(1, max(map(len, parts), default=0) + 1):
        names = ["/".join(own[-size:]) for own in parts]
        if len(set(names)) == len(paths) and not any(map(str.isdigit, names)):
            return names
    return list(map(str, paths))


def _parts(path: Path) -> list[Path]:
    """The files to read for a path: a folder's results, and the test runs beside any predictions."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if path.is_file():
        beside = path.with_name(TEST_FILE)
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
