"""AG2's messages as steps."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from forewarn.adapters.messages import tool_name
from forewarn.runs import Step
from forewarn.runs.parts import text_of, tool_call


def waiting_code(agent: Any, manager: Any) -> str:
    """The messages with code that an agent with an executor has heard since its last turn."""
    heard = takewhile(
        lambda message: message.get("name") != agent.name, reversed(agent.chat_messages[manager])
    )
    texts = [text for message in heard if "```" in (text := text_of(message.get("content")))]
    return "\n".join(reversed(texts)) if agent._code_execution_config else ""


def steps_of(message: Any, speaker: str | None, earlier: Sequence[Step]) -> list[Step]:
    fields = message if isinstance(message, dict) else {"content": message}
    if results := fields.get("tool_responses"):
        return [
            Step(
                agent=tool_name(result.get("tool_call_id"), earlier),
                content=text_of(result.get("content")),
                tool_call_id=result.get("tool_call_id"),
            )
            for result in results
        ]
    asked = [(call.get("function") or {}, call.get("id")) for call in fields.get("tool_calls") or ()]
    asked += [(fields["function_call"], None)] if fields.get("function_call") else []
    calls = [
        tool_call(function.get("name"), function.get("arguments"), call_id) for function, call_id in asked
    ]
    agent = fields.get("name") if fields.get("role") == "function" else speaker
    step = Step(agent=agent or "agent", content=text_of(fields.get("content")), tool_calls=calls)
    return [step] if step.as_text() else []
