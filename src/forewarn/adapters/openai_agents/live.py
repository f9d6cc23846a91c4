"""Auditing the OpenAI Agents SDK, whose hooks run after a model replies and before any tool or handoff."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from agents import (
    AgentsException,
    ComputerTool,
    FunctionTool,
    Handoff,
    ItemHelpers,
    RunHooks,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    handoff,
    tool_output_guardrail,
)
from pydantic import BaseModel

from forewarn.adapters import GatedRecording, Monitor, Recording, TeamStopped
from forewarn.adapters.messages import ASSISTANT, spoken, task_and_history
from forewarn.adapters.monitor import check_monitor
from forewarn.adapters.openai_agents.drafts import ModelCall, gate_model, gated_models
from forewarn.base.errors import InputError
from forewarn.runs import Step
from forewarn.runs.importers import messages


async def tools_of(agent: Any, context: Any) -> list[dict[str, Any]]:
    """Includes those that are switched off for now, since they may be on by the next call."""
    served: list[Any] = []
    # The SDK has just asked the same servers, and a failure now must not end the run.
    with suppress(Exception):
        served = await agent.get_mcp_tools(context)
    handoffs = [item if isinstance(item, Handoff) else handoff(item) for item in agent.handoffs]
    return [*map(_schema, [*served, *agent.tools]), *map(_handoff_schema, handoffs)]


def _schema(tool: Any) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": getattr(tool, "description", None),
        "parameters": getattr(tool, "params_json_schema", None),
        "annotations": getattr(tool, "_mcp_annotations", None),
    }


def _handoff_schema(item: Handoff[Any, Any]) -> dict[str, Any]:
    return {
        "name": item.tool_name,
        "description": item.tool_description,
        "parameters": item.input_json_schema,
    }


class _Stopped(TeamStopped, AgentsException):
    """TeamStopped as one of the SDK's own exceptions, since the SDK would wrap any other."""


@tool_output_guardrail
async def _forewarn(data: Any) -> ToolGuardrailFunctionOutput:
    """By `on_tool_end` a result is already in the session. This does nothing outside an audited run."""
    if hooks := vars(data.context).pop("_forewarn", None):
        await hooks.review_result(data.context, data.context.tool_name, data.output)
    return ToolGuardrailFunctionOutput.allow()


class _Hooks(RunHooks[Any]):
    """Audits one run. The user's own hooks are called once a step has passed."""

    def __init__(self, monitor: Monitor, own: RunHooks[Any] | None, first: Any, given: Any) -> None:
        self.recording: Recording | None = None
        self.turn: ModelCall | None = None
        self._monitor, self._own = monitor, own or RunHooks()
        self._is_team = bool(getattr(first, "handoffs", None))
        self._listed: set[str] = set()
        """The agents whose tools are known."""
        self._unanswered: dict[str | None, str] = {}
        """The tool's name, for each call of this run that has no result yet."""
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
        recording, speaker = self._begin(input_items), self._speaker(agent)
        tools = [] if agent.name in self._listed else await tools_of(agent, context)
        self._listed.add(agent.name)
        recording.brief(system_prompt, tools, speaker)
        # No hook tells of the results that the SDK writes itself, such as a handoff's.
        await self._review(context, *self._unseen_results(input_items))
        if isinstance(recording, GatedRecording):
            self.turn = ModelCall(recording, system_prompt, input_items, partial(_drafted, speaker))
            gate_model(agent.model)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        self.turn = None
        await self._review(context, *spoken(_turns(response.output), self._speaker(agent)))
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
        item = {
            "type": "function_call_output",
            "name": name,
            "call_id": getattr(context, "tool_call_id", None),
            "output": ItemHelpers._convert_tool_output(result),
        }
        await self._review(context, *spoken(_turns([item]), ASSISTANT))

    def _speaker(self, agent: Any) -> str:
        """The SDK's saved items name nobody, so an agent that works alone is the assistant, as on import."""
        return agent.name if self._is_team and agent.name else ASSISTANT

    def _unseen_results(self, items: Iterable[Any]) -> list[Step]:
        # The last with each id, since an earlier turn may have used it too.
        results = {
            item["call_id"]: item | {"name": self._unanswered[item["call_id"]]}
            for item in items
            if isinstance(item, dict)
            and item.get("type") == "function_call_output"
            and item.get("call_id") in self._unanswered
        }
        return spoken(_turns(results.values()), ASSISTANT)

    def _begin(self, items: Iterable[Any]) -> Recording:
        if self.recording is None:
            task, history, system = task_and_history(_turns(items))
            self.recording = self._monitor.begin(task, history, "live/openai-agents")
            self.recording.brief(system)
        return self.recording

    async def _review(self, context: Any, *steps: Step) -> None:
        for step in steps:
            self._unanswered.pop(step.tool_call_id, None)
            self._unanswered |= {call.id: call.name for call in step.tool_calls}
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
            with _Hooks(monitor, hooks, starting_agent, input).running(options) as auditing:
                return auditing.end(None, await runner.run(starting_agent, input, hooks=auditing, **options))

        @classmethod
        def run_sync(cls, starting_agent: Any, input: Any, *, hooks: Any = None, **options: Any) -> Any:
            with _Hooks(monitor, hooks, starting_agent, input).running(options) as auditing:
                return auditing.end(None, runner.run_sync(starting_agent, input, hooks=auditing, **options))

        @classmethod
        def run_streamed(
            cls, starting_agent: Any, input: Any, *arguments: Any, hooks: Any = None, **options: Any
        ) -> Any:
            with _Hooks(monitor, hooks, starting_agent, input).running(options) as auditing:
                result = runner.run_streamed(starting_agent, input, *arguments, hooks=auditing, **options)
            result.run_loop_task.add_done_callback(
                lambda task: auditing.end(
                    asyncio.CancelledError() if task.cancelled() else task.exception(), result
                )
            )
            return result

    return Audited


def _drafted(author: str, output: Iterable[Any]) -> list[Step]:
    """Without hosted tools' results, which would keep the gate from asking for another draft."""
    return spoken((turn for turn in _turns(output) if turn.role != "tool"), author)


def _turns(items: Iterable[Any]) -> list[messages.Turn]:
    """Items of the Responses API, as objects or as dictionaries."""
    plain = (item.model_dump(exclude_none=True) if isinstance(item, BaseModel) else item for item in items)
    return messages.whole_replies(turn for item in plain for turn in messages.turns_of(item))
