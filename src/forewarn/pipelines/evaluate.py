"""Evaluate an auditor: write its predictions, its metrics beside the rivals', and a report."""

import shlex
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from forewarn.auditor import CalibrationWarning
from forewarn.auditor.auditor import Auditable, as_auditor
from forewarn.auditor.folder import TRAINING_FILE, Promise
from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_model, write_json
from forewarn.evaluation import rivals, tables
from forewarn.evaluation.metrics import Scores, difference, score, summarise
from forewarn.evaluation.predictions import Prediction, audit_runs
from forewarn.evaluation.rates import by_rate, plain_counts
from forewarn.evaluation.report import write_report
from forewarn.labelling.splits import SPLITS, Splits
from forewarn.pipelines.calibrate import calibrated_settings
from forewarn.runs import Run
from forewarn.training.data import load_splits
from forewarn.training.recipe import Data
from forewarn.training.run_folder import Manifest, read_metrics

DEFAULT_FAR = 0.05


def _training_folder(model: str) -> Path | None:
    """The run that made a model: its own folder, or the one that holds its checkpoint."""
    folders = (Path(model), Path(model).resolve().parent) if Path(model).is_dir() else ()
    return next((folder for folder in folders if (folder / TRAINING_FILE).is_file()), None)


def splits_for(model: str, data: str | None, required: bool = True) -> Splits:
    """The splits in `data`, or else those that the model was trained with, or else empty ones."""
    if data:
        return load_splits(Data(path=data), 0, Counter())
    if folder := _training_folder(model):
        if (folder / "data").is_dir():
            return load_splits(Data(path=str(folder / "data")), 0, Counter())
        config = read_model(folder / TRAINING_FILE, Manifest).config
        try:
            return load_splits(Data.model_validate(config["data"]), config["seed"], Counter())
        except InputError as cause:
            if required:
                raise InputError(
                    f"cannot read the data that trained {model}, so pass --data: {cause}"
                ) from None
    return {name: [] for name in SPLITS}


def _training_logs(model: str) -> dict[str, list[dict]]:
    """The log of each stage that led to the model."""
    if not (folder := _training_folder(model)):
        return {}
    config = read_model(folder / TRAINING_FILE, Manifest).config
    if "stage" not in config:
        return {stage: read_metrics(folder / stage) for stage in ("bppo", "grpo")}
    earlier = {"bppo": read_metrics(Path(config["start"]))} if config["stage"] == "grpo" else {}
    return earlier | {config["stage"]: read_metrics(folder)}


def _simulation_notes(test: Sequence[Run], predictions: Sequence[Prediction]) -> list[str]:
    """A figure that mixes simulated runs with real ones describes neither, so each kind gets its own."""
    is_simulated = [(run.source or "").startswith("simulated/") for run in test]
    if len(set(is_simulated)) == 1:
        return ["These runs are simulated: scripted teams with injected faults."] * is_simulated[0]
    notes = []
    for wanted, title in ((False, "real"), (True, "simulated, with injected faults")):
        own = summarise([row for row, kind in zip(predictions, is_simulated, strict=True) if kind == wanted])
        f1, far = (tables.figure(own, metric) for metric in ("on_time_f1", "alarms_on_successes"))
        notes.append(f"{own['counts']['runs']} runs are {title}: on-time F1 {f1}, FAR {far}.")
    return notes


def evaluate(
    auditor: Auditable,
    test: Sequence[Run],
    splits: Splits,
    out: Path,
    far: float | None = None,
    reasons: bool = False,
    promise: Promise | None = None,
    notes: Sequence[str] = (),
    changes: Sequence[str] = (),
) -> Scores:
    """The rivals learn from `splits`. So does the threshold, if a rate or promise is given or it has none."""
    if not test:
        raise InputError("there is no test run; give a file of runs, or --data with a test split")
    auditor = as_auditor(auditor)
    held, notes = auditor.settings.calibration, list(notes)
    command = f"forewarn calibrate --model {shlex.quote(auditor.name)}"
    asked = far is not None or promise is not None
    far, promise = far or (held.far if held else DEFAULT_FAR), promise or auditor.settings.promise
    if not (asked or held) and auditor.scorer.decides:
        notes.append("The model's own answers decide. Give --far to calibrate its risk.")
    elif asked or held is None:
        try:
            settings = calibrated_settings(auditor, splits["calibration"], far, out, promise)
            auditor, command = auditor.with_settings(settings), "repeat this evaluation with"
        except InputError as cause:
            if asked:
                raise
            notes.append(f"The auditor is not calibrated: {cause}.")
    seen = {run.task_hash for name in ("train", "calibration") for run in splits[name]}
    seen.update(auditor.settings.training_tasks)
    if shared := sum(not seen.isdisjoint((run.task_hash, run.group_hash)) for run in test):
        notes.append(
            f"{shared} test runs share a task with training or calibration, so the scores are too good."
        )
    sources = sorted({run.source or "unknown" for run in test})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CalibrationWarning)
        predictions = audit_runs(auditor, test, out / "predictions.jsonl", reasons)
    notes += _simulation_notes(test, predictions)
    uncovered = Counter(
        cause for run in test for cause in auditor.uncovered(run.source or "unknown", len(run.steps), True)
    )
    if held := auditor.settings.calibration:
        notes += [
            f"The {held.title} does not cover {cause} ({count} runs)." for cause, count in uncovered.items()
        ]

    budget = held.step_budget if held else None
    contenders = rivals.contenders(splits["train"], splits["calibration"], test, far, promise, budget)
    rival_scores, leads, hint = {}, {}, "" if splits["train"] else " It learns from --data."
    for name, predict in contenders.items():
        try:
            rival_scores[name] = score(theirs := predict())
            leads[name] = difference(predictions, theirs)
        except InputError as cause:
            notes.append(f"The {name} rival is left out: {cause}.{hint}")
    scores: Scores = score(predictions) | {
        "plain": plain_counts(predictions),
        "by_rate": []
        if auditor.scorer.stops_at_alarm
        else by_rate(auditor.settings, test, predictions, command),
        "changes": list(changes),
        "rivals": rival_scores,
        "model": auditor.name,
        "sources": sources,
        "threshold": auditor.settings.threshold,
        "calibration": auditor.settings.model_dump()["calibration"],
        "notes": notes,
    }
    scores["warnings"] = tables.rival_warnings(scores, leads, far)
    scores["warnings"] += tables.domain_warnings(scores, far) if held else []
    write_json(out / "metrics.json", scores)
    write_report(
        out / "report.html", scores, test, predictions, _training_logs(auditor.name), auditor.settings
    )
    return scores
