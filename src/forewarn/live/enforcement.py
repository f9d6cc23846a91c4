"""What follows from a verdict: the step passes, is tried again, or is blocked."""

from dataclasses import dataclass
from typing import Literal

from forewarn.base.errors import InputError
from forewarn.live.attempts import Attempt, Finding, Outcome, feedback_on
from forewarn.runs import Step

Action = Literal["pass", "retry", "block"]


def blocks(setting: str, value: object, passing: str, blocking: str) -> bool:
    """Reads a setting such as `on_unjudged`. `blocking` is its own word for "block", which works too."""
    if value not in (passing, blocking, "block"):
        raise InputError(f"{setting} is {value!r}; give {passing!r} or {blocking!r}")
    return value != passing


@dataclass(frozen=True)
class Enforcement:
    blocks_alarms: bool = False
    blocks_unjudged: bool = False
    retries: int = 0
    """How often a draft with an alarm is asked for again before it is blocked."""
    gives_feedback: bool = True

    def action(self, status: str, retries: int = 0, last: bool = False) -> Action:
        """`status` is a verdict's or a finding's. `retries` drafts came before. None follows the `last`."""
        if status == "unjudged":
            return "block" if self.blocks_unjudged else "pass"
        if status in ("continue", "clear") or not self.blocks_alarms:
            return "pass"
        return "block" if last or retries >= self.retries else "retry"

    def attempt(self, finding: Finding, position: int, draft: Step, retries: int, last: bool) -> Attempt:
        """The record of that action."""
        action, is_flagged = self.action(finding.status, retries, last), finding.status == "flagged"
        outcome: Outcome = "reject" if action == "block" else action
        return Attempt(
            **dict(finding),
            position=position,
            retries=retries,
            step=draft,
            outcome="unjudged" if finding.status == "unjudged" else outcome,
            delivered=action == "pass",
            feedback=feedback_on(finding, draft) if is_flagged and self.gives_feedback else "",
        )
