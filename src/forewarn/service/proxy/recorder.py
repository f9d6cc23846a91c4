"""The proxy's recording. It is on disk before each reply ends, since nothing says which reply is the last."""

import asyncio
import re
import uuid
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from forewarn.adapters.recording import note_of
from forewarn.auditor import Verdict
from forewarn.base.errors import first_line
from forewarn.base.files.journals import appendable, count_writers, mend, writers_lock
from forewarn.base.files.plain import json_of
from forewarn.base.files.storage import as_line
from forewarn.base.progress import log
from forewarn.base.secrets import may_hold_secret
from forewarn.live.attempts import Attempt, as_meta
from forewarn.runs import Run, Step
from forewarn.runs.additions import (
    ADDS_TO,
    Addition,
    consolidate,
    may_grow,
    names_in,
    record_in,
    run_named_in,
)
from forewarn.runs.keys import UNIQUE_ID, keys_after
from forewarn.runs.masking import masked
from forewarn.runs.pieces import RESUME, SHARED_IDS
from forewarn.runs.reports import REPLY_ID, Report
from forewarn.service.histories import History
from forewarn.service.proxy.backlog import Backlog
from forewarn.service.proxy.tips import Tip, Tips, id_form

Names = MutableMapping[str, frozenset[str]]

AN_ID = re.compile(
    r"run-[0-9a-f]{16}|(chatcmpl|resp|msg)[-_][\w-]+|(?!run-)(?=.*\d)[\w.:=+/-]{16,}", re.ASCII
)
"""What a proxy may have given a run, or a provider a reply."""
_RESUMED_BYTES, _NAMES_KEPT = 64_000_000, 50_000
_WRITE_SECONDS, _RETRY_SECONDS = 1, 2
_INDEXED = {"id", "source", "steps", ADDS_TO, "shared", "becomes"}
_TOLD = ("system", "tools")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _request_key(history: History) -> int:
    return hash((history.told, history.keys[-1][0] if history.keys else history.run.task))


def _index(record: dict[str, Any], names: Names) -> None:
    """Notes the runs that each id on a line may name. Two are enough to know that one is ambiguous."""
    if record.get("steps") and (may_grow(record) or ADDS_TO in record):
        for name in names_in(record):
            if len(known := names.get(name, frozenset())) < 2:
                names[name] = known | {run_named_in(record)}
    meta = record.get("meta") or {}
    for name in [record[ADDS_TO]] if record.get("shared") else meta.get(SHARED_IDS, ()):
        names[name] = frozenset([name, "another run"])


def _runs_of(name: str, names: Names) -> frozenset[str]:
    runs = names.get(name, frozenset())
    return names.get(min(runs), frozenset()) if len(runs) == 1 else runs


def _new_id() -> str:
    return f"run-{uuid.uuid4().hex[:16]}"


def shifted(verdict: Verdict, by: int) -> Verdict:
    step = None if verdict.step is None else max(0, verdict.step + by)
    return replace(verdict, judged_step=max(0, verdict.judged_step + by), step=step) if by else verdict


@dataclass
class Place:
    """Where one request goes in the recording."""

    run: str
    tip: Tip | None
    known: int
    """How many steps of the request's history are recorded already."""
    tips: Tips
    group: str | None
    is_used: bool = False

    def number(self, index: int) -> int:
        """The recorded number of a step of the request's history, whose start the client may have dropped."""
        return max(0, index - self.known + (self.tip.size if self.tip else 0))

    def numbered(self, verdict: Verdict) -> Verdict:
        return shifted(verdict, self.number(verdict.judged_step) - verdict.judged_step)

    def notes(self, verdict: Verdict) -> tuple[int, dict[str, Any]]:
        moved = self.numbered(verdict)
        return moved.judged_step, note_of(moved)["verdict"]


class Recorder:
    def __init__(self, path: Path) -> None:
        self.path = appendable(path)
        self.sizes = LRUCache[str, int](_NAMES_KEPT)
        """How many steps the latest runs have."""
        self.backlog, self._tips = Backlog(self.path), Tips()
        self._names = LRUCache[str, frozenset[str]](_NAMES_KEPT)
        self._ended = LRUCache[str, bool](_NAMES_KEPT)
        self._asked = LRUCache[int, str](_NAMES_KEPT)
        self._writing, self._size, self._inode = writers_lock(self.path).acquire().lock, 0, 0
        mend(self.path)
        # Two proxies must not both add steps to one run.
        if count_writers(self.path) == 1:
            self._resume()

    @contextmanager
    def place(self, history: History, follows: object, group: str | None) -> Iterator[Place]:
        """A request that gets no reply leaves its conversation as it was, for the client's next try.

        `follows` is the id of the reply before, if the request names it.
        """
        self._notice_rotation()
        alike, known = self._tips.continued(history, follows)
        unshared = [tip.run for tip in alike if len(self._names.get(tip.run, ())) < 2]
        # A client that has sent this very request may be asking again.
        asker = None if follows else self._asked.get(_request_key(history))
        if is_shared := len(alike) > 1 or not unshared or bool(asker and asker not in self._ended):
            # Nothing says whose request this is, so no id that any of them has had can name it.
            for run in unshared:
                self._queue(Addition(adds_to=run, shared=True))
            alike = [tip for tip in alike if tip.run not in self._ended]
        if tip := alike[-1] if alike else None:
            self._tips.remove(tip)
        run = tip.run if tip and not is_shared else _new_id()
        place = Place(run, tip, known if tip else 0, self._tips, group)
        try:
            yield place
        finally:
            if tip and not place.is_used:
                place.tips.add(tip)

    async def add(
        self,
        place: Place,
        history: History,
        reply: Sequence[Step],
        reply_id: str | None,
        verdicts: Sequence[Verdict],
        withheld: Sequence[Attempt],
        first_meta: dict[str, Any],
    ) -> None:
        """`first_meta` is added to the history's, if this reply begins a run."""
        self._notice_rotation()
        if place.tips is not self._tips:
            # The run's old id may still be in use, in the file that was moved.
            place.run, place.tip, place.known = _new_id() if place.tip else place.run, None, 0
        before, now = history.run, _now()
        steps = [*before.steps, *reply]
        new = [step.model_dump(exclude_defaults=True) for step in steps[place.known :]]
        if not (reply and new):
            return
        new[-1] |= {"time": now} | ({REPLY_ID: reply_id} if reply_id else {})
        start, keys = place.number(place.known), keys_after(before.task, steps, history.keys)[-1]
        for number, note in map(place.notes, verdicts):
            new[number - start]["verdict"] = note
        tip = Tip(place.run, start + len(new), keys, history.told, reply_id, id_form(steps))
        meta: dict[str, Any] = {RESUME: {"steps": tip.size, "keys": tip.keys, "told": tip.told}}
        moved = [item.model_copy(update={"position": place.number(item.position)}) for item in withheld]
        meta |= as_meta(moved) if moved else {}
        line: Run | Addition
        if place.tip:
            changed = {key: before.meta[key] for key in _TOLD if key in before.meta}
            meta |= changed if tip.told != place.tip.told else {}
            line = Addition(adds_to=place.tip.run, at=start, steps=new, meta=meta)
            if place.run != place.tip.run:
                line.shared, line.becomes = True, place.run
        else:
            meta = before.meta | {"time": now} | first_meta | meta
            line = Run(id=place.run, task=before.task, steps=new, source=before.source, meta=meta)
        line.group = place.group
        if self._queue(line):
            place.is_used, self._asked[_request_key(history)] = True, place.run
            self.sizes[place.run] = tip.size
            self._tips.add(tip)
            await self._written()

    async def add_verdicts(self, place: Place, verdicts: Sequence[Verdict]) -> None:
        if place.is_used and verdicts:
            self._queue(Addition(adds_to=place.run, verdicts=dict(map(place.notes, verdicts))))
            await self._written()

    async def add_report(self, run: str, name: str, report: Report) -> bool:
        """Whether it is on disk. `name` is the id that it gave."""
        if report.outcome:
            self._ended[run] = True
        fields = {"id": name, "time": _now()} | report.model_dump(exclude_defaults=True)
        is_queued = self._queue(Addition(adds_to=run, report=fields))
        await asyncio.wrap_future(self.backlog.flush())
        return is_queued and not self.backlog.failure

    async def runs_named(self, name: str) -> frozenset[str]:
        """The runs that an id may name. A short one may be used again, in any proxy's part of the file."""
        self._notice_rotation()
        await asyncio.wrap_future(self.backlog.flush())
        if (runs := _runs_of(name, self._names)) and len(name) >= UNIQUE_ID:
            return runs
        return runs | await asyncio.to_thread(self._search, name)

    async def keep_trying(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if self.backlog.failure:
                await self._written()

    def close(self) -> None:
        self.backlog.close()
        try:
            # Another proxy would take the shorter file for a new one.
            if count_writers(self.path) == 1:
                consolidate(self.path)
        except OSError as error:
            log.warning(f"warning: {self.path} is whole, but its lines were not joined ({first_line(error)})")
        self._writing.release()
        Path(self._writing.lock_file).unlink(missing_ok=True)

    def _queue(self, line: Run | Addition) -> bool:
        text = as_line(line)
        if is_queued := self.backlog.add(as_line(masked(line)) if may_hold_secret(text) else text):
            _index(line.model_dump(include=_INDEXED, exclude_defaults=True), self._names)
        return is_queued

    async def _written(self) -> None:
        """A slow disk must not hold up the agent for long."""
        await asyncio.wait([asyncio.wrap_future(self.backlog.flush())], timeout=_WRITE_SECONDS)
        self._notice_rotation()

    def _notice_rotation(self) -> None:
        """Once the file is moved away or emptied, a conversation must be written again from its start."""
        size = inode = 0
        with suppress(OSError):
            size, inode = (status := self.path.stat()).st_size, status.st_ino
        was, self._inode = self._inode, inode
        if size < self._size or was not in (0, inode):
            self._tips = Tips()
            self._names.clear()
        # A write that is under way may yet be taken back.
        self._size = min(size, self._size) if self.backlog else size

    def _resume(self) -> None:
        """Reads the tips back from the file, so that conversations go on in their runs after a restart."""
        latest: dict[str, Tip] = {}
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - _RESUMED_BYTES))
            for record in map(record_in, file):
                with suppress(KeyError, TypeError, AttributeError):
                    _index(record, self._names)
                    if record.get("report", record).get("outcome"):
                        self._ended[run_named_in(record)] = True
                    run, saved = run_named_in(record), record["meta"][RESUME]
                    latest.pop(record.get(ADDS_TO, run), None)
                    latest[run] = Tip(run, saved["steps"], tuple(saved["keys"]), saved["told"])
        for tip in latest.values():
            self._tips.add(tip)
            self.sizes[tip.run] = tip.size

    def _search(self, name: str) -> frozenset[str]:
        """From the file alone, since another proxy may have written the run."""
        names: Names = {}

        def read(wanted: str) -> None:
            spelt = json_of(wanted).encode("utf-8", "backslashreplace")
            with suppress(FileNotFoundError), self.path.open("rb") as file:
                for record in (record_in(line) for line in file if spelt in line):
                    _index(record, names)

        read(name)
        for run in names.get(name, frozenset()) - {name}:
            read(run)
        return _runs_of(name, names)
