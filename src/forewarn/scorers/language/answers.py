"""What an auditor says about a run so far, in either format."""

import re
from collections.abc import Iterable

from pydantic import BaseModel

from forewarn.runs import SAFE, Run

REASON_LENGTHS = range(15, 201)
GOES_WRONG = "goes wrong"


class Answer(BaseModel):
    step: int
    """The decisive step, or SAFE for "continue"."""
    agent: str = ""
    reason: str = ""
    reasoning: str = ""

    @property
    def alarm(self) -> bool:
        return self.step != SAFE


CONTINUE = Answer(step=SAFE)


def names_step_or_agent(text: str, agents: Iterable[str]) -> bool:
    names = [r"step\s*#?\d+", *(re.escape(agent) for agent in agents)]
    return re.search(rf"(?<!\w)(?:{'|'.join(names)})(?!\w)", text, re.IGNORECASE) is not None


def right_alarm(run: Run) -> Answer:
    """The label of a failed run as an answer that earns the full reward."""
    step = run.fault_step
    if run.label is None or step is None:
        raise ValueError(f"run {run.id} has no decisive step")
    agent = run.steps[step].agent
    reason = " ".join(run.label.reason.split())
    if len(reason) not in REASON_LENGTHS or not names_step_or_agent(reason, [agent]):
        reason = f"Step {step} {GOES_WRONG}" + (f": {reason}" if reason else ".")
    return Answer(step=step, agent=agent, reason=reason[: REASON_LENGTHS[-1]])
