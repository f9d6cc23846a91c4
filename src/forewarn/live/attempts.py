"""Records of a gate's checks and decisions, and their conversion to verdicts and feedback."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from forewarn.auditor import Verdict
from forewarn.labelling.rendering import one_line
from forewarn.runs import Run, Step
from forewarn.runs.schema import Record
from forewarn.scorers.base import Basis

Status = Literal["clear", "flagged", "unjudged"]
Outcome = Literal["pass", "retry", "reject", "unjudged"]

TOO_FEW = "too few survived"
AUDITOR, RULES = "auditor", "rules"
_STATUSES: dict[str, Status] = {"continue": "clear", "alarm": "flagged", "unjudged": "unjudged"}
_DRAFT_CHARACTERS = 4000
_FEEDBACK = """Your draft was checked and has not been sent to anyone.
Draft: {draft}
Possible problems:
{problems}
Write it again with any real problem put right. Do not mention this note."""


class Check(Record):
    indicator: str
    status: Status
    rationale: str = ""
    """For an unjudged check, why it did not run."""


class Finding(Record):
    checks: list[Check]
    risk: float | None = None
    basis: Basis = "step"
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
    """Each draft that a gate checked in this run, in order."""
    return [Attempt.model_validate(fields) for fields in run.meta.get("attempts", ())]


def feedback_on(finding: Finding, draft: Step) -> str:
    problems = [
        f"- {one_line(check.indicator)}: {one_line(check.rationale)}"
        for check in finding.checks
        if check.status == "flagged"
    ]
    return _FEEDBACK.format(draft=one_line(draft.as_text())[:_DRAFT_CHARACTERS], problems="\n".join(problems))


def finding_of(verdict: Verdict, name: str = AUDITOR) -> Finding:
    reason = verdict.reason or ""
    if verdict.fallback and not verdict.alarm:
        reason = f"the cheap stage judged it alone: {verdict.fallback}"
    if verdict.alarm and verdict.step is not None and verdict.step < verdict.judged_step:
        reason = f"It builds on an earlier message by {verdict.agent} that looks wrong: {reason}"
    return Finding(
        checks=[Check(indicator=name, status=_STATUSES[verdict.status], rationale=reason)],
        risk=verdict.risk,
        basis=verdict.basis,
        left_out=verdict.left_out,
        # An alarm's reason is a call of its own.
        calls=0 if name == RULES else 1 + verdict.alarm,
        prompt_tokens=verdict.prompt_tokens,
        generated_tokens=verdict.generated_tokens,
    )


def reasons_for(finding: Finding) -> list[str]:
    """The rationales of the checks that gave the finding its status."""
    return [check.rationale for check in finding.checks if check.status == finding.status]


def verdict_of(finding: Finding, position: int, agent: str) -> Verdict:
    if finding.status == "clear":
        return Verdict("continue", position, finding.risk, basis=finding.basis)
    status: Literal["alarm", "unjudged"] = "alarm" if finding.status == "flagged" else "unjudged"
    reason = "; ".join(reasons_for(finding))
    return Verdict(status, position, finding.risk, position, agent, reason, basis=finding.basis)
