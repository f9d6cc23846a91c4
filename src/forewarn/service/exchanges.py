"""Converts a model's request and reply to a run, with the importers, so that live and logged runs agree."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from forewarn.adapters.messages import ASSISTANT, spoken
from forewarn.auditor import Verdict
from forewarn.runs import Run, Step
from forewarn.runs.importers import chats
from forewarn.runs.importers.messages import turns_of, whole_replies
from forewarn.runs.importers.origin import Origin

WITHHELD = "Forewarn withheld the model's reply."
# Nothing else is read, since a request's other fields may hold a key.
_TOLD = ("model", "system", "instructions", "tools", "functions")
# The types of the Responses API's items that the importers read, or that say nothing.
_KNOWN_ITEM = re.compile(
    "message|reasoning(_deadline)?|.*_call(_output)?|program(_output)?|tool_search_output|configuration_update"
    "|mcp_(list_tools|approval_request|approval_response)|compaction(_trigger)?|current_time_reminder"
)


def run_so_far(messages: list[Any], request: Mapping[str, Any], source: str) -> Run:
    record = {key: request[key] for key in _TOLD if key in request} | {"messages": messages}
    return chats.convert(record, Origin(Path("request")), source)


def reply_steps(messages: Iterable[Any], before: Run) -> list[Step]:
    """The steps of a model's reply: one, unless the provider ran tools of its own."""
    turns = (turn for message in messages for turn in chats.logged_turns(message, ASSISTANT))
    # A provider's summary that comes before any step is read as part of the next request's system prompt.
    turns = (turn for turn in turns if before.steps or turn.role != "system")
    return spoken(whole_replies(turns), ASSISTANT, before.steps)


def _unknown_items(items: Sequence[Any]) -> list[str]:
    kinds = (item.get("type", "message") for item in items if isinstance(item, dict) and "role" not in item)
    return [kind for kind in map(str, kinds) if not _KNOWN_ITEM.fullmatch(kind)]


def unread_in(reply: Sequence[Any]) -> str:
    """Why a reply's messages cannot be read in full, if they cannot."""
    kinds = [kind for item in reply for turn in turns_of(item) for kind in turn.unknown]
    kinds += _unknown_items(reply) + ["audio" for it in reply if isinstance(it, dict) and it.get("audio")]
    return f"the reply has a part of the type {kinds[0][:40]!a}, which cannot be read" if kinds else ""


def cut_in(messages: Sequence[Any], before: Run) -> str:
    """Why a request's history is plainly incomplete, if it is."""
    opening = messages[0].get("content") if messages and isinstance(messages[0], dict) else None
    parts = [*messages, *(opening if isinstance(opening, list) else ())]
    if _unknown_items(messages) or any(isinstance(p, dict) and p.get("type") == "compaction" for p in parts):
        return "the history is compacted, or has an item that cannot be read"
    first = next((step for step in before.steps if step.tool_calls or step.tool_call_id), None)
    return "the history has a result without its call" if first and not first.tool_calls else ""


def described(verdict: Verdict) -> str:
    """A verdict for the log. The reason is quoted so that a run's text cannot pass for another line."""
    if not verdict.alarm:
        return f"step {verdict.judged_step} is unjudged: {verdict.reason!r}"
    return f"alarm at step {verdict.judged_step} (risk {verdict.risk or 0:.2f}): {verdict.reason!r}"


def withheld_notice(verdict: Verdict) -> str:
    cause = "It looks wrong" if verdict.alarm else "It could not be checked"
    return f"{WITHHELD} {cause}: {verdict.reason or 'its risk is over the threshold'}"
