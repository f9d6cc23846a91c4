"""AutoGen AgentChat's messages and events as steps."""

from typing import Any

from autogen_agentchat import messages

from forewarn.runs import Step
from forewarn.runs.parts import tool_call


def steps_of(message: Any, thought: str = "") -> list[Step]:
    if isinstance(message, messages.ToolCallRequestEvent):
        calls = [tool_call(call.name, call.arguments, call.id) for call in message.content]
        return [Step(agent=message.source, thought=thought, tool_calls=calls)]
    if isinstance(message, messages.ToolCallExecutionEvent):
        return [
            Step(agent=result.name or "tool", content=result.content, tool_call_id=result.call_id)
            for result in message.content
        ]
    if isinstance(message, messages.CodeExecutionEvent):
        return [Step(agent="code_executor", content=message.result.output)]
    if isinstance(message, messages.CodeGenerationEvent):
        return [Step(agent=message.source, thought=thought, content=message.content)]
    if isinstance(message, messages.BaseChatMessage):
        return [Step(agent=message.source or "agent", thought=thought, content=message.to_model_text())]
    return []
