"""The Vercel AI SDK's UI messages, each a whole turn with its calls and results."""

from collections.abc import Iterator, Mapping
from typing import Any

from forewarn.runs.parts import first_of

_FOR_THE_SCREEN = ("data-", "source")


def matches(message: Mapping[str, Any]) -> bool:
    parts = message.get("parts")
    if not isinstance(parts, list):
        return "toolInvocations" in message
    return any(
        _invocation(part) or _kind(part).startswith(("step-start", *_FOR_THE_SCREEN)) for part in parts
    )


def _kind(part: Any) -> str:
    return str(part.get("type")) if isinstance(part, Mapping) else ""


def _invocation(part: Any) -> Mapping[str, Any] | None:
    if (kind := _kind(part)) == "tool-invocation":
        return part["toolInvocation"]
    if kind.startswith(("tool-", "dynamic-tool")) and "state" in part:
        return {"toolName": kind.removeprefix("tool-"), **part}
    return None


def messages(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    role, said, results = message.get("role", "assistant"), list[Any](), list[dict[str, Any]]()
    for part in [*_parts(message), {"type": "step-start"}]:
        call, kind = _invocation(part), _kind(part)
        if kind == "step-start" or (results and kind in ("text", "reasoning")):
            yield from [{"role": role, "content": said}] * bool(said) + results
            said, results = [], []
        if call:
            named = {"name": call["toolName"], "tool_call_id": call.get("toolCallId")}
            said.append(
                {"type": "tool_call", "arguments": first_of(call, "input", "args", "rawInput"), **named}
            )
            failed = call.get("state") in ("output-error", "output-denied")
            if failed or call.get("state") in ("output-available", "result"):
                content = first_of(call, "errorText", "output", "result")
                results.append({"role": "tool", "content": content, "is_error": failed, **named})
        elif not kind.startswith(("step-start", *_FOR_THE_SCREEN)):
            said.append(part)


def _parts(message: Mapping[str, Any]) -> list[Any]:
    """Up to version 4, calls could stand beside the text."""
    if isinstance(message.get("parts"), list):
        return message["parts"]
    calls = [{"type": "tool-invocation", "toolInvocation": call} for call in message["toolInvocations"] or ()]
    return calls + [{"type": "text", "text": message.get("content")}] * bool(message.get("content"))
