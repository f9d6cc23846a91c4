"""The checks' evidence and measures, attached to steps for a prompt to show."""

import re
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from forewarn.checks import Evidence
from forewarn.checks.evidence import Findings
from forewarn.checks.runner import check_run
from forewarn.runs import Run, Step
from forewarn.runs.briefing import as_read
from forewarn.scorers.learned.scorer import feature_values

_FIELD, _SIGNS_FIELD = "checked", "signs"
_QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|`([^`]+)`|(?<!\w)\'([^\']+)\'(?!\w)')


class Fact(BaseModel):
    """That one of the checks' measures or traits lies on one side of a limit."""

    feature: str
    limit: float
    above: bool

    def __str__(self) -> str:
        return f"{self.feature} {'>' if self.above else '<='} {self.limit:.3g}"


class Sign(BaseModel):
    """One token that the prompt shows after a step of which all these facts are true."""

    word: str
    facts: list[Fact]

    def holds(self, values: Mapping[str, float]) -> bool:
        return all((values.get(fact.feature, 0) > fact.limit) == fact.above for fact in self.facts)

    def __str__(self) -> str:
        return f"{self.word}: {'; '.join(map(str, self.facts))}"


def noted(step: Step, found: Findings | None, signs: Sequence[Sign] = ()) -> Step:
    if found is None:
        return as_read(step)
    values = feature_values(found) if signs else {}
    notes = {
        _FIELD: [[item.kind, item.text] for item in found.evidence],
        _SIGNS_FIELD: [sign.word for sign in signs if sign.holds(values)],
    }
    return as_read(step).model_copy(update={field: items for field, items in notes.items() if items})


def noted_run(run: Run, signs: Sequence[Sign] = ()) -> Run:
    steps = [noted(step, found, signs) for step, found in zip(run.steps, check_run(run), strict=True)]
    return run.model_copy(update={"steps": steps})


def signs_of(step: Step) -> list[str]:
    return (step.model_extra or {}).get(_SIGNS_FIELD, [])


def notes_of(step: Step) -> tuple[Evidence, ...]:
    return tuple(Evidence(*item) for item in (step.model_extra or {}).get(_FIELD, ()))


def grounded(reason: str, shown: str, evidence: Sequence[Evidence], step: int) -> str:
    """A model may quote what it was never shown, and an agent would then chase that."""
    # Text that was cut short may leave a quotation open.
    closed = reason + '"' * (reason.count('"') % 2)
    if all("".join(quotation) in shown for quotation in _QUOTED.findall(closed)):
        return reason
    return evidence[0].text if evidence else f"Step {step} looks wrong; the model's reason misquoted the run."
