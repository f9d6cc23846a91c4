"""What the gate found in a message, what it decided, and the record of one run's attempts."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from forewarn.runs import Run, Step
from forewarn.runs.schema import Record

Status = Literal["clear", "flagged", "unjudged"]
Outcome = Literal["pass", "retry", "reject", "unjudged"]

TOO_FEW = "too few survived"


class Check(Record):
    indicator: str
    status: Status
    rationale: str = ""
    """For an unjudged check, why it did not run."""


class Finding(Record):
    checks: list[Check]
    risk: float | None = None
    screen: Check | None = None
    """In a cascade, what the auditor said of a draft that went on to the indicators."""
    keywords: str | None = None
    left_out: bool = False
    calls: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0

    @property
    def status(self) -> Status:
        """Clear only if every check ran."""
        statuses = {check.status for check in self.checks}
        return "flagged" if "flagged" in statuses else "clear" if statuses == {"clear"} else "unjudged"


class Attempt(Finding):
    """One draft, and what the gate did with it."""

    position: int
    """How many steps the run had."""
    retries: int
    """How many drafts of this message came before."""
    step: Step
    outcome: Outcome
    delivered: bool
    feedback: str = ""
    restart: int = Field(0, ge=0)


class TooFewSurvived(RuntimeError):
    """The gate rejected so much that the run has no result."""

    def __init__(self, run: Run, restarts: int = 0) -> None:
        super().__init__(run, restarts)
        self.run, self.restarts = run, restarts

    def __str__(self) -> str:
        after = f", even after {self.restarts} restart{'s' * (self.restarts > 1)}" if self.restarts else ""
        return f"too few messages survived Forewarn's gate{after}"


def too_few_survived(attempts: Sequence[Attempt], needed: int) -> bool:
    """A team that says little of its own accord has not been silenced."""
    withheld = any(not attempt.delivered and attempt.outcome != "retry" for attempt in attempts)
    return withheld and sum(attempt.delivered for attempt in attempts) < needed


def as_meta(attempts: Sequence[Attempt]) -> dict[str, Any]:
    return {"attempts": [attempt.model_dump(exclude_defaults=True) for attempt in attempts]}


def attempts_of(run: Run) -> list[Attempt]:
    return [Attempt.model_validate(fields) for fields in run.meta.get("attempts", ())]
