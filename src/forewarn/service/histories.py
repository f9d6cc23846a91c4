"""Reads a request's messages as a run. An agent sends them all again each time, so only the new are read."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from forewarn.runs import Run
from forewarn.runs.importers.messages import code_result
from forewarn.runs.keys import Keys, digest, keys_after
from forewarn.service.exchanges import TOLD, cut_in, run_so_far

_MOST_BYTES, _BYTES_A_BYTE, _LEAST_BYTES = 128_000_000, 4, 4000
_MESSAGES_BACK, _REPLIES_BACK = 200, 8
_OPENING = {"role": "user", "content": "-"}


@dataclass(frozen=True)
class History:
    messages: list[Any]
    fields: list[Any]
    """The others of the request that are read."""
    run: Run
    cut: str
    """Why it is plainly incomplete, if it is."""
    keys: list[Keys]
    told: str
    """A hash of the system prompt and the tools."""
    size: int
    """About its bytes in memory."""
    parent: object = None


def _is_reply(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    kind = str(message.get("role") or message.get("type"))
    return kind in ("assistant", "reasoning") or kind.endswith("_call")


def _cuts(messages: list[Any]) -> Iterator[int]:
    """Where an earlier request may have ended, from the latest."""
    yield len(messages)
    for at in range(len(messages) - 1, max(0, len(messages) - _MESSAGES_BACK), -1):
        if _is_reply(messages[at]) and not _is_reply(messages[at - 1]):
            yield at


def _name(messages: list[Any], end: int) -> object:
    return end, hash(str(messages[max(0, end - 2) : end]))


def _is_closed(run: Run, notes: Counter[str]) -> bool:
    """Whether what follows these messages can be read without them, and cannot change how they are read."""
    steps = run.steps
    is_plain = not steps or any(step.agent == "assistant" or step.tool_calls for step in steps)
    has_ended = not steps or steps[-1].is_input(())
    return bool(run.task) and is_plain and has_ended and not notes and "user" not in run.meta


def _continued(known: History, new: list[Any]) -> History | None:
    """None if reading it all might give anything else."""
    tail = run_so_far(messages := [_OPENING, *new], {}, "", notes := Counter[str]())
    calls, results = sum(len(own.tool_calls) for own in tail.steps), sum(tail.input_steps())
    results -= sum(own.agent in ("user", "system") for own in tail.steps)
    if not _is_closed(tail, notes) or tail.meta or tail.task != _OPENING["content"] or calls != results:
        return None
    if any(code_result(own.content) for own in tail.steps):
        return None
    run = known.run.model_copy(update={"steps": [*known.run.steps, *tail.steps]})
    keys, cut = keys_after(run.task, run.steps, known.keys), known.cut or cut_in(messages, tail)
    return replace(known, messages=[*known.messages, *new], run=run, cut=cut, keys=keys)


class Histories:
    def __init__(self, source: str) -> None:
        self._source, self._lock = source, threading.Lock()
        self._known = LRUCache[object, History](_MOST_BYTES, lambda own: own.size)

    def read(self, messages: list[Any], request: Mapping[str, Any], size: int) -> History:
        """`size` is about the request's bytes. The steps are shared with other requests."""
        fields, size = [request.get(key) for key in TOLD], max(_LEAST_BYTES, size * _BYTES_A_BYTE)
        for end, _ in zip(_cuts(messages), range(_REPLIES_BACK), strict=False):
            with self._lock:
                known = self._known.get(name := _name(messages, end))
            if known and known.fields == fields and known.messages == messages[:end]:
                if end == len(messages):
                    return known
                if not (found := _continued(known, messages[end:])):
                    break
                # Its parent stays, for a client that asks for that reply again.
                return self._kept(replace(found, size=size, parent=name), known.parent)
        run = run_so_far(messages, request, self._source, notes := Counter[str]())
        told, keys = digest(run.meta.get("system"), run.meta.get("tools")), keys_after(run.task, run.steps)
        found = History(messages, fields, run, cut_in(messages, run), keys, told, size)
        return self._kept(found) if _is_closed(run, notes) else found

    def _kept(self, history: History, outgrown: object = None) -> History:
        name = _name(history.messages, len(history.messages))
        with self._lock, suppress(ValueError):  # It is larger than the whole cache.
            self._known.pop(outgrown, None)
            self._known[name] = history
        return history
