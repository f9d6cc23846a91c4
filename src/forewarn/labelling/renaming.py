"""Copies of safe runs with other names in them, so that a model must compare values, not recall them."""

import random
import re
from collections.abc import Sequence

from forewarn.base.errors import InputError
from forewarn.labelling.values import WORD, Value, ValuePool, run_values, substituted, substituted_text
from forewarn.runs import SAFE, Run

_DRAWS = 8
# What follows in a run depends on the meaning of such a field's word.
_STATE = re.compile(
    "status|state|result|outcome|verdict|decision|error|level|priority|severity|type|kind|mode|method|action",
    re.IGNORECASE,
)


def renamed_copies(runs: Sequence[Run], copies: int, seed: int = 0, numbers: bool = False) -> list[Run]:
    """Each copy keeps its run's task group, and is pinned to the training split."""
    safe = [run for run in runs if run.true_step == SAFE]
    if held_out := next((run for run in safe if run.split not in (None, "train")), None):
        raise InputError(f"run {held_out.id} is in the {held_out.split} split; copy training runs alone")
    pool, made = ValuePool(safe, inputs=True), []
    for run in safe:
        values = list(dict.fromkeys(value for own in run_values(run) for value in own))
        text = "\n".join([run.task, run.answer or "", *(step.as_text() for step in run.steps)])
        renamable = [
            value for value in values if _renamable(value, numbers) and _leaves_no_trace(value, text)
        ]
        for number in range(1, copies + 1):
            draw = random.Random(f"{seed}/{run.id}/{number}")
            names = _new_names(renamable, {value.text for value in values}, pool, draw)
            if names:
                made.append(_copy(run, f"{run.id}-copy{number}", names))
    return made


def _copy(run: Run, run_id: str, names: dict[str, str]) -> Run:
    fields = {
        "id": run_id,
        "task": substituted_text(run.task, names),
        "steps": [substituted(step, names) for step in run.steps],
        "answer": run.answer and substituted_text(run.answer, names),
        "group": run.task_key,
        "split": "train",
        "meta": run.meta | {"renamed_from": run.id},
    }
    return run.model_copy(update=fields)


def _renamable(value: Value, numbers: bool) -> bool:
    if not value.is_field:
        # In prose, a capital may only open a heading, and a number may be a rule of the domain.
        return value.is_entity and any(character.isdigit() for character in value.text) and value.is_code
    if value.is_words and _STATE.search(value.cue):
        return False
    # A single digit means too many things in one run.
    return value.is_entity or (numbers and len(value.text) > 1)


def _leaves_no_trace(value: Value, text: str) -> bool:
    """A name that the run also writes in part, or in another case, would change in some places only."""
    if not value.is_words:
        return True
    rest = WORD.findall(substituted_text(text, {value.text: ""}).lower())
    return set(value.text.lower().split()).isdisjoint(rest)


def _new_names(values: list[Value], taken: set[str], pool: ValuePool, draw: random.Random) -> dict[str, str]:
    """A replacement for each value. None is used twice or is already in the run."""
    names: dict[str, str] = {}
    for value in values:
        if value.text in names:
            continue
        for _ in range(_DRAWS):
            new = pool.replacement(value, [], draw) or value.text
            if value.is_entity:
                new = re.sub(r"\d", lambda _: str(draw.randrange(10)), new)
            if new not in taken:
                taken.add(names.setdefault(value.text, new))
                break
    return names
