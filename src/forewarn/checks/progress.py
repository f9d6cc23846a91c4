"""Measures whether the run is getting anywhere: its length, its doubts, and calls that bring nothing."""

import re
from itertools import takewhile

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.wording import cues_in

STEPS = "steps so far"
_FAILURES_IN_A_ROW = 3
_NOTHING = re.compile(r"(?:\W|0|none|null|nan)*+", re.IGNORECASE)


def check_progress(draft: Draft, memory: Memory, found: Findings) -> None:
    found.measure(STEPS, len(memory.steps) + 1)
    for name, count in (memory.cues + cues_in(f"{draft.thought}\n{draft.said}")).items():
        found.measure(f"{name} so far", count)
    if not (results := memory.results):
        return
    failures = len(list(takewhile(lambda result: result.refused or result.empty, reversed(results))))
    found.measure("failed or empty results in a row", failures)
    found.measure("recent results seen before", len(results) - len({item.text for item in results}))
    found.measure("last result is blank or zero", bool(_NOTHING.fullmatch(results[-1].text)))
    if failures >= _FAILURES_IN_A_ROW:
        found.flag("stuck", f"the last {failures} results were all errors or empty")
