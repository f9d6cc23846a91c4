"""Runs with the known secrets masked. That must come before any check or prompt, which cut and quote."""

import json
import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from forewarn.base.files.plain import plain
from forewarn.base.files.storage import Model, as_line
from forewarn.base.secrets import known_secrets, may_hold_secret, without_secrets
from forewarn.runs.briefing import Briefing, prefix_keys
from forewarn.runs.redaction import each_text
from forewarn.runs.schema import Step

_clean_runs, _lock = LRUCache[int, None](4096), threading.Lock()


def rewritten(record: Model, change: Callable[[str], str]) -> Model:
    return record.model_validate(each_text(json.loads(as_line(record)), lambda text, _: change(text)))


def masked(record: Model) -> Model:
    """The very same record, if it holds no secret."""
    may_hold_one = known_secrets() and may_hold_secret(as_line(record))
    changed = rewritten(record, without_secrets) if may_hold_one else record
    return changed if may_hold_one and as_line(changed) != as_line(record) else record


def masked_steps(steps: Sequence[Step]) -> Sequence[Step]:
    """A run that is sent again is searched only where it is new."""
    if not (secrets := known_secrets()):
        return steps
    keys = prefix_keys(Briefing(repr(secrets)), steps)
    with _lock:
        clean = next((count for count in range(len(steps), 0, -1) if keys[count] in _clean_runs), 0)
    if (rest := _searched(new := steps[clean:])) is new:
        with _lock:
            # With the step before, since a gate may ask about another draft.
            _clean_runs.update(dict.fromkeys(keys[-2:]))
    return [*steps[:clean], *rest]


def _searched(steps: Sequence[Step]) -> Sequence[Step]:
    words = [(step.content, step.thought, [call.arguments for call in step.tool_calls]) for step in steps]
    if not may_hold_secret(words):
        return steps
    # Halving finds the few steps of a long run that hold one.
    half = len(steps) // 2
    return [*_searched(steps[:half]), *_searched(steps[half:])] if half else list(map(masked, steps))


def masked_briefing(briefing: Briefing) -> Briefing:
    if not may_hold_secret(told := [briefing.task, briefing.system, briefing.tools]):
        return briefing
    return Briefing(*each_text(plain(told), lambda text, _: without_secrets(text)))
