"""Logs with a line for each request to a model. A conversation's lines become one run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from forewarn.base.files.records import OnBad
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import skippable
from forewarn.runs.importers import chats
from forewarn.runs.importers.losses import losses
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import first_of
from forewarn.runs.schema import Run

_PREVIOUS = "previous_response_id"


class RequestLog:
    """One file's requests. They wait on disk, since any of them may yet be extended."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._lines = origin, Shelf[tuple[str, int, Record]]()
        self._by_reply: dict[str, int] = {}
        self._previous: dict[int, str] = {}

    def add(self, where: str, record: Record) -> None:
        place = self._lines.append((where, self._origin.number, record))
        reply, request = (_inner(record, key) for key in ("response", "request"))
        if previous := record.get(_PREVIOUS) or request.get(_PREVIOUS) or reply.get(_PREVIOUS):
            self._previous[place] = str(previous)
        if name := reply.get("id") or record.get("id"):
            self._by_reply[str(name)] = place

    def runs(self, on_bad: OnBad) -> Iterator[tuple[str, Run]]:
        parents = {place: self._by_reply.get(name) for place, name in self._previous.items()}
        if lost := sum(parent is None for parent in parents.values()):
            self._origin.notes[f"runs lack their beginning: their {_PREVIOUS} is not in the file"] += lost
        continued = {parent for place, parent in parents.items() if parent is not None and parent < place}
        joined = _Joined()
        for place in (place for place in range(len(self._lines)) if place not in continued):
            chain, parent = dict.fromkeys([place]), parents.get(place)
            while parent is not None and parent not in chain:
                chain[parent], parent = None, parents.get(parent)
            lines = [self._lines[line] for line in reversed(chain)]
            where, number, _ = lines[0]
            own = replace(self._origin, number=number, notes=Counter())
            with skippable(where, on_bad):
                run = chats.convert(whole := _chained([record for *_, record in lines]), own)
                joined.add(where, run, own.notes + Counter(losses([run], whole)))
        for where, run, notes in joined:
            self._origin.notes.update(notes)
            yield where, run


def _inner(record: Record, key: str) -> Record:
    """The object under `key`. For a streamed reply, the whole reply that its last event holds."""
    inner = record.get(key)
    if isinstance(inner, list) and inner and isinstance(inner[-1], dict):
        inner = inner[-1].get(key)
    return inner if isinstance(inner, dict) else {}


def _chained(records: list[Record]) -> Record:
    """Each of the Responses API's requests may hold only what is new."""
    if len(records) == 1:
        return records[0]
    fields, messages = dict[str, Any](), list[Any]()
    for record in records:
        messages += chats.messages_in(record) or ()
        for said in chats.replies_in(record) or ():
            messages.append({"role": "assistant", "content": said} if isinstance(said, str) else said)
        reply = _inner(record, "response")
        told = {key: reply.get(key) for key in ("instructions", "tools", "model")}
        for holder in (told, _inner(record, "request"), record):
            fields |= {key: value for key, value in holder.items() if value is not None}
    gone = ("request", "response", "input", "output", _PREVIOUS)
    whole = {key: value for key, value in fields.items() if key not in gone}
    return whole | {"id": first_of(records[0], "id", "run_id"), "messages": messages}


class _Joined:
    """Collects runs. A run that extends an earlier one replaces it."""

    def __init__(self) -> None:
        self._shelf = Shelf[tuple[str, Run, Counter[str]]]()
        self._places: list[int] = []
        self._open: dict[int, list[int]] = {}

    def add(self, where: str, run: Run, notes: Counter[str]) -> None:
        keys, slot = _keys(run), len(self._places)
        if run.steps and "time" in run.meta:
            run.steps[-1] = run.steps[-1].model_copy(update={"time": run.meta["time"]})
        # A request that got no reply is joined to its retry.
        known = (count for count in range(len(run.steps) - 1, -1, -1) if self._open.get(keys[count]))
        if (count := next(known, None)) is not None:
            slot = self._open[keys[count]].pop()
            where, earlier, _ = self._shelf[self._places[slot]]
            # The earlier copy has the reasoning, which is not sent back.
            run.id, run.steps[:count] = earlier.id, earlier.steps
            began = {"time": earlier.meta["time"]} if "time" in earlier.meta else {}
            run.meta = earlier.meta | run.meta | began
            run.outcome, run.label = run.outcome or earlier.outcome, run.label or earlier.label
        self._places[slot : slot + 1] = [self._shelf.append((where, run, notes))]
        # With no session to tie it to another, a line that has its own result is a whole run.
        if "session_id" in run.meta or not (run.outcome or run.label):
            self._open.setdefault(keys[-1], []).append(slot)

    def __iter__(self) -> Iterator[tuple[str, Run, Counter[str]]]:
        return map(self._shelf.__getitem__, self._places)


def _keys(run: Run) -> list[int]:
    keys = [hash((str(run.meta.get("session_id")), run.task))]
    for step in run.steps:
        keys.append(hash((keys[-1], step.content.strip(), *(call.as_text() for call in step.tool_calls))))
    return keys
