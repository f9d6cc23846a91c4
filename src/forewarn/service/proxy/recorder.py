"""The proxy's recording. It is on disk before each reply ends, since nothing says which reply is the last."""

import asyncio
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from forewarn.adapters.recording import note_of
from forewarn.auditor import Verdict
from forewarn.base.errors import first_line
from forewarn.base.files.journals import appendable, mend
from forewarn.base.files.plain import json_of
from forewarn.base.files.storage import as_line
from forewarn.base.progress import log
from forewarn.base.secrets import environment_secrets, without_secrets
from forewarn.live.attempts import Attempt, as_meta
from forewarn.runs import Run, Step
from forewarn.runs.additions import ADDS_TO, REPLY_ID, Addition, consolidate, may_grow, record_in
from forewarn.runs.outcomes import Outcome
from forewarn.service.proxy.backlog import Backlog
from forewarn.service.proxy.tips import Tip, Tips, digest, keys_after

_RESUME = "resume"
_RESUMED_BYTES, _NAMES_KEPT = 64_000_000, 50_000
_WRITE_SECONDS, _RETRY_SECONDS = 1, 2
_TOLD = ("system", "tools")


def _told(run: Run) -> str:
    return digest(*map(run.meta.get, _TOLD))


@dataclass
class Place:
    """Where one request goes in the recording."""

    run: str
    tip: Tip | None
    known: int
    """How many steps of the request's history are recorded already."""
    tips: Tips
    is_used: bool = False

    def number(self, index: int) -> int:
        """The recorded number of a step of the request's history, whose start the client may have dropped."""
        return max(0, index - self.known + (self.tip.size if self.tip else 0))

    def notes(self, verdict: Verdict) -> tuple[int, dict[str, Any]]:
        moved = verdict.renumbered([self.number(index) for index in range(verdict.judged_step + 1)])
        return moved.judged_step, note_of(moved)["verdict"]


class Recorder:
    def __init__(self, path: Path, auditor_version: str | None = None) -> None:
        self.path, self._version = appendable(path), auditor_version
        self.backlog, self._tips = Backlog(self.path), Tips()
        self._runs_named = LRUCache[str, frozenset[str]](_NAMES_KEPT)
        self._secrets, self._size = environment_secrets(), 0
        mend(self.path)
        self._resume()

    @contextmanager
    def place(self, before: Run) -> Iterator[Place]:
        """A request that gets no reply leaves its conversation as it was, for the client's next try."""
        self._notice_rotation()
        tip, known = self._tips.take(list(keys_after(before.task, before.steps)), _told(before)) or (None, 0)
        place = Place(tip.run if tip else f"run-{uuid.uuid4().hex[:16]}", tip, known, self._tips)
        try:
            yield place
        finally:
            if tip and not place.is_used:
                place.tips.add(tip)

    async def add(
        self,
        place: Place,
        before: Run,
        reply: Sequence[Step],
        reply_id: str | None,
        verdicts: Sequence[Verdict],
        withheld: Sequence[Attempt],
        secrets: Sequence[str],
    ) -> None:
        self._notice_rotation()
        if place.tips is not self._tips:
            place.tip, place.known = None, 0
        steps, now = [*before.steps, *reply], datetime.now(UTC).isoformat(timespec="milliseconds")
        new = [step.model_dump(exclude_defaults=True) for step in steps[place.known :]]
        if not (reply and new):
            return
        new[-1] |= {"time": now} | ({REPLY_ID: reply_id} if reply_id else {})
        start, (*_, keys) = place.number(place.known), keys_after(before.task, steps)
        for number, note in map(place.notes, verdicts):
            new[number - start]["verdict"] = note
        tip = Tip(place.run, start + len(new), keys, _told(before))
        meta: dict[str, Any] = {_RESUME: {"steps": tip.size, "keys": tip.keys, "told": tip.told}}
        moved = [item.model_copy(update={"position": place.number(item.position)}) for item in withheld]
        meta |= as_meta(moved) if moved else {}
        line: Run | Addition
        if place.tip:
            changed = {key: before.meta[key] for key in _TOLD if key in before.meta}
            meta |= changed if tip.told != place.tip.told else {}
            line = Addition(adds_to=place.run, at=start, steps=new, meta=meta)
        else:
            meta = before.meta | {"time": now} | ({"auditor": self._version} if self._version else {}) | meta
            line = Run(id=place.run, task=before.task, steps=new, source=before.source, meta=meta)
        if self._queue(line, secrets):
            place.is_used = True
            self._tips.add(tip)
            self._name(place.run, [place.run, reply_id])
            await self._written()

    async def add_verdicts(self, place: Place, verdicts: Sequence[Verdict], secrets: Sequence[str]) -> None:
        if place.is_used and verdicts:
            self._queue(Addition(adds_to=place.run, verdicts=dict(map(place.notes, verdicts))), secrets)
            await self._written()

    async def add_outcome(self, run: str, outcome: Outcome) -> bool:
        """Whether it is on disk."""
        is_queued = self._queue(Addition(adds_to=run, outcome=outcome))
        await asyncio.wrap_future(self.backlog.flush())
        return is_queued and not self.backlog.failure

    async def runs_named(self, name: str) -> frozenset[str]:
        """The runs with this id, or with a reply that has it. Some servers give every reply the same id."""
        self._notice_rotation()
        return self._runs_named.get(name) or await asyncio.to_thread(self._search, name)

    async def keep_trying(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if self.backlog.failure:
                await self._written()

    def close(self) -> None:
        self.backlog.close()
        try:
            consolidate(self.path)
        except OSError as error:
            log.warning(f"warning: {self.path} is whole, but its lines were not joined ({first_line(error)})")

    def _queue(self, line: Run | Addition, secrets: Sequence[str] = ()) -> bool:
        spelt = [json_of(secret)[1:-1] for secret in (*secrets, *self._secrets)]
        return self.backlog.add(without_secrets(as_line(line), spelt))

    async def _written(self) -> None:
        """A slow disk must not hold up the agent for long."""
        await asyncio.wait([asyncio.wrap_future(self.backlog.flush())], timeout=_WRITE_SECONDS)
        self._notice_rotation()

    def _name(self, run: str, names: Iterable[str | None]) -> None:
        for name in filter(None, names):
            # Two are enough to know that a name is ambiguous.
            if len(known := self._runs_named.get(name, frozenset[str]())) < 2:
                self._runs_named[name] = known | {run}

    def _notice_rotation(self) -> None:
        """Once the file is moved away or emptied, a conversation must be written again from its start."""
        size = 0
        with suppress(OSError):
            size = self.path.stat().st_size
        if size < self._size:
            self._tips = Tips()
            self._runs_named.clear()
        # A write that is under way may yet be taken back.
        self._size = min(size, self._size) if self.backlog else size

    def _resume(self) -> None:
        """Reads the tips back from the file, so that conversations go on in their runs after a restart."""
        latest: dict[str, Tip] = {}
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - _RESUMED_BYTES))
            for record in map(record_in, file):
                with suppress(KeyError, TypeError):
                    run, saved = record.get(ADDS_TO) or record["id"], record["meta"][_RESUME]
                    latest.pop(run, None)
                    latest[run] = Tip(run, saved["steps"], tuple(saved["keys"]), saved["told"])
                    self._name(run, [run, *(step.get(REPLY_ID) for step in record["steps"])])
        for tip in latest.values():
            self._tips.add(tip)

    def _search(self, name: str) -> frozenset[str]:
        spelt, found = json_of(name).encode("utf-8", "backslashreplace"), set[str]()
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for record in (record_in(line) for line in file if spelt in line):
                run = record.get("id") if may_grow(record) else record.get(ADDS_TO)
                if run and name in (run, *(step.get(REPLY_ID) for step in record.get("steps", ()))):
                    found.add(run)
        return frozenset(found)
