"""Choosing among several solvers' answers, with more weight for those in which the auditor sees no error."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

from forewarn.auditor.resolving import resolve_auditor
from forewarn.auditor.watching import AnyAuditor, Steps, as_step
from forewarn.base.errors import InputError
from forewarn.runs.briefing import GivenTools


def solution_risk(
    auditor: AnyAuditor,
    task: str,
    steps: Steps,
    *,
    system: str | None = None,
    tools: GivenTools | None = None,
) -> float | None:
    """The highest risk of its steps. None if one is unjudged."""
    given = [as_step(step, number) for number, step in enumerate(steps)]
    judge = resolve_auditor(auditor).judge
    verdicts = [judge(task, given[:count], system=system, tools=tools) for count in range(1, len(given) + 1)]
    if not verdicts or any(verdict.status == "unjudged" for verdict in verdicts):
        return None
    return max(float(verdict.alarm) if verdict.risk is None else verdict.risk for verdict in verdicts)


def vote(answers: Sequence[Hashable | None], risks: Sequence[float | None] | None = None) -> int:
    """The index of the least risky proposal of the winning answer. Ties go to the commoner, then the earlier.

    A proposal weighs 1 less its risk. With no risks, all weigh the same.
    An answer of None agrees with no other.
    """
    risks = [0] * len(answers) if risks is None else risks
    if not answers or len(risks) != len(answers):
        raise InputError("a vote needs at least one answer, and as many risks as answers")
    if not all(0 <= risk <= 1 for risk in risks if risk is not None):
        raise InputError("a risk lies between 0 and 1, or is None if it is unknown")
    # A proposal that could not be judged is neither trusted nor ruled out.
    usual = fmean([risk for risk in risks if risk is not None] or [0])
    weights = [1 - (usual if risk is None else risk) for risk in risks]
    totals = defaultdict[Hashable, float](float)
    for answer, weight in zip(answers, weights, strict=True):
        totals[answer] += weight
    return max(
        range(len(answers)),
        key=lambda place: (
            weights[place] if answers[place] is None else totals[answers[place]],
            1 if answers[place] is None else answers.count(answers[place]),
            weights[place],
        ),
    )
