"""The judge's whole recipe: debates, both stages, and calibration."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from forewarn.auditor.folder import SETTINGS_FILE, copy_model_files, write_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder
from forewarn.base.progress import clock, log
from forewarn.models.loading import load_tokenizer
from forewarn.router.calibration import calibrated, high_debates, trained_judge
from forewarn.router.config import JudgeConfig
from forewarn.router.debates import Debate
from forewarn.router.judge_folder import JudgeSettings, read_judge_settings
from forewarn.router.judge_format import JudgeFormat
from forewarn.router.labels import read_debates, summary_line
from forewarn.router.practice import simulated_debate
from forewarn.router.streets import doubtful_scenes, street_scenes
from forewarn.router.training.examples import JudgeGRPOTrainer, judge_packs, judge_prompts
from forewarn.router.training.recipe import JudgeRecipe
from forewarn.training import run_folder
from forewarn.training.bppo.train import packed_trainer, plan_packs
from forewarn.training.fitting import passes_per_update, train_stage
from forewarn.training.grpo.train import build_trainer, check_grpo, plan_rows
from forewarn.training.recipe import StageName
from forewarn.training.stage import BaseJob, check_fit, lineage, processes


class JudgeStage(BaseJob):
    """A stage of the judge's training, which goes the same way as an auditor's."""

    recipe: JudgeRecipe
    form: JudgeFormat

    def __init__(
        self, recipe: JudgeRecipe, stage: StageName, start: str, folder: Path, debates: Sequence[Debate]
    ) -> None:
        check_fit(recipe, start)
        earlier = read_judge_settings(start) or JudgeSettings(base_model=start)
        record = lineage(earlier, stage, [(debate.scene.source, debate.key) for debate in debates])
        settings = JudgeSettings(prompt_version=JudgeFormat.version, limits=recipe.limits, **record)
        form, data = settings.build_format(load_tokenizer(start)), recipe.data
        counts = Counter({"training debates": len(debates)})
        hashes = {"training data": data_hash(debates)} | run_folder.starting_hashes(start)
        super().__init__(recipe, stage, start, folder, settings, form, counts, hashes)
        self._rows = (
            judge_packs(form, debates, data.debates_per_pass, recipe.seed, counts, data.past_boundary)
            if stage == "bppo"
            else judge_prompts(form, debates, recipe.seed)
        )

    def plan(self) -> dict[str, Any]:
        return (plan_packs if self.stage == "bppo" else plan_rows)(self, self._rows)

    def train(self, resume: bool) -> Path:
        return train_stage(self, resume, self._trainer)

    def _trainer(self) -> Any:
        if self.stage == "bppo":
            return packed_trainer(self, self._rows, self.form.verdict_tokens)
        trainer = build_trainer(self, self._rows, JudgeGRPOTrainer)
        trainer.penalties = self.recipe.penalties
        return trainer


def judge_data(recipe: JudgeRecipe) -> tuple[list[Debate], list[Debate]]:
    """The debates to train on, and the High ones to calibrate on."""
    data, limit = recipe.data, recipe.high_routed_low
    if data.path:
        train = read_debates(Path(data.path, "train.jsonl"))
        held = read_debates(Path(data.path, "calibration.jsonl")) if limit else []
    else:
        doubtful, seed = round(data.train * data.doubtful), recipe.seed
        train, held = (
            [simulated_debate(scene, data.rounds, seed) for scene in scenes]
            for scenes in (
                street_scenes(data.train - doubtful, f"train{seed}")
                + doubtful_scenes(doubtful, f"doubt{seed}"),
                street_scenes(data.calibration, f"calibration{seed}", "High", data.doubtful),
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
