"""The judge's whole recipe: debates, both stages, and calibration."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

from forewarn.auditor.folder import SETTINGS_FILE, copy_model_files, write_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder
from forewarn.base.progress import clock, log
from forewarn.models.loading import load_tokenizer
from forewarn.router.calibration import calibrated, high_debates, trained_judge
from forewarn.router.config import JudgeConfig
from forewarn.router.counting import Count
from forewarn.router.debates import Debate
from forewarn.router.judge_folder import JudgeSettings, read_judge_settings
from forewarn.router.judge_format import JudgeFormat
from forewarn.router.labels import read_debates, summary_line
from forewarn.router.practice import simulated_debate
from forewarn.router.scenes import Risk
from forewarn.router.streets import doubtful_scenes, street_scenes
from forewarn.router.training.examples import JudgeGRPOTrainer, Teacher, judge_cuts, judge_packs
from forewarn.router.training.recipe import JudgeRecipe
from forewarn.training import run_folder
from forewarn.training.bppo.train import packed_trainer, plan_packs
from forewarn.training.fitting import passes_per_update, train_stage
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
        settings.count = Count.fitted([debate for debate in debates if debate.scene.in_doubt] or debates)
        form, teacher = settings.build_format(load_tokenizer(start)), Teacher.fitted(debates)
        counts = Counter({"training debates": len(debates)})
        hashes = {"training data": data_hash(debates)} | run_folder.starting_hashes(start)
        super().__init__(recipe, stage, start, folder, settings, form, counts, hashes)
        self.rows = (judge_packs if stage == "bppo" else judge_cuts)(form, debates, teacher, recipe, counts)

    def trainer(self) -> Any:
        if self.stage == "bppo":
            return packed_trainer(self, self.rows, self.form.verdict_tokens)
        return JudgeGRPOTrainer(self, self.rows)


def judge_data(recipe: JudgeRecipe) -> tuple[list[Debate], list[Debate], list[Debate]]:
    """The debates to train, calibrate and validate on."""
    data, limit = recipe.data, recipe.high_routed_low

    def simulated(count: int, name: str, share: float, risk: Risk | None = None) -> list[Debate]:
        doubtful, seed = round(count * share), recipe.seed
        scenes = street_scenes(count - doubtful, f"{name}{seed}", risk)
        scenes += doubtful_scenes(doubtful, f"doubtful {name}{seed}", risk)
        return [simulated_debate(scene, data.rounds, seed) for scene in scenes]

    if data.path:
        train = read_debates(Path(data.path, "train.jsonl"))
        held = validation = read_debates(Path(data.path, "calibration.jsonl")) if limit else []
        log.info(f"{data.path}: {summary_line(train)}")
    else:
        train = simulated(data.train, "train", data.doubtful)
        held = simulated(data.calibration, "calibration", data.doubtful, "High")
        validation = simulated(data.validation, "validation", 1)
    if shared := len({debate.key for debate in train} & {debate.key for debate in held}):
        raise InputError(f"{shared} scenes are in both train.jsonl and calibration.jsonl; keep each in one")
    passes_per_update(recipe, "bppo")
    passes_per_update(recipe, "grpo")
    return train, high_debates(held, limit) if limit else [], validation


def plan_judge(recipe: JudgeRecipe) -> dict[str, Any]:
    train = judge_data(recipe)[0]
    jobs = (JudgeStage(recipe, stage, recipe.model, Path(), train) for stage in get_args(StageName))
    return {job.stage: plan_packs(job, job.rows, job.trainer) for job in jobs}


def train_judge(recipe: JudgeRecipe, out: Path, resume: bool = False) -> Path:
    started, state = time.monotonic(), processes()
    run_folder.refuse_if_used(out, resume)
    train, held, validation = judge_data(recipe)
    # The limit belongs to calibration alone, so that another can be tried without training again.
    stages = recipe.model_copy(update={"high_routed_low": None})
    first = JudgeStage(stages, "bppo", recipe.model, out / "bppo", train)
    state.wait_for_everyone()
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(exclusive_folder(out))
            config = stages.model_dump(exclude={"wandb_project"})
            run_folder.claim(out, config, {"training data": data_hash(train)})
        state.wait_for_everyone()
        start = str(train_stage(first, resume, first.trainer).resolve())
        second = JudgeStage(stages, "grpo", start, out / "grpo", train)
        trained = train_stage(second, resume, second.trainer)
        if state.is_main_process:
            judge = trained_judge(JudgeConfig(model=str(trained)))
            limit = recipe.high_routed_low
            settings = calibrated(judge, held, limit, validation) if limit else judge.settings
            (out / SETTINGS_FILE).unlink(missing_ok=True)
            copy_model_files(trained, out, finish=False)
            write_settings(out, settings)
            log.info(f"Done in {clock(time.monotonic() - started)}, in {out}. {settings.statement}")
    return out
