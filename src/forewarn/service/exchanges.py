"""Converts a model's request and reply to a run, with the importers, so that live and logged runs agree."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from forewarn.adapters.messages import ASSISTANT, spoken
from forewarn.auditor import Verdict
from forewarn.runs import Run, Step
from forewarn.runs.importers import chats
from forewarn.runs.importers.messages import whole_replies
from forewarn.runs.importers.origin import Origin

WITHHELD = "Forewarn withheld the model's reply."
# Nothing else is read, since a request's other fields may hold a key.
_TOLD = ("model", "system", "instructions", "tools", "functions")


def run_so_far(messages: list[Any], request: Mapping[str, Any], source: str) -> Run:
    record = {key: request[key] for key in _TOLD if key in request} | {"messages": messages}
    return chats.convert(record, Origin(Path("request")), source)


def reply_steps(messages: Iterable[Any], before: Run) -> list[Step]:
    """The steps of a model's reply: one, unless the provider ran tools of its own."""
    turns = (turn for message in messages for turn in chats.logged_turns(message, ASSISTANT))
    return spoken(whole_replies(turns), ASSISTANT, before.steps)


def described(verdict: Verdict) -> str:
    """A verdict for the log. The reason is quoted so that a run's text cannot pass for another line."""
    if not verdict.alarm:
        return f"step {verdict.judged_step} is unjudged: {verdict.reason!r}"
    return f"alarm at step {verdict.judged_step} (risk {verdict.risk or 0:.2f}): {verdict.reason!r}"


def withheld_notice(verdict: Verdict) -> str:
    cause = "It looks wrong" if verdict.alarm else "It could not be checked"
    return f"{WITHHELD} {cause}: {verdict.reason or 'its risk is over the threshold'}"
