"""The judge's whole recipe: debates, both stages, and calibration."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from forewarn.auditor.folder import SETTINGS_FILE, write_settings
from forewarn.errors import InputError
from forewarn.pipelines.calibrate import trained_judge
from forewarn.pipelines.export import copy_model_files
from forewarn.progress import clock, log
from forewarn.router.calibration import calibrated, high_debates
from forewarn.router.config import JudgeConfig
from forewarn.router.debates import Debate
from forewarn.router.labels import read_debates, summary_line
from forewarn.router.practice import simulated_debate
from forewarn.router.streets import street_scenes
from forewarn.runs.files import data_hash, exclusive_folder
from forewarn.training import run_folder
from forewarn.training.fitting import passes_per_update
from forewarn.training.grpo import check_grpo
from forewarn.training.judge import JudgeStage
from forewarn.training.judge_recipe import JudgeRecipe
from forewarn.training.stage import processes


def judge_data(recipe: JudgeRecipe) -> tuple[list[Debate], list[Debate]]:
    """The debates to train on, and the High ones to calibrate on."""
    data, limit = recipe.data, recipe.high_routed_low
    if data.path:
        train = read_debates(Path(data.path, "train.jsonl"))
        held = read_debates(Path(data.path, "calibration.jsonl")) if limit else []
    else:
        train, held = (
            [simulated_debate(scene, data.rounds, recipe.seed) for scene in scenes]
            for scenes in (
                street_scenes(data.train, f"train{recipe.seed}"),
                street_scenes(data.calibration, f"calibration{recipe.seed}", "High"),
            )
        )
    if shared := len({debate.key for debate in train} & {debate.key for debate in held}):
        raise InputError(f"{shared} scenes are in both train.jsonl and calibration.jsonl; keep each in one")
    if data.path:
        log.info(f"{data.path}: {summary_line(train)}")
    check_grpo(recipe, len(train))
    passes_per_update(recipe, "bppo")
    return train, high_debates(held, limit) if limit else []


def plan_judge(recipe: JudgeRecipe) -> dict[str, Any]:
    train, _ = judge_data(recipe)
    return {
        stage: JudgeStage(recipe, stage, recipe.model, Path(), train).plan() for stage in ("bppo", "grpo")
    }


def train_judge(recipe: JudgeRecipe, out: Path, resume: bool = False) -> Path:
    started, state = time.monotonic(), processes()
    run_folder.refuse_if_used(out, resume)
    train, held = judge_data(recipe)
    # The limit belongs to calibration alone, so that another can be tried without training again.
    stages = recipe.model_copy(update={"high_routed_low": None})
    first = JudgeStage(stages, "bppo", recipe.model, out / "bppo", train)
    state.wait_for_everyone()
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(exclusive_folder(out))
            run_folder.claim(
                out, stages.model_dump(exclude={"wandb_project"}), {"training data": data_hash(train)}
            )
        state.wait_for_everyone()
        trained = JudgeStage(stages, "grpo", str(first.train(resume).resolve()), out / "grpo", train).train(
            resume
        )
        if state.is_main_process:
            judge = trained_judge(JudgeConfig(model=str(trained)))
            limit = recipe.high_routed_low
            settings = calibrated(judge, held, limit) if limit else judge.settings
            (out / SETTINGS_FILE).unlink(missing_ok=True)
            copy_model_files(trained, out, finish=False)
            write_settings(out, settings)
            log.info(f"Done in {clock(time.monotonic() - started)}. The judge is in {out}")
    return out
