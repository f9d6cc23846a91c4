"""The scan of the viewer's runs. It starts when it is first asked for, and the pages work meanwhile."""

import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.shelf import Shelf
from forewarn.runs import Run
from forewarn.scanning import Scan, ScannedRun, Scanner
from forewarn.scanning.summary import with_chief_kinds
from forewarn.service.viewer.index import Items
from forewarn.service.viewer.items import Item
from forewarn.service.viewer.queue import Need, need_of, queued

_WAIT_SECONDS = 0.5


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
