"""The guard on every import: signs that a run lost its text or its calls, or has a tool speak as the user."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.schema import OUTSIDERS, Run

_CALL = re.compile(r"(tool|function)[_-]?(call|use|invocation|request)s?(_output)?", re.IGNORECASE)
_CALL_IN_TEXT = re.compile(r"<(tool_call>|function_calls>|function=)")
_LIKE_A_RESULT = re.compile(
    r"\W{0,4}((tool|function|command|execution)[ _](call )?(result|output|response)s?\b[^\n:]{0,60}[:>\]]"
    r"|(stdout|output|observation( \d+)?|exit[ _]?code)[:>]|\w{1,40}( for [^\n\]]{1,200})?\] Result:)",
    re.IGNORECASE,
)


def losses(runs: Sequence[Run], log: Any) -> Iterator[str]:
    """A cause for each sign. `log` is what they were converted from, and None for Forewarn's own format."""
    for run in runs:
        unread = [step.unread_fields for step in run.steps if step.model_extra and not step.tool_call_id]
        for keys in map(", ".join, filter(None, unread)):
            yield f"steps have no text, only fields that the auditor does not read ({keys}); use `content`"
        has_text = any(step.content or step.thought or step.tool_calls for step in run.steps)
        if log and not run.steps:
            yield "runs have no step, because nothing follows the user's opening words"
        elif run.steps and not has_text and not any(unread):
            yield "runs have no text in any step; check that the log kept the messages' content"
        if log and run.steps and not run.task:
            yield "runs have no task, because the log holds no request of the user's"
        if log and any(step.agent == "user" and _LIKE_A_RESULT.match(step.content) for step in run.steps):
            yield "runs have words of the user's that read like a tool's; give results the role \"tool\""
    steps = [step for run in runs for step in run.steps] if log else []
    written = (_CALL_IN_TEXT.search(step.content) for step in steps if step.agent not in OUTSIDERS)
    if not any(step.tool_calls for step in steps) and (any(written) or _holds_calls(log)):
        yield from ("runs have no tool call, though the log holds some in an unknown form" for _ in runs)


def _holds_calls(value: Any) -> bool:
    if not isinstance(value := unpacked(value), dict):
        return isinstance(value, list) and any(map(_holds_calls, value))
    nested = {key: item for key, item in value.items() if isinstance(unpacked(item), list | dict)}
    names = (str(value.get("type")), *(key for key in nested if unpacked(nested[key])))
    return any(map(_CALL.fullmatch, names)) or any(map(_holds_calls, nested.values()))
