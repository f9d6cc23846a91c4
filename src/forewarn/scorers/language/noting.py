"""The checks' evidence, attached to steps for a prompt to show."""

import re
from collections.abc import Sequence

from forewarn.checks import Evidence
from forewarn.checks.evidence import Findings
from forewarn.checks.runner import check_run
from forewarn.runs import Run, Step
from forewarn.runs.briefing import as_read

_FIELD = "checked"
_QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|`([^`]+)`|(?<!\w)\'([^\']+)\'(?!\w)')


def noted(step: Step, found: Findings | None) -> Step:
    step = as_read(step)
    if not (found and found.evidence):
        return step
    return step.model_copy(update={_FIELD: [[item.kind, item.text] for item in found.evidence]})


def noted_run(run: Run) -> Run:
    steps = [noted(step, found) for step, found in zip(run.steps, check_run(run), strict=True)]
    return run.model_copy(update={"steps": steps})


def notes_of(step: Step) -> tuple[Evidence, ...]:
    return tuple(Evidence(*item) for item in (step.model_extra or {}).get(_FIELD, ()))


def grounded(reason: str, shown: str, evidence: Sequence[Evidence], step: int) -> str:
    """A model may quote what it was never shown, and an agent would then chase that."""
    # Text that was cut short may leave a quotation open.
    closed = reason + '"' * (reason.count('"') % 2)
    if all("".join(quotation) in shown for quotation in _QUOTED.findall(closed)):
        return reason
    return evidence[0].text if evidence else f"Step {step} looks wrong; the model's reason misquoted the run."
