"""Joins the pieces of a conversation that several proxies have recorded.

A request holds the whole history, so each piece has the replies that other proxies gave, but not their
times, ids and verdicts. A piece takes in any other that ends with one of those replies.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from forewarn.base.files.shelf import Shelf
from forewarn.runs.instructions import Instructions
from forewarn.runs.keys import keys_after
from forewarn.runs.reports import REPLY_ID
from forewarn.runs.schema import Run, Step

RESUME, REPORTS, FOLLOWS = "resume", "reports", "follows"
OTHER_IDS, SHARED_IDS = "other_ids", "shared_ids"
"""In a run's meta: the ids of its other pieces, and those that may be of a conversation that opened alike."""
_LISTS = ("attempts", REPORTS, OTHER_IDS, SHARED_IDS)


def ids_of(run: Run) -> list[str]:
    replies = (str(own[REPLY_ID]) for step in run.steps if REPLY_ID in (own := step.model_extra or {}))
    return list(dict.fromkeys([run.id, *run.meta.get(OTHER_IDS, ()), *replies]))


def merged_meta(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    told = Instructions()
    for given in (earlier, later) if later.keys() & {"system", "tools"} else ():
        told.add_system(given.get("system", ""))
        told.add_tools(given.get("tools"))
    lists = {key: [*earlier[key], *later[key]] for key in _LISTS if key in earlier and key in later}
    return earlier | later | told.meta | lists


def _time_of(step: Step) -> object:
    """Only the proxy that gave a reply has its time."""
    return (step.model_extra or {}).get("time")


def _unseen(run: Run) -> list[int]:
    return [at for at, is_input in enumerate(run.input_steps()) if not (is_input or _time_of(run.steps[at]))]


def _moved(note: dict[str, Any], by: int, *keys: str) -> dict[str, Any]:
    return note | {key: note[key] + by for key in keys if note.get(key) is not None}


def _joined(earlier: Run, later: Run, known: int, is_sure: bool) -> Run:
    """The first `known` steps of `later`, whose client may have dropped some, are the last of `earlier`."""
    steps, by = list(earlier.steps), len(earlier.steps) - known
    if not known and later.task and all(step.content != later.task for step in later.steps):
        # The model's server kept the history, so the user's new words were taken for the task.
        steps, by = [*steps, Step(agent="user", content=later.task)], by + 1
    tools = {call.id: call.name for step in steps for call in step.tool_calls if call.id}
    for at, step in enumerate(later.steps, by):
        if verdict := getattr(step, "verdict", None):
            step = step.model_copy(update={"verdict": _moved(verdict, by, "step", "judged_step")})
        if step.agent == "tool" and step.tool_call_id in tools:
            step.agent = tools[step.tool_call_id]
        if at >= len(steps):
            steps.append(step)
        elif at >= 0 and _time_of(step):
            steps[at] = step
    meta = {key: value for key, value in later.meta.items() if key not in (FOLLOWS, "incomplete")}
    if "attempts" in meta:
        meta["attempts"] = [_moved(attempt, by, "position") for attempt in meta["attempts"]]
    if not is_sure:
        shared = [*meta.get(SHARED_IDS, ()), *ids_of(earlier), *earlier.meta.get(SHARED_IDS, ())]
        return later.model_copy(update={"steps": steps, "meta": meta | {SHARED_IDS: shared}})
    meta[OTHER_IDS] = [earlier.id, *meta.get(OTHER_IDS, ())]
    kept = {key: getattr(later, key) or getattr(earlier, key) for key in ("outcome", "label", "group")}
    meta = merged_meta(earlier.meta, meta)
    meta |= {"time": min(earlier.meta["time"], meta["time"])} if "time" in earlier.meta else {}
    meta[OTHER_IDS] = sorted(meta[OTHER_IDS])
    return later.model_copy(update=kept | {"task": earlier.task, "steps": steps, "meta": meta})


class Pieces:
    """Recorded runs by their numbers. They wait on disk."""

    def __init__(self) -> None:
        self._shelf, self._places, self._partial = Shelf[Run](), dict[int, int](), dict[int, None]()
        self._ends = defaultdict[str, dict[int, tuple[object, bool]]](dict)
        """By key, the pieces that end there, with each one's prompt and whether it is over."""
        self._times = defaultdict[str, set[object]](set)
        """By key, when such a reply was given. Conversations that are alike so far share their keys."""
        self.changed = set[int]()

    def __getitem__(self, number: int) -> Run:
        return self._shelf[self._places[number]]

    def __setitem__(self, number: int, run: Run) -> None:
        self._places[number] = self._shelf.append(run)
        if run.meta.get(FOLLOWS) or _unseen(run):
            self._partial[number] = None

    def __iter__(self) -> Iterator[int]:
        return iter(list(self._places))

    def join(self) -> None:
        for number in self if self._partial else ():
            self._index(number, self[number])
        # The longest first, so that a conversation's pieces are mostly taken in at one go.
        for number in sorted(self._partial, key=lambda own: -len(self[own].steps)):
            if number in self._places and (whole := self._whole(number, run := self[number])) is not run:
                self._places[number] = self._shelf.append(whole)
                self.changed.add(number)

    def _index(self, number: int, run: Run) -> None:
        is_over, keys = bool(run.outcome or run.label or run.meta.get(REPORTS)), list[str]()
        for step, own in zip(run.steps, keys_after(run.task, run.steps), strict=True):
            keys = [*own, f"after {getattr(step, REPLY_ID, run.id)}"] if _time_of(step) else []
            for key in keys:
                self._times[key].add((_time_of(step), keys[-1]))
        for key in keys:
            self._ends[key][number] = _told(run), is_over

    def _whole(self, number: int, run: Run) -> Run:
        keys, limit = keys_after(run.task, run.steps), len(run.steps)
        while True:
            found = (
                (at + 1, key)
                for at in reversed(_unseen(run))
                for key in (keys[at][0], *keys[at][2:], keys[at][1])
                if at < limit and key in self._times
            )
            known, key = next(found, (0, f"after {run.meta.get(FOLLOWS)}"))
            # A reply that ends no piece is where a branch began, and a branch is a run of its own.
            is_sure = len(self._times.get(key, ())) == 1
            if number in self._ends.get(key, ()) or not (earlier := self._taken(key, run, is_sure)):
                return run
            size, task, run = len(run.steps), run.task, _joined(earlier, run, known, is_sure)
            limit = len(earlier.steps)
            keys = keys if (size, task) == (len(run.steps), run.task) else keys_after(run.task, run.steps)

    def _taken(self, key: str, run: Run, is_sure: bool) -> Run | None:
        """Of pieces that are alike, any will do that is not over. One with this prompt is best."""
        ends, told = self._ends.get(key, {}), _told(run)
        for needs_prompt in (True, False):
            for number, (own, is_over) in ends.items():
                if number in self._places and (is_sure or not is_over) and (own == told or not needs_prompt):
                    del ends[number]
                    return self._shelf[self._places.pop(number)]
        return None


def _told(run: Run) -> object:
    return run.meta.get(RESUME, {}).get("told")
