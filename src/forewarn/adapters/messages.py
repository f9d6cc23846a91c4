"""Frameworks' messages as steps."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from forewarn.runs import Step, ToolCall

USER = "user"


def as_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        return item.model_dump() if isinstance(item, BaseModel) else str(item)

    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=plain)
    except (TypeError, ValueError):
        return str(value)


def text_of(content: Any) -> str:
    """A message's text. Other parts, such as images, are only named."""
    if not isinstance(content, list):
        return "" if content is None else as_json(content)
    texts = []
    for part in content:
        if not (isinstance(part, Mapping) and isinstance(kind := part.get("type"), str)):
            texts.append(as_json(part))
        elif any(medium in kind for medium in ("image", "audio", "video", "file")):
            texts.append(f"[{kind}]")
        # Tool calls are read from the message's own list of them.
        elif kind not in ("tool_use", "tool_call", "function_call"):
            keys = ("text", "refusal", "thinking", "reasoning", "summary")
            texts.append(
                text_of(part[key])
                if (key := next((key for key in keys if key in part), ""))
                else as_json(part)
            )
    return "\n".join(text for text in texts if text)


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> ToolCall:
    """A copy, because a framework may change its own arguments after they are recorded."""
    function = {"name": str(name or "tool"), "arguments": as_json(arguments or {})}
    return ToolCall.model_validate({"id": call_id and str(call_id), "function": function})


def tool_name(call_id: str | None, earlier: Sequence[Step]) -> str:
    calls = (call for step in reversed(earlier) for call in step.tool_calls)
    return next((call.name for call in calls if call.id == call_id), "tool")


def task_and_history(steps: Iterable[Step]) -> tuple[str, list[Step]]:
    """The user's opening messages are the task, and everything after them is history."""
    rest = list(steps)
    opening = next((index for index, step in enumerate(rest) if step.agent != USER), len(rest))
    opening = opening or min(1, len(rest))
    return "\n".join(step.as_text() for step in rest[:opening]), rest[opening:]
