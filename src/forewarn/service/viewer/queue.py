"""The runs whose labels would teach an auditor the most, by rules of thumb."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forewarn.runs import SAFE
from forewarn.scanning import Finding
from forewarn.service.viewer.items import Item

_NEAR_IN_LOG_ODDS = 1.0


class Need(NamedTuple):
    worth: float
    why: str
    task: str
    pattern: tuple[str, ...]
    """The run's domain and kinds of finding. Runs that share them would teach much the same."""


def need_of(item: Item, findings: Sequence[Finding]) -> Need | None:
    if item.correction or not item.has_text:
        return None
    label, outcome, standings = item.label, item.outcome, item.standings
    is_open = outcome != "success" and (label is None or label.step == SAFE)
    has_alarm = item.audits and item.audits[0].alarm
    reasons = [
        (6, item.conflict, "A replay contradicts its label"),
        (5, is_open and "missed" in standings, "It failed, and the auditor missed it"),
        (4, is_open and item.is_disputed, "The auditors disagree"),
        (4, "false alarm" in standings, "It has an alarm, yet counts as a success"),
        (3, is_open and _is_near(item), "Its risk is near the threshold"),
        (3, is_open and outcome and not findings, "It failed, and no check says why"),
        (2, is_open and outcome, "It failed, and no step is labelled"),
        (2, is_open and (findings or has_alarm), "It looks wrong, and has no outcome"),
        (1, is_open, "It has no outcome"),
    ]
    run = item.case.run
    pattern = (run.domain, *sorted({finding.kind for finding in findings}))
    return next((Need(worth, why, run.task_hash, pattern) for worth, holds, why in reasons if holds), None)


def _is_near(item: Item) -> bool:
    def odds(risk: float) -> float:
        return math.log(max(risk, 1e-12) / max(1 - risk, 1e-12))

    return any(
        abs(odds(max(filter(None, own.risks), default=0)) - odds(own.threshold)) < _NEAR_IN_LOG_ODDS
        for own in item.audits
        if own.threshold is not None
    )


def queued(needs: Iterable[tuple[str, Need]]) -> dict[str, str]:
    """The reason to label each run, by key, best first. A run is worth less after others like it."""
    tasks, patterns, worths = Counter[str](), Counter[tuple[str, ...]](), []
    for key, need in sorted(needs, key=lambda pair: -pair[1].worth):
        tasks[need.task] += 1
        patterns[need.pattern] += 1
        worths.append((need.worth / tasks[need.task] / math.sqrt(patterns[need.pattern]), key, need.why))
    return {key: why for _, key, why in sorted(worths, key=lambda row: -row[0])}
