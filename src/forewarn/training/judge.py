"""The judge's two stages, on the auditor's trainers."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trl import GRPOConfig

from forewarn.models.hub import weights_hash
from forewarn.models.loading import load_tokenizer
from forewarn.router.debates import Debate
from forewarn.router.judge_folder import JudgeSettings, read_judge_settings
from forewarn.router.judge_format import JudgeFormat
from forewarn.runs.files import data_hash
from forewarn.training.bppo import packed_trainer, plan_packs
from forewarn.training.fitting import fit
from forewarn.training.grpo import grpo_arguments, plan_rows
from forewarn.training.grpo_trainer import TokenGRPOTrainer
from forewarn.training.judge_examples import JudgeReward, judge_packs, judge_prompts, judge_reward
from forewarn.training.judge_recipe import JudgeRecipe, Penalties
from forewarn.training.policy import load_policy
from forewarn.training.recipe import StageName
from forewarn.training.stage import BaseJob, check_fit, claimed


class JudgeGRPOTrainer(TokenGRPOTrainer):
    axes = JudgeReward._fields
    penalties: Penalties

    def reward_for(self, row: dict[str, Any], answer: list[int] | None) -> JudgeReward:
        said = None if answer is None else self._form.parse(answer)
        return judge_reward(said, row["right"], row["cited"], self.penalties)


class JudgeStage:
    """A stage's checked inputs. Making one loads no weights and writes nothing."""

    def __init__(
        self, recipe: JudgeRecipe, stage: StageName, start: str, folder: Path, debates: Sequence[Debate]
    ) -> None:
        check_fit(recipe, start)
        earlier = read_judge_settings(start) or JudgeSettings(base_model=start)
        settings = JudgeSettings(
            prompt_version=JudgeFormat.version,
            limits=recipe.limits,
            base_model=earlier.base_model,
            stages=[*earlier.stages, stage],
            trained_on=sorted(
                {*earlier.trained_on, *(debate.scene.source or "unknown" for debate in debates)}
            ),
            training_tasks=sorted({*earlier.training_tasks, *(debate.key for debate in debates)}),
        )
        self._recipe, self._form = recipe, settings.build_format(load_tokenizer(start))
        counts = Counter({"training debates": len(debates)})
        hashes = {"training data": data_hash(debates), "starting model": weights_hash(start)}
        self._job = BaseJob(recipe, stage, start, folder, settings, self._form, counts, hashes)
        data = recipe.data
        self._rows = (
            judge_packs(self._form, debates, data.debates_per_pass, recipe.seed, counts, data.past_boundary)
            if stage == "bppo"
            else judge_prompts(self._form, debates, recipe.seed)
        )

    def plan(self) -> dict[str, Any]:
        return (plan_packs if self._job.stage == "bppo" else plan_rows)(self._job, self._rows)

    def train(self, resume: bool) -> Path:
        with claimed(self._job, resume):
            if not self._job.finished:
                fit(self._job, self._trainer())
        return self._job.folder

    def _trainer(self) -> Any:
        job, form = self._job, self._form
        if job.stage == "bppo":
            return packed_trainer(job, self._rows, form.verdict_tokens)
        arguments = GRPOConfig(**grpo_arguments(job))
        trainer = JudgeGRPOTrainer(
            form, self._rows, job.recipe.grpo.share_prompt, model=load_policy(job), args=arguments
        )
        trainer.penalties = self._recipe.penalties
        return trainer
