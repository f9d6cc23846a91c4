"""Where each recorded conversation has got to, so that its next request is added to the same run."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from forewarn.runs import Step
from forewarn.runs.keys import has_unique_id
from forewarn.service.histories import History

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
    id_form: object = None


def id_form(steps: Sequence[Step]) -> object:
    """How the latest call's id is made, if it is unique."""
    call = next((call for step in reversed(steps) for call in step.tool_calls), None)
    return (len(call.id), call.id[:4]) if call and call.id and has_unique_id(call) else None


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

    def continued(self, history: History, reply_id: object) -> tuple[list[Tip], int]:
        """The tips furthest into a request's history, and how many of its steps they cover."""
        told, inputs, has_gap = history.told, cache(history.run.input_steps), False
        for count in range(len(history.keys), 0, -1):
            exact, words, *by_call = own = history.keys[count - 1]
            # Past a reply that was not recorded, the same words may be anyone's. Only a call's id tells.
            for key in own if not has_gap else (exact, *by_call):
                alike = [tip for tip in self._by_key.get(key, ()) if not has_gap or len(tip.keys) > 2]
                # A client may make up its own ids, but another of the provider's is of another proxy's reply.
                if alike and key == words != exact and (form := id_form(history.run.steps[:count])):
                    alike = [tip for tip in alike if tip.id_form != form]
                if alike := [tip for tip in alike if not reply_id or tip.reply_id in (None, reply_id)]:
                    named = [tip for tip in alike if reply_id and tip.reply_id == reply_id]
                    return named or [tip for tip in alike if tip.told == told] or alike, count
            has_gap = has_gap or not (history.run.steps[count - 1].is_input(()) or inputs()[count - 1])
        return [], 0

    def remove(self, tip: Tip) -> None:
        del self._all[tip]
        for key in tip.keys:
            (alike := self._by_key[key]).remove(tip)
            if not alike:
                del self._by_key[key]
