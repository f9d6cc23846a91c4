"""What came before each reply that was passed, for clients that later trim or rewrite their history."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from cachetools import LRUCache

from forewarn.runs import Run, Step
from forewarn.runs.keys import Keys, has_unique_id, keys_after
from forewarn.service.histories import History

CUT = "the client has cut the history, and the rest is not known"
_MOST_BYTES, _STEP_BYTES, _MOST_HASHES, _LATELY = 128_000_000, 700, 200_000, 100
# Anything shorter, such as "Done.", may well be said in a conversation that was never seen here.
_UNIQUE_TEXT = 40


def hash_of(steps: Sequence[Step], task: str | None = None) -> int:
    """Clients drop reasoning and may change a call's arguments, so those count only where no id tells."""
    calls = (it.id if has_unique_id(it) else it.as_text() for step in steps for it in step.tool_calls)
    return hash((task, *(step.content.strip() for step in steps), *calls))


def _name(keys: Keys, reply: Step) -> int:
    """Of a history that ends with this reply, whichever ids its client has given to earlier calls."""
    return hash((keys[1], hash_of([reply])))


def _ends(steps: Sequence[Step]) -> Iterator[int]:
    """How many steps there are up to each reply that was answered, from the latest."""
    return (end for end in range(len(steps) - 1, 0, -1) if not steps[end - 1].is_input(()))


def _size(steps: Sequence[Step]) -> int:
    calls = sum(len(str(call.arguments)) for step in steps for call in step.tool_calls)
    return calls + sum(_STEP_BYTES + len(step.content) + len(step.thought) for step in steps)


class Memory:
    def __init__(self) -> None:
        self._gaps = LRUCache[int, str | None](_MOST_HASHES)
        """By the hash of a reply, and of the history that it ends: why that is incomplete, if it is."""
        self._runs = LRUCache[int, tuple[Run, int]](_MOST_BYTES, lambda kept: kept[1])

    def recall(self, history: History, cut: str) -> tuple[Run, str]:
        """The run to judge a reply by, and why it is incomplete. `cut` says why the history plainly is."""
        sent = history.run
        if not (last := next(_ends(sent.steps), 0)):
            return sent, cut
        if (gap := self._gaps.get(_name(history.keys[last - 1], sent.steps[last - 1]))) is not None:
            return sent, gap
        for end in _ends(sent.steps):
            # What a client sends before any model has said it, such as a greeting, never tells of a cut.
            if (gap := self._gaps.setdefault(reply := hash_of(sent.steps[end - 1 : end]), None)) is None:
                return sent, cut
            if kept := self._runs.get(reply):
                whole = kept[0]
                # The agent has also read whatever took the old steps' place, such as a summary.
                had = {"", whole.task, *(step.content for step in whole.steps)}
                told = (step for step in sent.steps[:end] if step.agent in ("user", "system"))
                new = [it for it in (Step(agent="user", content=sent.task), *told) if it.content not in had]
                steps = [*new, *whole.steps, *sent.steps[end:]]
                return sent.model_copy(update={"task": whole.task, "steps": steps}), gap
        return sent, cut or CUT

    def keep(self, history: History, before: Run, steps: Sequence[Step], gap: str) -> None:
        """`before` is what `recall` made of the history."""
        if not steps:
            return
        whole = Run.model_construct(id=before.id, task=before.task, steps=[*before.steps, *steps], meta={})
        if before is history.run:
            name, size = _name(keys_after(whole.task, whole.steps, history.keys)[-1], steps[-1]), history.size
        else:
            name, size = hash_of(whole.steps, whole.task), len(before.task) + _size(before.steps)
        if name in self._gaps:
            return
        if (reply := hash_of(steps[-1:])) in self._gaps:
            self._runs.pop(reply, None)
        elif len(steps[-1].content) >= _UNIQUE_TEXT or any(map(has_unique_id, steps[-1].tool_calls)):
            # A conversation keeps two copies: this one, and one for a client that asks for this reply again.
            said = (hash_of([step]) for step in before.steps[-_LATELY:] if not step.is_input(()))
            for old in [key for key in said if key in self._runs][:-1]:
                self._runs.pop(old, None)
            with suppress(ValueError):  # It is larger than the whole memory.
                self._runs[reply] = whole, size + _size(steps)
        self._gaps[reply], self._gaps[name] = self._gaps.get(reply, gap), gap
