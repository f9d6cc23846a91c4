"""Frameworks' messages as steps."""

from collections.abc import Iterable, Sequence

from forewarn.runs import Step

USER = "user"


def tool_name(call_id: str | None, earlier: Sequence[Step]) -> str:
    calls = (call for step in reversed(earlier) for call in step.tool_calls)
    return next((call.name for call in calls if call.id == call_id), "tool")


def merged(parts: Sequence[Step], agent: str) -> Step:
    return Step(
        agent=agent,
        content="\n".join(part.content for part in parts if part.content),
        thought="\n".join(part.thought for part in parts if part.thought),
        tool_calls=[call for part in parts for call in part.tool_calls],
    )


def task_and_history(steps: Iterable[Step]) -> tuple[str, list[Step]]:
    """The user's opening messages are the task, and everything after them is history."""
    rest = list(steps)
    opening = next((index for index, step in enumerate(rest) if step.agent != USER), len(rest))
    opening = opening or min(1, len(rest))
    return "\n".join(step.as_text() for step in rest[:opening]), rest[opening:]
