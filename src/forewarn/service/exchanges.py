"""Converts a model's request and reply to a run, with the importers, so that live and logged runs agree."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from forewarn.adapters.messages import ASSISTANT, spoken
from forewarn.runs import Run, Step
from forewarn.runs.importers import chats
from forewarn.runs.importers.messages import turns_of, whole_replies
from forewarn.runs.importers.origin import Origin
from forewarn.runs.parts import as_json

# Nothing else is read, since a request's other fields may hold a key.
TOLD = ("model", "system", "instructions", "tools", "functions")
# The types of the Responses API's items that the importers read, or that say nothing.
_KNOWN_ITEM = re.compile(
    "message|reasoning(_deadline)?|.*_call(_output)?|program(_output)?|tool_search_output|configuration_update"
    "|mcp_(list_tools|approval_request|approval_response)|compaction(_trigger)?|current_time_reminder"
)


def _is_unknown(item: Any) -> bool:
    kind = item.get("type", "message") if isinstance(item, dict) and "role" not in item else "message"
    return not _KNOWN_ITEM.fullmatch(str(kind))


def _kept(item: Any) -> Any:
    """An item of an unknown type becomes a message that holds its JSON."""
    if not _is_unknown(item):
        return item
    is_given = str(item["type"]).endswith(("output", "result", "response"))
    return {"role": "user" if is_given else "assistant", "content": as_json(item)}


def run_so_far(messages: list[Any], request: Mapping[str, Any], source: str, notes: Counter[str]) -> Run:
    """`notes` counts what is doubtful in it."""
    record = {key: request[key] for key in TOLD if key in request} | {"messages": list(map(_kept, messages))}
    return chats.convert(record, Origin(Path("request"), notes=notes), source)


def reply_steps(messages: Iterable[Any], before: Run) -> list[Step]:
    """The steps of a model's reply: one, unless the provider ran tools of its own."""
    turns = (turn for message in messages for turn in chats.logged_turns(_kept(message), ASSISTANT))
    # A provider's summary that comes before any step is read as part of the next request's system prompt.
    turns = (turn for turn in turns if before.steps or turn.role != "system")
    return spoken(whole_replies(turns), ASSISTANT, before.steps)


def unread_in(reply: Sequence[Any]) -> str:
    """Why a reply's messages cannot be read in full, if they cannot."""
    kinds = [str(item["type"]) for item in filter(_is_unknown, reply)]
    kinds += [kind for item in reply for turn in turns_of(item) for kind in turn.unknown]
    kinds += ["audio" for item in reply if isinstance(item, dict) and item.get("audio")]
    return f"the reply has a part of the type {kinds[0][:40]!a}, which cannot be read" if kinds else ""


def cut_in(messages: Sequence[Any], before: Run) -> str:
    """Why a request's history is plainly incomplete, if it is."""
    opening = messages[0].get("content") if messages and isinstance(messages[0], dict) else None
    parts = [*messages, *(opening if isinstance(opening, list) else ())]
    is_compacted = any(isinstance(part, dict) and part.get("type") == "compaction" for part in parts)
    if is_compacted or any(map(_is_unknown, messages)):
        return "the history is compacted, or has an item that cannot be read"
    first = next((step for step in before.steps if step.tool_calls or step.tool_call_id), None)
    return "the history has a result without its call" if first and not first.tool_calls else ""
