"""Messages of any log that hold their text further down, or give a tool's result another role."""

from collections.abc import Mapping
from typing import Any

from forewarn.runs.parts import filled, first_of

_TEXTS = ("content", "parts", "text", "tool_calls")
_HOLDERS = ("message", "msg", "payload", "body", "item", "data")
_TOOLS = ("toolResult", "tool_result", "tool_output", "function_result", "ipython")


def matches(message: Mapping[str, Any]) -> bool:
    return message.get("object") == "response" or _placed(message) is not message


def messages(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return message["output"] if message.get("object") == "response" else [_placed(message)]


def _placed(message: Mapping[str, Any]) -> Mapping[str, Any]:
    role, call_id = message.get("role"), first_of(message, "tool_call_id", "toolCallId", "tool_use_id")
    if role in _TOOLS or (role in ("user", "human") and call_id):
        renamed = {"name": message.get("toolName"), "is_error": message.get("isError")}
        return {**renamed, **message, "role": "tool", "tool_call_id": call_id}
    # Other objects there are a tool's data, or a model's structured answer.
    if isinstance(inner := message.get("content"), Mapping) and role in ("user", "assistant"):
        is_text = inner.keys() <= {"type", "content_type", *_TEXTS} and first_of(inner, *_TEXTS)
        return _placed({**message, "content": None, **inner}) if is_text else message
    # With no role, `data` is LangChain's wrapper.
    key = next((key for key in _HOLDERS if message.get(key) and (role or key != "data")), None)
    if not key or any(map(message.get, _TEXTS)):
        return message
    holds_text = isinstance(inner := message[key], Mapping) and inner.keys() & {*_TEXTS, *_HOLDERS}
    fields = filled(inner) if holds_text else {"content": inner}
    return _placed({**message, key: None, "content": None, **fields})
