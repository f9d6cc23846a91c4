"""A baseline for gates, which asks for retries at random."""

import math
import random
from collections.abc import Sequence

from forewarn.live.attempts import Attempt, Check, Finding
from forewarn.rectifier.gate import Gate
from forewarn.runs import Step


class BlindGate(Gate):
    """Asks for `rate` retries a message on average, whatever the message says, and rejects nothing."""

    def __init__(self, rate: float, seed: int) -> None:
        def draw(task: str, steps: Sequence[Step], draft: Step) -> Finding:
            """The risk is a draw that all drafts of one message share."""
            risk = random.Random(f"{seed}/{task!a}/{len(steps)}/{draft.agent!a}").random()
            return Finding(checks=[Check(indicator="blind retry", status="clear")], risk=risk)

        super().__init__(draw, retries=math.ceil(rate))
        self._rate = rate

    def decide(
        self, finding: Finding, position: int, draft: Step, retries: int, last: bool = False
    ) -> Attempt:
        if not last and retries + (finding.risk or 0) < self._rate:
            finding = Finding(
                checks=[Check(indicator="blind retry", status="flagged", rationale="Go over it again.")]
            )
        return super().decide(finding.model_copy(update={"risk": None}), position, draft, retries, last)
