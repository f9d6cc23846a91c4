"""Turning any framework's messages into steps, by the importers' rules, so live and imported runs agree."""

from collections.abc import Iterable, Sequence

from forewarn.runs import Step
from forewarn.runs.importers.conversations import conversation
from forewarn.runs.importers.messages import Turn

USER, ASSISTANT = "user", "assistant"


def tool_name(call_id: str | None, earlier: Sequence[Step]) -> str:
    calls = (call for step in reversed(earlier) for call in step.tool_calls)
    return next((call.name for call in calls if call.id == call_id), "tool")


def spoken(turns: Iterable[Turn], author: str, earlier: Sequence[Step] = ()) -> list[Step]:
    """A reply that has no name is `author`'s, and a result that has none is the called tool's."""
    steps: list[Step] = []
    for turn in turns:
        if turn.role == turn.step.agent == "tool":
            turn.step.agent = tool_name(turn.step.tool_call_id, [*earlier, *steps])
        elif turn.role == turn.step.agent == ASSISTANT:
            turn.step.agent = author
        steps.append(turn.step)
    return steps


def result_step(tool: str, content: str, call_id: str | None, failed: bool | None) -> Step:
    step = Step(agent=tool, content=content, tool_call_id=call_id)
    return step.model_copy(update={"error": True}) if failed else step


def task_and_history(turns: Iterable[Turn]) -> tuple[str, list[Step], str]:
    """The task, the steps after it, and the system prompt if the messages open with one."""
    fields = conversation(turns)
    return fields["task"], fields["steps"], fields["meta"].get("system", "")
