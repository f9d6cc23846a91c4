"""Stage 2's trainer with the judge's reward."""

from typing import Any

from forewarn.router.training.examples import JudgeReward, judge_reward
from forewarn.router.training.recipe import Penalties
from forewarn.training.grpo.trainer import TokenGRPOTrainer


class JudgeGRPOTrainer(TokenGRPOTrainer):
    axes = JudgeReward._fields
    penalties: Penalties

    def reward_for(self, row: dict[str, Any], answer: list[int] | None) -> JudgeReward:
        said = None if answer is None else self._form.parse(answer)
        return judge_reward(said, row["right"], row["cited"], self.penalties)
