"""The judge's recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from forewarn.base.configs import Section, load_config_file
from forewarn.scorers.language.prompts import Limits
from forewarn.training.recipe import BaseRecipe


class JudgeData(Section):
    path: str | None = None
    """A folder with train.jsonl and calibration.jsonl. Without it, debates are simulated."""
    train: int = Field(1500, ge=1)
    calibration: int = Field(650, ge=0)
    validation: int = Field(600, ge=0)
    doubtful: float = Field(0.75, ge=0, le=1)
    """The share of simulated scenes that are in doubt."""
    rounds: int = Field(4, ge=1, le=50)
    debates_per_pass: int = Field(3, ge=1)
    past_boundary: float = Field(0.4, ge=0, le=1)
    """The share of debates whose verdicts are also taught after the first sufficient round."""


class Penalties(Section):
    """For each tier by which a ruling is out."""

    too_low: float = Field(2, gt=0)
    too_high: float = Field(0.5, ge=0)

    @model_validator(mode="after")
    def _low_is_worse(self) -> Self:
        if self.too_low <= self.too_high:
            raise ValueError("too_low must be above too_high")
        return self


class JudgeRecipe(BaseRecipe):
    limits: Limits = Limits(context=2048, task=32, step=160, answer=12)
    high_routed_low: float | None = Field(0.01, gt=0, lt=1)
    penalties: Penalties = Penalties()
    data: JudgeData = JudgeData()

    @model_validator(mode="after")
    def _is_for_a_judge(self) -> Self:
        if self.bppo.outcome_weight or self.bppo.keep_best or self.grpo.keep_best:
            raise ValueError("bppo.outcome_weight and keep_best are for an auditor; leave them out")
        if self.grpo.changes_reward:
            raise ValueError("grpo.rewards and grpo.payoffs are for an auditor; a judge has `penalties`")
        return self


def load_judge_recipe(config: str | Path = "small", overrides: Sequence[str] = ()) -> JudgeRecipe:
    return load_config_file(
        JudgeRecipe, config, overrides, folder="judge", noun="recipe", manual="docs/reference/judge.md"
    )
