"""The verdict on a step, how it is made from a score, and the audit of a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from forewarn.checks import Evidence
from forewarn.scorers import Score
from forewarn.scorers.base import Basis
from forewarn.scorers.guarded import NO_TIME, in_time

Status = Literal["continue", "alarm", "unjudged"]


@dataclass(frozen=True)
class Verdict:
    """An auditor's answer on one step."""

    status: Status
    judged_step: int
    risk: float | None = None
    step: int | None = None
    """For an alarm, the decisive step. It may be earlier than `judged_step`."""
    agent: str | None = None
    reason: str | None = None
    """For an alarm, what went wrong. For an unjudged step, why there is no verdict."""
    steps_left_out: int = 0
    tokens_cut: int = 0
    prompt_tokens: int = field(default=0, compare=False)
    """The whole prompt, although a cache holds most of it."""
    generated_tokens: int = field(default=0, compare=False)
    evidence: tuple[Evidence, ...] = ()
    """What the scorer found in the judged step, with or without an alarm."""
    fallback: str | None = None
    """Why a cascade's cheap stage judged the step alone, if it did."""
    basis: Basis = "step"
    """The question that the risk answers: whether this step is the error, or whether the run will fail."""
    version: str | None = field(default=None, compare=False)
    """That of the auditor in service, if the service or the proxy gave the verdict."""
    actions: tuple[str, ...] = ()
    """If rules name their own actions, those of the rules that are broken. `alarm` stands for a rule or an
    auditor that names none, and `unjudged` for one that failed."""

    def __post_init__(self) -> None:
        # So that a verdict is the same after `asdict` or JSON.
        found = tuple(Evidence(**item) if isinstance(item, dict) else item for item in self.evidence)
        object.__setattr__(self, "evidence", found)
        object.__setattr__(self, "actions", tuple(self.actions))

    @property
    def alarm(self) -> bool:
        return self.status == "alarm"

    @property
    def left_out(self) -> bool:
        return self.steps_left_out > 0 or self.tokens_cut > 0

    def renumbered(self, numbers: Sequence[int]) -> "Verdict":
        """For a verdict on a part of a run, whose steps have these numbers in the whole."""
        step = dict(enumerate(numbers)).get(self.step, numbers[-1]) if self.step is not None else None
        return replace(self, judged_step=numbers[-1], step=step)


@dataclass(frozen=True)
class Audit:
    """An auditor's answer on a finished run."""

    risks: list[float | None]
    """By step, with None where the step is unjudged. A costly scorer stops at its first alarm."""
    alarm: Verdict | None
    left_out: bool
    failure: str | None = None
    """Why a step is unjudged, if one is."""

    @property
    def status(self) -> Status:
        if self.alarm:
            return "alarm"
        return "unjudged" if not self.risks or None in self.risks else "continue"


def verdict_for(
    score: Score, alarm: bool, agents: Sequence[str], reasons: bool, is_pressed: bool = False
) -> Verdict:
    """`agents` are the speakers up to the step that was scored. With `is_pressed`, others are waiting."""
    excuse = "the scorer gave no reason"
    if alarm and score.explain:
        # The verdict is already in, so an explanation that fails or is slow only leaves it without one.
        explained = Score(None, NO_TIME) if is_pressed else in_time(score.explain, reasons)
        score = score if explained.risk is None else explained
        excuse = "there was no time to write a reason" if explained.reason == NO_TIME else excuse
    last = len(agents) - 1
    verdict = partial(
        Verdict,
        judged_step=last,
        risk=score.risk,
        steps_left_out=score.steps_left_out,
        tokens_cut=score.tokens_cut,
        prompt_tokens=score.prompt_tokens,
        generated_tokens=score.generated_tokens,
        evidence=score.evidence,
        fallback=score.fallback,
        basis=score.basis,
    )
    if score.risk is None:
        return verdict("unjudged", reason=score.reason)
    if not alarm:
        return verdict("continue")
    step = score.step if score.step is not None and 0 <= score.step <= last else last
    reason = score.reason or " ".join(item.text for item in score.evidence)
    looks = f"Step {step} looks wrong" if score.basis == "step" else "The run looks likely to fail"
    stock = f"{looks}; {excuse}." if reasons else None
    return verdict("alarm", step=step, agent=agents[step], reason=reason or stock)
