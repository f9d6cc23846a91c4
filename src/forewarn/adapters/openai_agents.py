"""The OpenAI Agents SDK. Its hooks run after a model replies and before its tool calls or handoffs do."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from agents import (
    AgentsException,
    ComputerTool,
    FunctionTool,
    ItemHelpers,
    RunHooks,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    tool_output_guardrail,
)
from pydantic import BaseModel

from forewarn.adapters import GatedRecording, Monitor, Recording, TeamStopped
from forewarn.adapters.messages import USER, merged, task_and_history, tool_name
from forewarn.adapters.monitor import check_monitor
from forewarn.adapters.openai_agents_drafts import Turn, gate_model, gated_models
from forewarn.errors import InputError
from forewarn.runs import Step
from forewarn.runs.parts import as_json, text_of, tool_call

__all__ = ["Monitor", "TeamStopped", "audited"]


class _Stopped(TeamStopped, AgentsException):
    """The SDK passes on its own exceptions, and wraps any other."""


@tool_output_guardrail
async def _forewarn(data: Any) -> ToolGuardrailFunctionOutput:
    """By `on_tool_end` a result is already in the session. This does nothing outside an audited run."""
    if hooks := vars(data.context).pop("_forewarn", None):
        await hooks.review_result(data.context, data.context.tool_name, data.output)
    return ToolGuardrailFunctionOutput.allow()


class _Hooks(RunHooks[Any]):
    """For one run. The user's own hooks are called once a step has passed."""

    def __init__(self, monitor: Monitor, own: RunHooks[Any] | None, given: Any) -> None:
        self.recording: Recording | None = None
        self.turn: Turn | None = None
        self._monitor, self._own = monitor, own or RunHooks()
        if isinstance(given, RunState):
            made = [
                item.to_input_item() for item in given._generated_items if item.type != "tool_approval_item"
            ]
            self._begin([*ItemHelpers.input_to_new_input_list(given._original_input), *made])
        for name in vars(RunHooks.__origin__):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: Any) -> None:
        # Only here does the input include a session's earlier turns.
        if isinstance(recording := self._begin(input_items), GatedRecording):
            self.turn = Turn(recording, system_prompt, input_items, partial(_reply_steps, agent.name))
            gate_model(agent.model)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        self.turn = None
        await self._review(context, *_reply_steps(agent.name, response.output))
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        context._forewarn = self
        if isinstance(tool, FunctionTool) and _forewarn not in (tool.tool_output_guardrails or ()):
            tool.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), _forewarn]
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        if not isinstance(tool, FunctionTool) or vars(context).pop("_forewarn", None):
            await self.review_result(
                context, tool.name, "[image]" if isinstance(tool, ComputerTool) else result
            )
        await self._own.on_tool_end(context, agent, tool, result)

    async def review_result(self, context: Any, name: str, result: Any) -> None:
        items = result if isinstance(result, list) else [result]
        parts = [item.model_dump() if isinstance(item, BaseModel) else item for item in items]
        typed = all(
            isinstance(part, dict) and part.get("type") in ("text", "image", "file") for part in parts
        )
        content = text_of(parts) if parts and typed else as_json(result)
        step = Step(agent=name, content=content, tool_call_id=getattr(context, "tool_call_id", None))
        await self._review(context, step)

    def _begin(self, items: Iterable[Any]) -> Recording:
        if self.recording is None:
            task, history = task_and_history(_steps(items, "assistant"))
            self.recording = self._monitor.begin(task, history, "live/openai-agents")
        return self.recording

    async def _review(self, context: Any, *steps: Step) -> None:
        try:
            await self._begin(context.turn_input).areview_together(steps)
        except TeamStopped as stop:
            raise _Stopped(stop.verdict, stop.run) from None

    @contextmanager
    def running(self, options: dict[str, Any]) -> Iterator["_Hooks"]:
        """Under a gate, `options` is changed so that the run's models go through it."""
        try:
            with gated_models(lambda: self.turn, options) if self._monitor.gate else nullcontext():
                yield self
        except BaseException as error:
            self.end(error)
            raise

    def end(self, error: BaseException | None, result: Any = None) -> Any:
        if self.recording:
            self.recording.paused = bool(result and result.interruptions)
            self.recording.end(error)
        return result


def audited(runner: type[Runner], monitor: Monitor) -> type[Runner]:
    """A Runner whose `run`, `run_sync` and `run_streamed` are audited. The one given stays as it was."""
    check_monitor(monitor)
    if not (isinstance(runner, type) and issubclass(runner, Runner)):
        raise InputError(f"expected the SDK's Runner class, not a {type(runner).__name__}")
    if hasattr(runner, "forewarn_monitor"):
        raise InputError("this runner is already audited")

    class Audited(runner):
        forewarn_monitor = monitor

        @classmethod
        async def run(cls, starting_agent: Any, input: Any, *, hooks: Any = None, **options: Any) -> Any:
            with _Hooks(monitor, hooks, input).running(options) as auditing:
                return auditing.end(None, await runner.run(starting_agent, input, hooks=auditing, **options))

        @classmethod
        def run_sync(cls, starting_agent: Any, input: Any, *, hooks: Any = None, **options: Any) -> Any:
            with _Hooks(monitor, hooks, input).running(options) as auditing:
                return auditing.end(None, runner.run_sync(starting_agent, input, hooks=auditing, **options))

        @classmethod
        def run_streamed(
            cls, starting_agent: Any, input: Any, *arguments: Any, hooks: Any = None, **options: Any
        ) -> Any:
            with _Hooks(monitor, hooks, input).running(options) as auditing:
                result = runner.run_streamed(starting_agent, input, *arguments, hooks=auditing, **options)
            result.run_loop_task.add_done_callback(
                lambda task: auditing.end(
                    asyncio.CancelledError() if task.cancelled() else task.exception(), result
                )
            )
            return result

    return Audited


def _reply_steps(author: str, output: Iterable[Any]) -> list[Step]:
    """A reply is one step, unless it is empty."""
    step = merged(_steps(output, author), author or "agent")
    return [step] if step.as_text() else []


def _steps(items: Iterable[Any], author: str) -> list[Step]:
    """Items of the Responses API, as objects or as dictionaries."""
    steps: list[Step] = []
    for given in items:
        item: Mapping[str, Any] = (
            given.model_dump(exclude_none=True) if isinstance(given, BaseModel) else given
        )
        kind, call_id, agent = item.get("type") or "message", item.get("call_id"), author or "agent"
        if kind == "message" and item.get("role") not in ("system", "developer"):
            steps.append(
                Step(
                    agent=USER if item.get("role") == "user" else agent, content=text_of(item.get("content"))
                )
            )
        elif kind == "reasoning":
            steps.append(Step(agent=agent, thought=text_of(item.get("summary") or item.get("content"))))
        elif kind.endswith("_call_output"):
            content = text_of(item.get("output"))
            steps.append(Step(agent=tool_name(call_id, steps), content=content, tool_call_id=call_id))
        elif kind.endswith("_call"):
            keys = ("arguments", "input", "action", "actions", "operation", "code", "queries")
            arguments = next((item[key] for key in keys if key in item), None)
            call = tool_call(item.get("name") or kind.removesuffix("_call"), arguments, call_id)
            steps.append(Step(agent=agent, tool_calls=[call]))
    return [step for step in steps if step.as_text() or step.tool_call_id]
