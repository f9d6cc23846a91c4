"""Conversations: a list of messages, bare or under a key, from any API or framework."""

from collections.abc import Mapping
from typing import Any

from forewarn.runs.importers.messages import conversation, is_message, turns_of
from forewarn.runs.importers.origin import Origin
from forewarn.runs.outcomes import as_outcome
from forewarn.runs.parts import first_of
from forewarn.runs.records import unpacked
from forewarn.runs.schema import Run

_LISTS = ("messages", "chat_history", "message_thread", "conversation", "contents")
_OUTCOMES = ("outcome", "success", "passed", "resolved", "is_correct", "reward")
_KEPT = ("domain", "label", "answer", "group", "split")


def messages_in(record: Mapping[str, Any]) -> list[Any] | None:
    """LangGraph's saved states hold them one level down."""
    holders = [record, *(record.get(key) for key in ("values", "channel_values"))]
    lists = (unpacked(holder.get(key)) for holder in holders if isinstance(holder, Mapping) for key in _LISTS)
    return next((found for found in lists if isinstance(found, list)), None)


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def convert(record: dict[str, Any], origin: Origin) -> Run:
    if (messages := messages_in(record)) is None:
        raise KeyError("messages")
    system = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    # A logged request keeps its reply apart.
    reply = record["response"] if isinstance(record.get("response"), Mapping) else record
    replies = [choice["message"] for choice in (reply.get("choices") or ())[:1]]
    replies += [reply] if reply is not record and is_message(reply) else []
    fields = conversation(turn for message in (*system, *messages, *replies) for turn in turns_of(message))
    if not fields["task"] and isinstance(record.get("task"), str):
        fields["task"] = record["task"]
    stated = first_of(record, *_OUTCOMES)
    if stated is not None and not as_outcome(stated):
        origin.notes["runs have an outcome that is neither a pass nor a fail, so they get none"] += 1
    run_id = first_of(record, "id", "run_id", "conversation_id")
    fields |= {key: record[key] for key in _KEPT if _fits(key, record.get(key))}
    fields |= {"outcome": as_outcome(stated), "source": "chat"}
    return Run.model_validate(fields | {"id": origin.default_id if run_id is None else run_id})


def _fits(key: str, value: Any) -> bool:
    return isinstance(value, Mapping if key == "label" else str | int | float) and not isinstance(value, bool)
