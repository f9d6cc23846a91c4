"""Conversations: a list of messages, bare or under a key, from any API or framework."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.importers.conversations import conversation
from forewarn.runs.importers.details import kept, own_metadata, time_text
from forewarn.runs.importers.dialects.gemini_cli import is_notice
from forewarn.runs.importers.messages import (
    Turn,
    empty_turn,
    has_known_role,
    is_message,
    turns_of,
    whole_replies,
)
from forewarn.runs.importers.origin import Origin
from forewarn.runs.importers.replies import reply_messages
from forewarn.runs.instructions import SYSTEM_KEYS, Instructions, system_of
from forewarn.runs.parts import as_json, first_of
from forewarn.runs.reports import as_outcome
from forewarn.runs.schema import Run

CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id", "sessionId")
_LISTS = "messages chat_history message_thread conversation conversations contents history".split()
_OUTCOMES = ("outcome", "success", "passed", "resolved", "is_correct", "reward")
_KEPT = ("domain", "label", "answer", "group", "split")
_HOLDERS = ("values", "channel_values", "llm_context", "request", "body")
_TIMES = ("timestamp", "created_at", "createdAt", "startTime", "start_time", "created")
_REPLIES = ("response", "completion")
_REQUEST = ("task", "input", "model", "tools", "functions", "expected_calls")
_READ = {*_LISTS, *_OUTCOMES, *_KEPT, *_HOLDERS, *_TIMES, *_REPLIES, *CONVERSATION_IDS, *SYSTEM_KEYS}
_READ |= {*_REQUEST, "id", "run_id", "trace_id", "span_id"}
_NESTED_TEXT = re.compile(r'"(content|text)": "[^"]')
_NO_TEXT = {"role", "type", "id", "name", "source", "status", "encrypted_content", *_TIMES, *CONVERSATION_IDS}


def messages_in(record: Mapping[str, Any]) -> list[Any] | None:
    for holder in _holders(record):
        for key in _LISTS:
            if key in holder and isinstance(found := unpacked(holder[key]), list):
                return found
    # The Responses API's request, beside its reply.
    asked = next((holder["input"] for holder in _holders(record) if "input" in holder), None)
    if is_conversation(asked) or is_conversation(record.get("output")) or (asked and replies_in(record)):
        return asked if isinstance(asked, list) else [asked or ""]
    return None


def _holders(record: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Saved states and logged requests hold their messages further down."""
    yield record
    yield from (
        inner for key in _HOLDERS if key in record and isinstance(inner := unpacked(record[key]), Mapping)
    )
    # Only the manager of an AutoGen team has heard all of it.
    if isinstance(states := record.get("agent_states"), Mapping):
        yield from (state for state in states.values() if isinstance(state, Mapping))


def is_own_chat(record: Mapping[str, Any]) -> bool:
    """It is a message, or lists them under a name that no tool's log uses for anything else."""
    is_typed = (
        "content" in record and has_known_role(record) and not record.keys() & {"subtype", "parentUuid"}
    )
    return "role" in record or is_typed or any(key in record for key in _LISTS if key != "history")


def has_reply_apart(record: Mapping[str, Any]) -> bool:
    """True for a logged request with its reply. A data set's row with a plain answer is a whole run."""
    if record.keys().isdisjoint((*_REPLIES, "choices", "candidates", "output")):
        return False
    # A later request of the Responses API may name this one by its id.
    is_linked = "input" in record and "id" in record
    if first_of(record, *CONVERSATION_IDS, "previous_response_id") is not None or is_linked:
        return True
    # A failed request has an error in place of its reply, and its retry may follow.
    return (replies := replies_in(record)) is None or any(not isinstance(reply, str) for reply in replies)


def given_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    """What a user may have added to any format's record."""
    return {key: record[key] for key in (*_KEPT, *_OUTCOMES) if record.get(key) is not None}


def logged_turns(message: Any, role: str = "user") -> list[Turn]:
    """A message's turns with its time. An empty message stays a step, since users' labels count it."""
    turns = turns_of(message, role)
    if not isinstance(message, Mapping):
        return turns
    if not turns and not _has_unread_text(message):
        turns = empty_turn(message)
    if time := time_text(first_of(message, *_TIMES)):
        for turn in turns:
            turn.step = turn.step.model_copy(update={"time": time})
    return turns


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def is_one_conversation(value: Any) -> bool:
    """A table of messages that is saved as one list holds several."""
    if not is_conversation(value):
        return False
    ids = [first_of(item, *CONVERSATION_IDS) if isinstance(item, Mapping) else None for item in value]
    return None in ids or len(set(map(str, ids))) == 1


def convert(record: dict[str, Any], origin: Origin, source: str = "chat") -> Run:
    if (messages := messages_in(record)) is None:
        raise KeyError("messages")
    # The Responses API repeats the request's instructions and tools in its reply.
    requests = list(_holders(record))
    if isinstance(record.get("response"), Mapping):
        requests.append(record["response"])
    objects = [message for message in messages if isinstance(message, Mapping)]
    # Pydantic AI gives them with each request.
    prompts = (*map(system_of, requests), *(message.get("instructions") for message in objects[:1]))
    said = [turns_of({"role": "system", "content": next(filter(None, prompts), "")})]
    is_gemini_cli = any(message.get("type") == "gemini" for message in objects)
    said += [[] if is_gemini_cli and is_notice(message) else logged_turns(message) for message in messages]
    if silent := sum(
        not turns and _has_unread_text(message) for turns, message in zip(said[1:], messages, strict=True)
    ):
        origin.notes["messages are skipped, because their text is in no known field; use `content`"] += silent
    if unsigned := sum(
        not (is_message(message) or first_of(message, "source", "type", "object")) for message in objects
    ):
        origin.notes["messages have no role, so they are taken for the user's"] += unsigned
    replies = replies_in(record)
    if replies is None:
        origin.notes["replies are left out, because they are in no known form or hold only an error"] += 1
    answered = [logged_turns(reply, "assistant") for reply in replies or ()]
    # A benchmark's row may repeat its last message as its output.
    is_repeat = "output" in record and list(map(_words_of, answered)) == [_words_of(said[-1])]
    said += [] if is_repeat else answered
    fields = conversation(whole_replies(turn for turns in said for turn in turns), origin.notes)
    told = Instructions(origin.notes)
    for holder in (*requests, *filter(_lists_tools, objects)):
        told.add_tools_of(holder)
    fields["meta"] |= told.meta | _expected_calls(record, origin) | _details(record, [*requests, *objects])
    if not fields["task"] and isinstance(stated_task := first_of(record, "task", "question"), str):
        fields["task"] = stated_task
    stated = first_of(record, *_OUTCOMES)
    if stated is None:
        stated = next(filter(None, (as_outcome(message.get("outcome")) for message in objects[::-1])), None)
    if stated is not None and not as_outcome(stated):
        origin.notes["runs have an outcome that is neither a pass nor a fail, so they get none"] += 1
    if record.get("label") is not None and not _fits("label", record["label"]):
        origin.notes['runs have a label that is not an object such as {"step": 2}, so they get none'] += 1
    run_id = first_of(record, "id", "run_id", "conversation_id")
    fields |= {key: record[key] for key in _KEPT if _fits(key, record.get(key))}
    fields |= {"outcome": as_outcome(stated), "source": source}
    return Run.model_validate(fields | {"id": origin.default_id if run_id is None else run_id})


def _words_of(turns: list[Turn]) -> list[tuple[str, str]]:
    return [(turn.role, turn.step.as_text()) for turn in turns]


def _details(record: Mapping[str, Any], holders: list[Mapping[str, Any]]) -> dict[str, Any]:
    models = (first_of(holder, "model", "model_name", "modelId") for holder in holders)
    return kept(
        {
            "model": next((model for model in models if isinstance(model, str)), None),
            "time": time_text(first_of(record, *_TIMES)),
            "session_id": first_of(record, *CONVERSATION_IDS),
            "trace_id": record.get("trace_id"),
            "span_id": record.get("span_id"),
            "metadata": own_metadata(record, _READ),
        }
    )


def _lists_tools(message: Mapping[str, Any]) -> bool:
    return message.get("role") in ("system", "developer") or message.get("type") == "mcp_list_tools"


def _expected_calls(record: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    """An empty list is kept, since it says that no call should be made."""
    if isinstance(calls := unpacked(record.get("expected_calls")), list):
        return {"expected_calls": calls}
    if calls not in (None, ""):
        origin.notes["runs have expected_calls that are not a list, so they get none"] += 1
    return {}


def _has_unread_text(message: Any) -> bool:
    unread = isinstance(message, Mapping) and not message.keys() & {"content", "parts", "kwargs", "data"}
    values = [value for key, value in message.items() if value and key not in _NO_TEXT] if unread else []
    return any(isinstance(value, str) or _NESTED_TEXT.search(as_json(value)) for value in values)


def replies_in(record: Mapping[str, Any]) -> list[Any] | None:
    """A logged request keeps its reply apart. None if there is one that cannot be read."""
    if not (given := first_of(record, *_REPLIES)):
        inline = {key: record[key] for key in ("choices", "candidates", "output") if key in record}
        # A benchmark's row may list the options of its question there.
        is_options = isinstance(choices := inline.get("choices"), list) and any(
            isinstance(item, str) for item in choices
        )
        return (inline and not is_options and reply_messages(inline)) or []
    if (found := reply_messages(unpacked(given))) is not None:
        return found
    if isinstance(given, list):
        return given if all(isinstance(item, str) or is_message(item) for item in given) else None
    return None if isinstance(given, Mapping) else [given]


def _fits(key: str, value: Any) -> bool:
    return isinstance(value, Mapping if key == "label" else str | int | float) and not isinstance(value, bool)
