"""Scans the viewer's runs in the background, and ranks those that are most worth labelling."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forewarn.base.errors import InputError
from forewarn.base.files.shelf import Shelf
from forewarn.runs import SAFE, Run
from forewarn.scanning import Finding, Scan, ScannedRun, Scanner
from forewarn.scanning.summary import with_chief_kinds
from forewarn.service.viewer.index import Items
from forewarn.service.viewer.items import Item

_NEAR_IN_LOG_ODDS = 1.0
_WAIT_SECONDS = 0.5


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


class Survey:
    def __init__(self, items: Items) -> None:
        self._items, self._scanner, self._scanned = items, Scanner(), Shelf[ScannedRun]()
        self._places, self._outcomes = dict[str, int](), dict[str, str | None]()
        self._needs, self._kinds = dict[str, Need | None](), defaultdict[str, set[str]](set)
        self._lock, self._thread = threading.Lock(), threading.Thread(target=self._scan, daemon=True)
        self._summary: dict[str, Any] | None = None

    def progress(self) -> dict[str, int] | None:
        """None once every run has been scanned."""
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        self._thread.join(_WAIT_SECONDS)
        return {"done": len(self._places), "total": len(self._items)} if self._thread.is_alive() else None

    def scanned(self, item: Item) -> ScannedRun:
        run = item.case.run.model_copy(update={"outcome": item.outcome, "label": None})
        try:
            return self._scanner(run) if item.has_text else ScannedRun(run, item.outcome, [])
        except InputError:
            return ScannedRun(run, item.outcome, [], is_cut=True)

    def _scan(self) -> None:
        for key in list(self._items):
            item = self._items[key]
            run, found = item.case.run, self.scanned(item)
            # The summary needs no text, and is made again after each label.
            bare = Run(id=key, task="", group=run.task_key, steps=[])
            with self._lock:
                self._places[key] = self._scanned.append(replace(found, run=bare, suspects=[]))
                for finding in found.findings:
                    self._kinds[finding.kind].add(key)
            # Read again, since it may have been labelled meanwhile.
            self.update(self._items[key])

    def update(self, item: Item) -> None:
        with self._lock:
            if (place := self._places.get(item.key)) is not None:
                self._needs[item.key] = need_of(item, self._scanned[place].findings)
                self._outcomes[item.key], self._summary = item.outcome, None

    def summary(self) -> dict[str, Any]:
        with self._lock:
            if self._summary is None:
                scan = Scan()
                for key, outcome in self._outcomes.items():
                    found = self._scanned[self._places[key]]
                    now = [
                        item.model_copy(update={"run": key, "outcome": outcome}) for item in found.findings
                    ]
                    scan.add(replace(found, outcome=outcome, findings=now))
                self._summary = with_chief_kinds(scan.summary())
            return self._summary

    def with_kind(self, kind: str) -> set[str]:
        with self._lock:
            return set(self._kinds.get(kind, ()))

    def queue(self) -> dict[str, str]:
        with self._lock:
            return queued((key, need) for key, need in self._needs.items() if need)
