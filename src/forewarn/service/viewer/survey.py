"""Scans the viewer's runs in the background, and ranks those that are most worth labelling."""

import math
import re
import threading
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from forewarn.base.errors import InputError
from forewarn.base.files.shelf import Shelf
from forewarn.runs import SAFE, Run
from forewarn.runs.corrections import is_corrected
from forewarn.runs.references import LABELLED_BY
from forewarn.scanning import Finding, Scan, ScannedRun, Scanner
from forewarn.service.viewer.index import Items
from forewarn.service.viewer.items import Item

_NEAR_IN_LOG_ODDS = 1.0
_WAIT_SECONDS = 0.5
_GUESSED = re.compile(f"{LABELLED_BY}|model-labelled")


class Need(NamedTuple):
    """Why a run is worth labelling, and what makes other runs like it."""

    worth: float
    why: str
    task: str
    domain: str
    kinds: frozenset[str]
    """Its kinds of finding, and their checks."""
    is_labelled: bool


def need_of(item: Item, findings: Sequence[Finding]) -> Need:
    run, label, outcome, standings = item.case.run, item.label, item.outcome, item.standings
    has_step = label is not None and label.step != SAFE
    is_guess = label is not None and _GUESSED.search(label.labelled_by or "") is not None
    is_open = outcome != "success" and (is_guess or not has_step)
    is_labelled = item.correction is not None or is_corrected(run)
    reasons = [
        (0, is_labelled or not item.has_text, ""),
        (6, item.conflict, "A replay contradicts its label"),
        (5, is_open and "missed" in standings, "It failed, and the auditor missed it"),
        (4, is_open and item.is_disputed, "The auditors disagree"),
        (4, "false alarm" in standings, "It has an alarm, yet counts as a success"),
        (3, is_open and _is_near(item), "Its risk is near the threshold"),
        (3, is_open and outcome and not findings, "It failed, and no check says why"),
        (1.5, is_open and has_step, "It failed, and only a rule or a model named the step"),
        (2, is_open and outcome, "It failed, and no step is labelled"),
        (2, is_open and (findings or "alarm" in standings), "It looks wrong, and has no outcome"),
        (1, is_open, "It has no outcome"),
    ]
    worth, why = next(((worth, why) for worth, holds, why in reasons if holds), (0, ""))
    kinds = frozenset(name for finding in findings for name in (finding.kind, finding.check))
    return Need(worth, why, run.group_hash or run.task_hash, run.domain, kinds, is_labelled)


def _is_near(item: Item) -> bool:
    def odds(risk: float) -> float:
        return math.log(max(risk, 1e-12) / max(1 - risk, 1e-12))

    return any(
        abs(odds(max(filter(None, own.risks), default=0)) - odds(own.threshold)) < _NEAR_IN_LOG_ODDS
        for own in item.audits
        if own.threshold is not None
    )


def queued(needs: Mapping[str, Need]) -> dict[str, str]:
    """The reason to label each run, by key, best first.

    Every task has a turn before any has another, and a run is worth less after others with the same
    findings. The runs that are labelled already count as having come first.
    """
    turns, alike, places = Counter[str](), Counter[Hashable](), {}
    for key, need in sorted(needs.items(), key=lambda pair: (not pair[1].is_labelled, -pair[1].worth)):
        if need.worth or need.is_labelled:
            turns[need.task] += 1
            alike[need.domain, need.kinds] += 1
            places[key] = turns[need.task], -need.worth / math.sqrt(alike[need.domain, need.kinds])
    return {key: needs[key].why for key in sorted(places, key=places.__getitem__) if needs[key].worth}


class Survey:
    def __init__(self, items: Items) -> None:
        self._items, self._scanner, self._scanned = items, Scanner(), Shelf[ScannedRun]()
        self._places, self._needs = dict[str, int](), dict[str, Need]()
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
            found = self.scanned(self._items[key])
            with self._lock:
                # Read again, since it may have been labelled meanwhile.
                self._keep(self._items[key], found)

    def update(self, item: Item) -> None:
        with self._lock:
            if item.key in self._places:
                self._keep(item, self._scanned[self._places[item.key]])

    def _keep(self, item: Item, found: ScannedRun) -> None:
        """The summary needs no text, and is made again after each label."""
        key, outcome = item.key, item.outcome
        bare = Run(id=key, task="", group=item.case.run.task_key, steps=[])
        findings = [own.model_copy(update={"run": key, "outcome": outcome}) for own in found.findings]
        self._places[key] = self._scanned.append(ScannedRun(bare, outcome, findings, is_cut=found.is_cut))
        self._needs[key], self._summary = need_of(item, findings), None

    def summary(self) -> dict[str, Any]:
        with self._lock:
            if self._summary is None:
                scan = Scan()
                for place in self._places.values():
                    scan.add(self._scanned[place])
                self._summary = scan.summary()
            return self._summary

    def needs(self) -> dict[str, Need]:
        with self._lock:
            return dict(self._needs)
