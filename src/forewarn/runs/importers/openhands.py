"""OpenHands' events: actions and observations, in the application's older form and in the SDK's."""

from collections.abc import Iterator
from typing import Any

from forewarn.base.errors import RecordError
from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import first_of, text_of
from forewarn.runs.schema import Run

EVENT_FOLDER = "events"
_SOURCES = ("agent", "user", "environment", "hook")
_SILENT = "null change_agent_state agent_state_changed recall condensation condensation_request".split()


def is_event(record: Any) -> bool:
    if not isinstance(record, dict) or record.get("source") not in _SOURCES or "role" in record:
        return False
    is_sdks = str(record.get("kind")).endswith(("Event", "Observation", "Condensation")) and "id" in record
    return is_sdks or {"action", "args"} <= record.keys() or {"observation", "content"} <= record.keys()


def matches(record: Record) -> bool:
    return is_event(record) or has_events(record)


def has_events(record: Record) -> bool:
    """A benchmark's output holds a whole run on each line."""
    events = first_of(record, "history", "events", "trajectory")
    first = events[0] if isinstance(events, list) and events else None
    return is_event(first[0] if isinstance(first, list) and first else first)


def session(record: Record, origin: Origin) -> str | None:
    return None if has_events(record) or "instance_id" in record else ""


def convert(record: Record, origin: Origin) -> Run:
    listed = first_of(record, "records", "history", "events", "trajectory")
    if not listed:
        raise RecordError(
            "this instance has no events, as when it failed to start; "
            "`forewarn data import --skip-bad` leaves it out"
        )
    # The oldest files pair each action with its observation.
    events = [event for item in listed for event in (item if isinstance(item, list) else [item])]
    calls, replies, messages = dict[Any, Record](), dict[str, Record](), list[Record]()
    for event in events:
        for message in _from_sdk(event) if "kind" in event else _from_application(event, calls):
            # The calls of one reply are an event each.
            if earlier := replies.get(reply := message.get("reply") or ""):
                earlier["tool_calls"] += message["tool_calls"]
                continue
            messages.append(message := message | {"timestamp": event.get("timestamp")})
            replies |= {reply: message} if reply else {}
    report, path = record.get("report") or {}, origin.path.absolute()
    in_folder = path.parent.name == EVENT_FOLDER and "records" in record
    fields = {
        "id": path.parent.parent.name if in_folder else record.get("instance_id"),
        "messages": messages,
        "resolved": record.get("resolved", report.get("resolved")),
        "model": ((record.get("metadata") or {}).get("llm_config") or {}).get("model"),
    }
    return chats.convert(fields | chats.given_fields(record), origin, "openhands")


def _from_application(event: Record, calls: dict[Any, Record]) -> Iterator[Record]:
    action, given, about = event.get("action"), event.get("args") or {}, event.get("tool_call_metadata") or {}
    if (action or event.get("observation")) in _SILENT:
        return
    if not action:
        failed = event["observation"] in ("error", "user_rejected") or event.get("success") is False
        call = calls.get(event.get("cause"), {"name": "environment"})
        named = {"name": call["name"], "tool_call_id": call.get("id")}
        yield {"role": "tool", "content": event.get("content"), "is_error": failed} | named
    elif action == "system":
        yield {"role": "system", "content": given.get("content"), "tools": given.get("tools")}
    elif action == "message":
        speaker = {"role": "user"} if event["source"] == "user" else {"role": "assistant", "name": "agent"}
        yield speaker | {"content": given.get("content", event.get("message"))}
    else:
        response = about.get("model_response") or {}
        asked = [
            call
            for choice in response.get("choices") or ()
            for call in choice["message"].get("tool_calls") or ()
        ]
        key = about.get("tool_call_id") or str(event.get("id"))
        # The model's own call, where it was kept. The action has the application's defaults added.
        own = {
            "name": action,
            "arguments": {name: value for name, value in given.items() if name != "thought"},
        }
        call = calls[event.get("id")] = next(
            (call["function"] for call in asked if call["id"] == key), own
        ) | {"id": key}
        yield _reply(event, [call], response.get("id")) | {
            "thought": given.get("thought"),
            "model": response.get("model"),
        }


def _reply(event: Record, calls: list[Record], reply: str | None) -> Record:
    speaker = "user" if event["source"] == "user" else "agent"
    return {"role": "assistant", "name": speaker, "tool_calls": calls, "reply": reply}


def _from_sdk(event: Record) -> Iterator[Record]:
    kind = event["kind"]
    if kind == "SystemPromptEvent":
        prompt = [part for part in (event["system_prompt"], event.get("dynamic_context")) if part]
        tools = [{"name": first_of(tool, "name", "title"), **tool} for tool in event.get("tools") or ()]
        yield {
            "role": "system",
            "content": text_of([{"text": part["text"]} for part in prompt]),
            "tools": tools,
        }
    elif kind == "MessageEvent":
        yield event["llm_message"] | {"name": "agent" if event["source"] == "agent" else None}
    elif kind == "ActionEvent":
        said = {"content": event.get("thought"), "thought": event.get("reasoning_content")}
        yield _reply(event, [event["tool_call"]], event.get("llm_response_id")) | said
    elif "tool_call_id" in event and "tool_name" in event:
        seen = event.get("observation") or {
            "content": first_of(event, "error", "rejection_reason"),
            "is_error": True,
        }
        named = {
            "name": event["tool_name"],
            "tool_call_id": event["tool_call_id"],
            "is_error": seen.get("is_error"),
        }
        yield {"role": "tool", "content": seen.get("content", seen)} | named
