"""What came before each reply that was passed, for clients that later trim or rewrite their history."""

from collections.abc import Sequence
from contextlib import suppress

from cachetools import LRUCache

from forewarn.runs import Run, Step

CUT = "the client has cut the history, and the rest is not known"
_MOST_BYTES, _STEP_BYTES, _MOST_HASHES = 128_000_000, 700, 200_000
# Anything shorter, such as "Done." or call_0, may well be said in a conversation that was never seen here.
_UNIQUE_TEXT, _UNIQUE_ID = 40, 16


def _hash(steps: Sequence[Step], task: str | None = None) -> int:
    """Clients drop reasoning and spell arguments in their own ways, so neither counts."""
    return hash((task, *((step.content.strip(), *(call.id for call in step.tool_calls)) for step in steps)))


class Memory:
    def __init__(self) -> None:
        self._gaps = LRUCache[int, str | None](_MOST_HASHES)
        """By the hash of a reply, and of the history that it ends: why that is incomplete, if it is."""
        self._runs = LRUCache[int, Run](
            _MOST_BYTES, lambda run: len(run.task) + sum(_STEP_BYTES + len(s.content) for s in run.steps)
        )

    def recall(self, sent: Run, cut: str) -> tuple[Run, str]:
        """The run to judge a reply by, and why it is incomplete. `cut` says why `sent` plainly is."""
        ends = [count for count, step in enumerate(sent.steps[:-1], 1) if not step.is_input(())]
        if ends and (gap := self._gaps.get(_hash(sent.steps[: ends[-1]], sent.task))) is not None:
            return sent, gap
        for end in reversed(ends):
            # What a client sends before any model has said it, such as a greeting, never tells of a cut.
            if (gap := self._gaps.setdefault(reply := _hash(sent.steps[end - 1 : end]), None)) is None:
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
        if not steps or (name := _hash(whole.steps, whole.task)) in self._gaps:
            return
        reply, ids = _hash(steps[-1:]), [len(call.id or "") for call in steps[-1].tool_calls]
        if reply in self._gaps:
            self._runs.pop(reply, None)
        elif len(steps[-1].content) >= _UNIQUE_TEXT or max(ids, default=0) >= _UNIQUE_ID:
            with suppress(ValueError):  # It is larger than the whole memory.
                self._runs[reply] = whole
        self._gaps[reply], self._gaps[name] = self._gaps.get(reply, gap), gap
