"""Checking the steps that a caller gives, and the base class of local and remote watches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Protocol

from forewarn.auditor.verdicts import Verdict
from forewarn.base.errors import InputError
from forewarn.base.files.storage import located
from forewarn.runs import Step, ToolCall
from forewarn.runs.briefing import Briefing, GivenTools
from forewarn.runs.masking import masked_briefing

GivenStep = Step | Mapping[str, Any]
ToolCalls = Sequence[ToolCall | Mapping[str, Any]]
Steps = Sequence[GivenStep]

_TEXT_FIELDS = {"content", "tool_calls", "thought"}


class AnyAuditor(Protocol):
    def judge(
        self,
        task: str,
        steps: Steps,
        *,
        source: str | None = None,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> Verdict: ...


def checked_run(task: str, steps: Steps) -> list[Step]:
    Briefing.checked(task)
    if not steps:
        raise InputError("there is no step to judge; give at least one")
    # Only the last Step is checked, so that a bad earlier one does not block every later verdict.
    *earlier, last = steps
    return [*map(as_step, earlier, count()), checked_step(last, len(earlier))]


def checked_step(step: GivenStep, number: int) -> Step:
    if not isinstance(step, Step):
        with located(f"step {number}"):
            step = Step.model_validate(step)
    # Text under a misspelt key would be judged as an empty step, and pass.
    if not step.model_fields_set & _TEXT_FIELDS and (unread := step.unread_fields):
        raise InputError(
            f"step {number} has no content, tool_calls or thought; is its text under {', '.join(unread[:5])}?"
        )
    return step


def as_step(given: GivenStep, number: int) -> Step:
    """A Step is taken as it is, since a framework's may be empty."""
    return given if isinstance(given, Step) else checked_step(given, number)


class BaseWatch(ABC):
    def __init__(self, task: str, system: str | None = None, tools: GivenTools | None = None) -> None:
        self._briefing = masked_briefing(Briefing.checked(task, system, tools))

    def step(
        self,
        agent: str,
        content: str | None = "",
        tool_calls: ToolCalls = (),
        thought: str = "",
        *,
        tool_call_id: str | None = None,
        error: bool = False,
    ) -> Verdict:
        """Judge the next step and keep it. A tool's result names its call, and says if that failed."""
        return self.add(_step_from_fields(agent, content, tool_calls, thought, tool_call_id, error))

    def check(
        self,
        agent: str,
        content: str | None = "",
        tool_calls: ToolCalls = (),
        thought: str = "",
        *,
        tool_call_id: str | None = None,
        error: bool = False,
    ) -> Verdict:
        """Judge a candidate for the next step without keeping it."""
        step = _step_from_fields(agent, content, tool_calls, thought, tool_call_id, error)
        return self._judge(step, keep=False)

    def add(self, step: Step) -> Verdict:
        """Like `step`, for a step that is already in the run format."""
        return self._judge(step, keep=True)

    @abstractmethod
    def _judge(self, step: Step, keep: bool) -> Verdict: ...


def _step_from_fields(
    agent: str, content: str | None, tool_calls: ToolCalls, thought: str, call_id: str | None, error: bool
) -> Step:
    fields = {"agent": agent, "content": content, "tool_calls": tool_calls, "thought": thought}
    optional = {"tool_call_id": call_id, "error": bool(error)}
    with located("the step"):
        return Step.model_validate(fields | {key: value for key, value in optional.items() if value})
