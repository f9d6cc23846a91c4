"""A whole recipe, from data to report. It keeps the stage that is better on the validation tasks."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibration_runs, peak
from forewarn.auditor.folder import SETTINGS_FILE, copy_model_files, read_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder, write_json
from forewarn.base.progress import clock, log, log_counts
from forewarn.evaluation.metrics import Scores, difference, summarise
from forewarn.evaluation.predictions import Prediction, audit_runs, first_crossing
from forewarn.evaluation.tables import difference_line
from forewarn.labelling.splits import SPLITS, Splits, write_splits
from forewarn.pipelines.calibrate import calibrate
from forewarn.pipelines.evaluate import evaluate
from forewarn.runs import Run, write_runs
from forewarn.runs.schema import labelled_by_outcome
from forewarn.runs.summary import has_step_labels
from forewarn.scorers.language.prompts import PromptFormat
from forewarn.training import run_folder
from forewarn.training.bppo.train import train_bppo
from forewarn.training.data import load_splits, trainable_runs
from forewarn.training.grpo.train import check_grpo, train_grpo
from forewarn.training.recipe import Data, Recipe
from forewarn.training.stage import stage_format
from forewarn.training.trees.teaching import Teacher
from forewarn.training.whole_runs import validation_rows

STAGES_FILE = "stages.json"


def compare_stages(
    first: Path, second: Path, validation: Sequence[Run], far: float, out: Path
) -> dict[str, Any]:
    """`kept` is the folder that scores higher. A tie, or nothing to go by, keeps the second."""
    runs = [labelled_by_outcome(run) for run in validation if run.steps]
    result: dict[str, Any] = {"kept": second.name}
    if not (any(run.succeeded for run in runs) and any(run.failed for run in runs)):
        result["note"] = "The stages are not compared: the validation split needs successes and failures."
    else:
        one, two = (
            _predictions(folder, runs, far, out / f"validation-stage-{number}.jsonl")
            for number, folder in enumerate((first, second), 1)
        )
        gains = difference(two, one)
        better = 1 if gains["on_time_f1" if has_step_labels(runs) else "alarms_on_failures"] < 0 else 2
        result = {
            "kept": (first, second)[better - 1].name,
            "note": f"Stage {better} is the one to keep. On {len(runs)} validation runs, "
            f"stage 2 less stage 1 is: {difference_line(gains)}.",
            "stage 1": summarise(one),
            "stage 2": summarise(two),
            "difference": gains,
        }
    write_json(out / STAGES_FILE, result)
    return result


def _predictions(folder: Path, runs: Sequence[Run], far: float, output: Path) -> list[Prediction]:
    """At the threshold where `far` of these successes alarm, so that no stage wins by boldness."""
    auditor = Auditor.load(folder)
    if not auditor.scorer.graded:
        return audit_runs(auditor, runs, output)
    silent = auditor.with_settings(
        auditor.settings.model_copy(update={"threshold": 1.0, "calibration": None})
    )
    risks = [prediction.risks for prediction in audit_runs(silent, runs, output)]
    peaks = sorted(peak(by_step) for run, by_step in zip(runs, risks, strict=True) if run.succeeded)
    threshold = peaks[-1 - int(far * len(peaks))]
    return [first_crossing(run, by_step, threshold) for run, by_step in zip(runs, risks, strict=True)]


def _check_data(recipe: Recipe, form: PromptFormat, splits: Splits) -> None:
    """Before the folder is claimed, since it would then refuse the settings that mend the fault."""
    if empty := [name for name in ("train", "test") if not splits[name]]:
        raise InputError(
            f"the {empty[0]} split is empty; give more data, or change data.tasks or data.shares"
        )
    runs = splits["train"]
    if not recipe.data.learned_labels:
        runs = trainable_runs(runs, recipe.bppo.outcome_weight > 0)
    check_grpo(recipe, len(runs))
    earlier = read_settings(recipe.model)
    if recipe.bppo.teacher_share or (recipe.signs and not (earlier and earlier.signs)):
        Teacher(runs).check_runs()
    if recipe.bppo.keep_best or recipe.grpo.keep_best:
        validation_rows(form, splits["validation"])


def quickstart(recipe: Recipe, out: Path, resume: bool = False) -> Scores:
    started = time.monotonic()

    def announce(number: int, title: str) -> None:
        log.info(f"[{number}/5] {title} (at {clock(time.monotonic() - started)})")

    run_folder.refuse_if_used(out, resume)
    form = stage_format(recipe, recipe.model)
    announce(1, "Data")
    counts = Counter[str]()
    splits = load_splits(recipe.data, recipe.seed, counts)
    log_counts({f"{name} runs": len(splits[name]) for name in SPLITS} | counts)
    _check_data(recipe, form, splits)
    calibrates = recipe.format == "stream"
    if calibrates:
        calibration_runs(splits["calibration"], recipe.far, promise=recipe.promise)

    with exclusive_folder(out):
        hashes = {f"{name} data": data_hash(splits[name]) for name in SPLITS}
        run_folder.claim(out, recipe.model_dump(exclude={"wandb_project"}), hashes)
        write_splits(out / "data", splits)
        write_json(out / "counts.json", counts)
        write_runs(out / "test.jsonl", splits["test"])
        stages = recipe.model_copy(deep=True)
        stages.data = Data(
            path=str((out / "data").resolve()),
            pairs=recipe.data.pairs,
            learned_labels=recipe.data.learned_labels,
        )
        announce(2, "Stage 1, boundary pairs")
        stages.grpo.start = str((first := train_bppo(stages, out / "bppo", resume)).resolve())
        announce(3, "Stage 2, rewards")
        second = train_grpo(stages, out / "grpo", resume)
        compared = compare_stages(first, second, splits["validation"], recipe.far, out)
        log.info(compared["note"])
        auditor = out / "auditor"
        # The model alone, without checkpoints or logs, so that the folder can be handed on.
        if not (auditor / SETTINGS_FILE).is_file():
            copy_model_files(out / compared["kept"], auditor)
        announce(4, "Calibration" if calibrates else "No calibration: `think` gives no risk")
        if calibrates:
            calibrate(auditor, splits["calibration"], recipe.far, promise=recipe.promise)
        announce(5, "Evaluation")
        scores = evaluate(
            Auditor.load(auditor), splits["test"], splits, out, reasons=True, notes=[compared["note"]]
        )
    log.info(f"Done in {clock(time.monotonic() - started)}. The report is {out / 'report.html'}")
    return scores
