"""What came before each reply that was passed, for clients that later trim or rewrite their history."""

from collections.abc import Sequence
from contextlib import suppress

from cachetools import LRUCache

from forewarn.runs import Run, Step
from forewarn.runs.keys import has_unique_id

CUT = "the client has cut the history, and the rest is not known"
_MOST_BYTES, _STEP_BYTES, _MOST_HASHES, _LATELY = 128_000_000, 700, 200_000, 100
# Anything shorter, such as "Done.", may well be said in a conversation that was never seen here.
_UNIQUE_TEXT = 40


def hash_of(steps: Sequence[Step], task: str | None = None) -> int:
    """Clients drop reasoning and may change a call's arguments, so those count only where no id tells."""
    calls = (it.id if has_unique_id(it) else it.as_text() for step in steps for it in step.tool_calls)
    return hash((task, *(step.content.strip() for step in steps), *calls))


def _size(run: Run) -> int:
    calls = sum(len(str(call.arguments)) for step in run.steps for call in step.tool_calls)
    return len(run.task) + calls + sum(_STEP_BYTES + len(it.content) + len(it.thought) for it in run.steps)


class Memory:
    def __init__(self) -> None:
        self._gaps = LRUCache[int, str | None](_MOST_HASHES)
        """By the hash of a reply, and of the history that it ends: why that is incomplete, if it is."""
        self._runs = LRUCache[int, Run](_MOST_BYTES, _size)

    def recall(self, sent: Run, cut: str) -> tuple[Run, str]:
        """The run to judge a reply by, and why it is incomplete. `cut` says why `sent` plainly is."""
        ends = [count for count, step in enumerate(sent.steps[:-1], 1) if not step.is_input(())]
        if ends and (gap := self._gaps.get(hash_of(sent.steps[: ends[-1]], sent.task))) is not None:
            return sent, gap
        for end in reversed(ends):
            # What a client sends before any model has said it, such as a greeting, never tells of a cut.
            if (gap := self._gaps.setdefault(reply := hash_of(sent.steps[end - 1 : end]), None)) is None:
                return sent, cut
            if whole := self._runs.get(reply):
                # The agent has also read whatever took the old steps' place, such as a summary.
                had = {"", whole.task, *(step.content for step in whole.steps)}
                told = (step for step in sent.steps[:end] if step.agent in ("user", "system"))
                new = [it for it in (Step(agent="user", content=sent.task), *told) if it.content not in had]
                steps = [*new, *whole.steps, *sent.steps[end:]]
                return sent.model_copy(update={"task": whole.task, "steps": steps}), gap
        return sent, cut or (CUT if ends else "")

    def keep(self, before: Run, steps: Sequence[Step], gap: str) -> None:
        whole = Run.model_construct(id=before.id, task=before.task, steps=[*before.steps, *steps])
        if not steps or (name := hash_of(whole.steps, whole.task)) in self._gaps:
            return
        if (reply := hash_of(steps[-1:])) in self._gaps:
            self._runs.pop(reply, None)
        elif len(steps[-1].content) >= _UNIQUE_TEXT or any(map(has_unique_id, steps[-1].tool_calls)):
            # A conversation keeps two copies: this one, and one for a client that asks for this reply again.
            said = (hash_of([step]) for step in before.steps[-_LATELY:] if not step.is_input(()))
            for old in [key for key in said if key in self._runs][:-1]:
                self._runs.pop(old, None)
            with suppress(ValueError):  # It is larger than the whole memory.
                self._runs[reply] = whole
        self._gaps[reply], self._gaps[name] = self._gaps.get(reply, gap), gap
