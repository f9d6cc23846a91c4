"""AutoGen AgentChat's messages and events as steps."""

from typing import Any

from autogen_agentchat import messages
from autogen_agentchat.base import Response
from autogen_core.utils import extract_json_from_str

from forewarn.adapters.messages import result_step
from forewarn.runs import Step
from forewarn.runs.importers.messages import CODE_TOOL, speaker_of
from forewarn.runs.parts import as_json, tool_call


def message_in(event: Any) -> Any:
    return event.chat_message if isinstance(event, Response) else event


def steps_of(message: Any, thought: str = "") -> list[Step]:
    if isinstance(message, messages.ToolCallRequestEvent):
        calls = [tool_call(call.name, call.arguments, call.id) for call in message.content]
        return [Step(agent=message.source, thought=thought, tool_calls=calls)]
    if isinstance(message, messages.ToolCallExecutionEvent):
        return [
            result_step(result.name or "tool", result.content, result.call_id, result.is_error)
            for result in message.content
        ]
    if isinstance(message, messages.CodeExecutionEvent):
        return [result_step(CODE_TOOL, message.result.output, None, message.result.exit_code != 0)]
    if isinstance(message, messages.CodeGenerationEvent):
        return [Step(agent=message.source, thought=thought, content=message.content)]
    if isinstance(message, messages.BaseChatMessage):
        return [Step(agent=speaker_of(message.source or "agent"), thought=thought, content=_text(message))]
    return []


def _text(message: Any) -> str:
    """The same text that the importer reads from the message's dump."""
    if isinstance(message, messages.MultiModalMessage):
        return "\n".join(part if isinstance(part, str) else "[image]" for part in message.content if part)
    if isinstance(message, messages.StructuredMessage) and message.format_string is None:
        return as_json(message.content.model_dump(mode="json"))
    return message.to_model_text()


def reply_step(result: Any, author: str) -> Step:
    """A model client's result as a step."""
    if isinstance(result.content, str):
        return Step(agent=author, thought=result.thought, content=result.content)
    calls = [tool_call(call.name, call.arguments, call.id) for call in result.content]
    return Step(agent=author, thought=result.thought, tool_calls=calls)


def ledger_in(result: Any) -> dict[str, Any] | None:
    """Magentic-One's progress ledger, if the result is one."""
    try:
        (ledger,) = extract_json_from_str(result.content)
        return ledger if isinstance(ledger["instruction_or_question"]["answer"], str) else None
    except (LookupError, TypeError, ValueError):
        return None


def orchestrator_step(result: Any, author: str) -> Step:
    """Of a ledger, only the instruction is sent."""
    if ledger := ledger_in(result):
        return Step(agent=author, content=ledger["instruction_or_question"]["answer"])
    return reply_step(result, author)
