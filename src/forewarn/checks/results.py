"""Checks for an ignored error or empty result, and for a condition that the results do not meet."""

import re

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import ADMITS, plain_number, quoted

_LIMIT = re.compile(
    r"\b(?:(more than|greater than|higher than|above|over|exceed\w*)"
    r"|less than|fewer than|lower than|below|under)"
    r" \$?(\d{1,12}(?:\.\d+)?)(?![\d.]*%)",
    re.IGNORECASE,
)


def check_results(draft: Draft, memory: Memory, found: Findings) -> None:
    if not memory.results:
        return
    last = memory.results[-1]
    state = "refused" if last.refused else "empty" if last.empty else "good"
    found.measure(f"last result is {state}", 1)
    found.measure("last result is a write's", last.call.writes)
    found.measure("size of the last result", last.contents.size)
    found.measure("steps since the last result", len(memory.steps) - last.step)
    if reads := [result for result in memory.results if not result.call.writes and not result.refused]:
        found.measure("size of the last read", reads[-1].contents.size)
        found.measure("last read was empty", reads[-1].empty)
    if draft.only_reads or last.step < memory.requests[-1].step:
        return
    action = draft.writes[0].name if draft.writes else "the reply"
    if last.refused and draft.writes and action != last.call.name:
        found.flag(
            "write after an error", f"{action} follows the error {quoted(last.text)} from {last.call.name}"
        )
    elif last.refused and not draft.calls and not ADMITS.search(draft.said):
        found.flag(
            "ignored error", f"the reply passes over the error {quoted(last.text)} from {last.call.name}"
        )
    elif last.empty and draft.writes:
        found.flag("write after nothing", f"{action} comes straight after {last.call.name} found nothing")
    _check_limit(action, bool(draft.writes), memory, found)


def _check_limit(action: str, writes: bool, memory: Memory, found: Findings) -> None:
    measured = next((result for result in reversed(memory.results) if result.contents.series), None)
    if not measured or not (limit := _LIMIT.search(memory.requests[-1].text)):
        return
    above, series = bool(limit[1]), measured.contents.series
    nearest = max(series) if above else min(series)
    met = nearest > float(limit[2]) if above else nearest < float(limit[2])
    found.measure("limit is met", met)
    found.trait(f"{action} when the limit is {'met' if met else 'not met'}")
    facts = f"the request says {quoted(limit[0])}, and {measured.call.name} gave {plain_number(nearest)}"
    if writes and not met:
        found.flag("condition not met", f"{facts} at {'most' if above else 'least'}")
    elif met and not writes and not memory.done:
        found.flag("condition met", f"{facts}, yet nothing was done")
