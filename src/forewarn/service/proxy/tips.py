"""Where each recorded conversation has got to, so that its next request is added to the same run."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from forewarn.runs import Run, Step
from forewarn.service.memory import has_unique_id

_MOST_TIPS = 20_000


@dataclass(frozen=True, eq=False, slots=True)
class Tip:
    """The end of one recorded conversation, with the hashes by which its next request is recognised."""

    run: str
    size: int
    """How many steps are recorded."""
    keys: tuple[str, ...]
    told: str
    """A hash of the latest system prompt and tools."""
    reply_id: str | None = None


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def keys_after(task: str, steps: Sequence[Step]) -> Iterator[tuple[str, ...]]:
    """For each step, the hashes by which the conversation can be recognised, the surest first.

    Clients drop reasoning, add names and join text in their own ways, so none of that counts.
    Some make up their own ids for calls, and some drop or rewrite old messages.
    """
    words = exact = digest("".join(task.split()))
    since_call = ""
    for step in steps:
        calls = [json.dumps([call.name, call.arguments], sort_keys=True) for call in step.tool_calls]
        said, ids = ("".join(step.content.split()), *calls), [call.id or "" for call in step.tool_calls]
        if any(said):
            words = digest(words, said)
            exact = digest(exact, words, ids)
        if ids and all(map(has_unique_id, step.tool_calls)):
            since_call = digest(calls, ids)
        elif since_call and not step.tool_call_id:
            since_call = digest(since_call, said)
        yield (exact, words, since_call) if since_call and not step.tool_call_id else (exact, words)


class Tips:
    """The tips that can be continued. Each serves one request, so a second from there starts a new run."""

    def __init__(self) -> None:
        self._all = OrderedDict[Tip, None]()
        self._by_key: dict[str, list[Tip]] = {}

    def add(self, tip: Tip) -> None:
        self._all[tip] = None
        for key in tip.keys:
            self._by_key.setdefault(key, []).append(tip)
        if len(self._all) > _MOST_TIPS:
            self.remove(next(iter(self._all)))

    def continued(self, before: Run, told: str, reply_id: object) -> tuple[list[Tip], int]:
        """The tips furthest into a request's history, and how many of its steps they cover."""
        keys, has_gap = list(keys_after(before.task, before.steps)), False
        for count, is_input in reversed(list(enumerate(before.input_steps(), 1))):
            exact, _, *by_call = own = keys[count - 1]
            # Past a reply that was not recorded, the same words may be anyone's. Only a call's id tells.
            for key in own if not has_gap else (exact, *by_call):
                alike = [tip for tip in self._by_key.get(key, ()) if not has_gap or len(tip.keys) > 2]
                if alike := [tip for tip in alike if not reply_id or tip.reply_id in (None, reply_id)]:
                    named = [tip for tip in alike if reply_id and tip.reply_id == reply_id]
                    return named or [tip for tip in alike if tip.told == told] or alike, count
            has_gap |= not is_input
        return [], 0

    def remove(self, tip: Tip) -> None:
        del self._all[tip]
        for key in tip.keys:
            (alike := self._by_key[key]).remove(tip)
            if not alike:
                del self._by_key[key]
