"""A whole recipe, from data to report."""

import time
from collections import Counter
from pathlib import Path

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibration_runs
from forewarn.auditor.folder import SETTINGS_FILE, copy_model_files
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder, write_json
from forewarn.base.progress import clock, log, log_counts
from forewarn.evaluation.metrics import Scores
from forewarn.labelling.splits import SPLITS, write_splits
from forewarn.pipelines.calibrate import calibrate
from forewarn.pipelines.evaluate import evaluate
from forewarn.pipelines.stages import compare_stages
from forewarn.runs import write_runs
from forewarn.training import run_folder
from forewarn.training.bppo.train import train_bppo
from forewarn.training.data import load_splits, trainable_runs
from forewarn.training.grpo.train import check_grpo, train_grpo
from forewarn.training.recipe import Data, Recipe
from forewarn.training.stage import stage_format


def quickstart(recipe: Recipe, out: Path, resume: bool = False) -> Scores:
    started = time.monotonic()

    def announce(number: int, title: str) -> None:
        log.info(f"[{number}/5] {title} (at {clock(time.monotonic() - started)})")

    run_folder.refuse_if_used(out, resume)
    stage_format(recipe, recipe.model)
    announce(1, "Data")
    counts = Counter[str]()
    splits = load_splits(recipe.data, recipe.seed, counts)
    log_counts({f"{name} runs": len(splits[name]) for name in SPLITS} | counts)
    if empty := [name for name in ("train", "test") if not splits[name]]:
        raise InputError(
            f"the {empty[0]} split is empty; give more data, or change data.tasks or data.shares"
        )
    check_grpo(
        recipe, len(splits["train"] if recipe.data.learned_labels else trainable_runs(splits["train"]))
    )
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
        auditor = _copy_model(out / compared["kept"], out / "auditor")
        announce(4, "Calibration" if calibrates else "No calibration: `think` gives no risk")
        if calibrates:
            calibrate(auditor, splits["calibration"], recipe.far, promise=recipe.promise)
        announce(5, "Evaluation")
        scores = evaluate(
            Auditor.load(auditor), splits["test"], splits, out, reasons=True, notes=[compared["note"]]
        )
    log.info(f"Done in {clock(time.monotonic() - started)}. The report is {out / 'report.html'}")
    return scores


def _copy_model(trained: Path, folder: Path) -> Path:
    """The model alone, without checkpoints or logs, so that the folder can be handed on."""
    if not (folder / SETTINGS_FILE).is_file():
        copy_model_files(trained, folder)
    return folder
