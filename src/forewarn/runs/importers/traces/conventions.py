"""Parses a span in the GenAI conventions, or those of OpenInference, OpenLLMetry or Google's ADK."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forewarn.base.errors import RecordError
from forewarn.base.files.records import unpacked
from forewarn.runs.importers.chats import is_conversation, messages_in
from forewarn.runs.importers.messages import (
    Turn,
    has_known_role,
    is_message,
    is_role,
    turns_of,
    whole_replies,
)
from forewarn.runs.importers.replies import reply_messages
from forewarn.runs.importers.traces.envelopes import Span
from forewarn.runs.importers.traces.vendors import translated
from forewarn.runs.parts import first_of, is_medium, part_text, text_of, tool_call
from forewarn.runs.schema import ToolCall

_HIDDEN = "__REDACTED__"
_WRAPPERS = ("message", "tool_call", "message_content")
ADK = "gcp.vertex.agent."
# Kinds of span in which no agent speaks, such as templates and parsers.
_NOBODYS = ("embed", "retriev", "rerank", "create_", "guardrail", "evaluator", "unknown", "prompt", "parser")
_MESSAGE_KEYS = ("llm.input_messages", "gen_ai.input.messages", "gen_ai.prompt.")
_REQUESTS = ("task", "input", "question", "query", "prompt", "message", "user_msg")
_ANSWERS = ("output", "answer", "response", "final_output")
_PARTS = ("text", "toolUse", "toolResult", "tool_use", "tool_result", "input_text", "thinking")
_USUAL_LIMIT = 128
_STOCK_NODES = ("agent", "model", "tools")


@dataclass
class Activity:
    """A span with its messages and tool call parsed. `kind` is model, tool, agent or other."""

    span: Span
    kind: str
    agent: str | None
    inputs: list[Turn] = field(default_factory=list)
    outputs: list[Turn] = field(default_factory=list)
    call: ToolCall | None = None
    values: dict[str, Any] = field(default_factory=dict)
    is_data: bool = False
    """Its input is a function's arguments, and no list of messages."""
    has_gaps: bool = False
    """It lost attributes that no other one makes up for."""
    above: list["Activity"] = field(default_factory=list, repr=False, compare=False)
    """Its ancestors in the trace, the nearest first."""

    @property
    def has_text(self) -> bool:
        return bool(self.inputs or self.outputs or (self.call and self.call.arguments))


def activity(span: Span) -> Activity:
    given = span.attributes | {key: value for event in span.events for key, value in event.fields.items()}
    values = translated({key: value for key, value in given.items() if value != _HIDDEN})
    stated = first_of(values, "openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
    word = str(stated or "").lower()
    kind = "tool" if "tool" in word else "agent" if word.endswith(("agent", "workflow", "chain")) else "model"
    has_messages = word == "unknown" and any(key.startswith(_MESSAGE_KEYS) for key in values)
    if word.startswith(_NOBODYS) and not has_messages:
        return Activity(span, "other", None, values=values)
    found = Activity(span, kind, _agent(span, values, word), values=values, has_gaps=span.dropped > 0)
    if kind == "tool":
        _read_tool(found)
        return found
    found.inputs = _side(values, "user", "input", "prompt")
    found.outputs = _side(values, "assistant", "output", "completion")
    if kind == "model" and all(turn.role == "assistant" for turn in found.outputs):
        found.outputs = _first_choice(values, found.outputs)
    if found.inputs and (instructions := unpacked(values.get("gen_ai.system_instructions"))):
        found.inputs[:0] = turns_of({"content": instructions}, "system")
    if not found.has_text:
        _read_events(found)
    if kind == "model" and not found.has_text:
        found.inputs = _turns(values.get(f"{ADK}llm_request"), "user")
        found.outputs = _turns(values.get(f"{ADK}llm_response"), "assistant")
    if stated:
        _read_raw_values(found)
    return found


def _read_raw_values(found: Activity) -> None:
    """Reads `input.value` and `output.value`, which also replace messages lost to the attribute limit."""
    values = found.values
    for key in ("llm.input_messages", "gen_ai.prompt"):
        places = {name[len(key) + 1 :].partition(".")[0] for name in values if name.startswith(f"{key}.")}
        numbers = [int(place) for place in places if place.isdecimal()]
        found.has_gaps |= bool(numbers) and max(numbers) >= len(numbers)
    given = unpacked(values.get("input.value"))
    is_messages = (
        isinstance(given, list)
        or is_message(given)
        or (isinstance(given, dict) and messages_in(given) is not None)
    )
    if found.inputs and is_messages and (found.has_gaps or len(found.span.attributes) >= _USUAL_LIMIT):
        if len(whole := _turns(given, "user")) >= len(found.inputs):
            found.inputs, found.has_gaps = whole, False
    elif not found.inputs:
        found.is_data = not is_messages
        request = _request_in(given) if found.kind == "agent" and not is_messages else None
        found.inputs = _turns(request or values.get("input.value"), "user")
    made = values.get("output.value")
    found.outputs = found.outputs or _turns(made, "assistant")
    # A state or a function's value, where an agent's answer would be text or messages.
    if found.kind == "agent" and len(found.outputs) == 1 and found.outputs[0].step.content == text_of(made):
        answer = unpacked(made)
        if isinstance(answer, dict) and isinstance(text := first_of(answer, *_ANSWERS), str):
            found.outputs = _turns(text, "assistant")


def _request_in(arguments: Any) -> str | None:
    if not isinstance(arguments, dict):
        return None
    texts = [value for value in arguments.values() if isinstance(value, str) and value]
    named = first_of(arguments, *_REQUESTS)
    return named if isinstance(named, str) else texts[0] if len(texts) == 1 else None


def _first_choice(values: Mapping[str, Any], outputs: list[Turn]) -> list[Turn]:
    """The GenAI conventions give each choice a message. Others may split one reply into several."""
    several = "gen_ai.output.messages" in values or "gen_ai.completion.1.finish_reason" in values
    return outputs[:1] if several and all(turn.step.content for turn in outputs) else outputs


def _agent(span: Span, values: Mapping[str, Any], word: str) -> str | None:
    metadata = unpacked(values.get("metadata"))
    node = metadata.get("langgraph_node") if isinstance(metadata, dict) else None
    named = first_of(values, "gen_ai.agent.name", "agent.name", "graph.node.id")
    if node is not None and not named:
        # LangGraph's prebuilt agents all give their nodes the same names, and a hook is not an agent.
        own = metadata.get("lc_agent_name")
        return own or (None if node in _STOCK_NODES or "Middleware" in str(node) else str(node))
    return str(named or span.name.removeprefix("invoke_agent").strip() * word.endswith("agent")) or None


def _side(values: Mapping[str, Any], role: str, side: str, old_name: str) -> list[Turn]:
    for key in (f"gen_ai.{side}.messages", f"llm.{side}_messages", f"gen_ai.{old_name}", f"gen_ai.{side}"):
        if turns := _turns(values.get(key) or indexed(values, key), role):
            return turns
    return []


def indexed(values: Mapping[str, Any], prefix: str) -> list[Any]:
    """A list that was flattened into keys such as `prefix.0.role`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key.startswith(f"{prefix}.") and key[len(prefix) + 1 :][:1].isdecimal():
            *path, last = key[len(prefix) + 1 :].split(".", 12)
            node = tree
            for name in path:
                node = node.setdefault(name, {})
            node[last] = value
    return _listed(tree) or []


def _listed(tree: Any) -> Any:
    if not isinstance(tree, dict) or not tree:
        return tree
    if all(key.isdecimal() for key in tree):
        return [_listed(tree[key]) for key in sorted(tree, key=int)]
    return {key: _listed(value) for key, value in tree.items()}


def _unwrapped(item: Any) -> Any:
    """OpenInference puts each message, call and part under its kind's name."""
    if not isinstance(item, Mapping):
        return item
    inner = next((item[key] for key in _WRAPPERS if isinstance(item.get(key), Mapping)), item)
    fields = {key: value for key, value in inner.items() if value != _HIDDEN}
    if "contents" in fields:
        fields["content"] = fields.get("content") or [_unwrapped(part) for part in fields["contents"]]
    if isinstance(fields.get("tool_calls"), list):
        fields["tool_calls"] = [_unwrapped(call) for call in fields["tool_calls"]]
    if "function_call_name" in fields:
        arguments = fields.get("function_call_arguments_json")
        fields["function_call"] = {"name": fields["function_call_name"], "arguments": arguments}
    parts = unpacked(fields.get("content"))
    if isinstance(parts, list) and parts and all(_is_part(part) for part in parts):
        fields["content"] = parts
    return fields


def _is_part(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return False
    kind = part.get("type") or (len(part) == 1 and next(iter(part)))
    return kind in _PARTS or (is_medium(kind) and part_text(part) is not None)


def _turns(given: Any, role: str) -> list[Turn]:
    """Messages in whatever shape a producer left them. Other data is the message's text."""
    value = unpacked(given)
    if isinstance(value, str) and re.match(r'\s*\[\s*\{\s*"(role|parts)"', value):
        raise RecordError("its messages are cut short; raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
    if isinstance(value, dict):
        asked = messages_in(value) if "output" not in value else None
        # LangChain asks a completion model with `prompts`.
        found = (
            asked or reply_messages(value) or (value.get("prompts") if value.keys() == {"prompts"} else None)
        )
        if isinstance(found, list):
            value = [{"content": item} if isinstance(item, str) else item for item in found]
    # LangChain sends a batch of prompts.
    if isinstance(value, list) and len(value) == 1 and is_conversation(value[0]):
        value = value[0]
    if not value:
        return []
    if isinstance(value, list) and all(isinstance(item, Mapping) and "tool.name" in item for item in value):
        return turns_of({"tool_calls": value}, role)
    items = [_unwrapped(item) for item in value] if isinstance(value, list) else []
    if items and all(_is_said(item) for item in items):
        return whole_replies(turn for item in items for turn in turns_of(item, role))
    return turns_of({"content": value if all(map(_is_part, items or [None])) else text_of(given)}, role)


def _is_said(item: Any) -> bool:
    if isinstance(item, list):
        return len(item) == 2 and is_role(item[0])
    if not isinstance(item, Mapping):
        return False
    if "role" in item:
        return has_known_role(item) or bool(item.keys() & {"content", "parts"})
    is_bare = item.keys() <= {"content", "name", "id"}
    return (
        is_bare or is_message(item) or bool(item.keys() & {"parts", "tool_calls", "kwargs", "finish_reason"})
    )


def _read_events(found: Activity) -> None:
    """The earlier GenAI conventions: an event for each message, and one for each choice."""
    for event in found.span.events:
        body = unpacked(event.fields.get("gen_ai.event.content"))
        fields = body if isinstance(body, dict) else event.fields
        if event.name == "gen_ai.choice" and not fields.get("index"):
            message = unpacked(fields.get("message") or {})
            said = message if isinstance(message, dict) else {"content": message}
            found.outputs += turns_of(
                _unwrapped({"tool_calls": fields.get("tool_calls")} | said), "assistant"
            )
        elif (
            event.name.startswith("gen_ai.")
            and event.name.endswith(".message")
            and fields.keys() & {"content", "tool_calls"}
        ):
            found.inputs += turns_of(_unwrapped(fields), event.name.split(".")[1])


def _is_wrapper(result: dict[str, Any]) -> bool:
    has_parts = isinstance(parts := result["content"], list) and parts and all(map(_is_part, parts))
    return bool(has_parts or result.keys() & {"tool_call_id", "isError"})


def _read_tool(found: Activity) -> None:
    span, values = found.span, found.values
    name = first_of(values, "gen_ai.tool.name", "tool.name") or span.name.removeprefix("execute_tool").strip()
    arguments = first_of(
        values,
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.args",
        f"{ADK}tool_call_args",
        "input.value",
        "content",
    )
    result = first_of(
        values, "gen_ai.tool.call.result", "gen_ai.output", f"{ADK}tool_response", "output.value", "message"
    )
    span.failed |= "error.type" in values
    if result is None and span.failed:
        result = first_of(values, "exception.message", "error.type") or "error"
    call_id = first_of(values, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
    # LangChain and MCP wrap the result in a message.
    wrapper = unpacked(result)
    wrapper = first_of(wrapper, "data", "kwargs") or wrapper if isinstance(wrapper, dict) else None
    if isinstance(wrapper, dict) and "content" in wrapper and _is_wrapper(wrapper):
        call_id, result = call_id or wrapper.get("tool_call_id"), wrapper["content"]
        span.failed |= wrapper.get("isError") is True or wrapper.get("status") == "error"
    # A decorator records a Python call.
    if isinstance(given := unpacked(arguments), dict) and given.keys() == {"args", "kwargs"}:
        arguments = given["kwargs"] or (given["args"] and {"args": given["args"]})
    found.call = tool_call(name, arguments, call_id)
    if result is not None:
        message = {
            "name": found.call.name,
            "content": result,
            "is_error": span.failed,
            "tool_call_id": call_id,
        }
        found.outputs = turns_of(_unwrapped(message), "tool")
