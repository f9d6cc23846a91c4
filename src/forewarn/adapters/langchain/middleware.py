"""Auditing LangChain's agents. A reply is judged whole, before any of its calls runs."""

import uuid
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.tools import BaseTool
from langgraph.channels.untracked_value import UntrackedValue
from langgraph.types import Command

from forewarn.adapters import GatedRecording, Monitor, Recording, Rejected
from forewarn.adapters.langgraph.briefing import tool_schema
from forewarn.adapters.langgraph.state import turns_in
from forewarn.adapters.messages import ASSISTANT, spoken, task_and_history
from forewarn.adapters.monitor import check_monitor
from forewarn.base.background import in_thread
from forewarn.runs import Step
from forewarn.runs.parts import text_of

_KEY = "forewarn_run"


def _mark(message: BaseMessage) -> object:
    """A key by which to recognise a message. Its id will not do, since it gets one only in the state."""
    calls = tuple(call["id"] for call in getattr(message, "tool_calls", ()))
    return message.type, getattr(message, "tool_call_id", None), calls or str(message.content)


class _LiveRun:
    """The recording of one call of the agent, and the last message that it has seen."""

    def __init__(self, monitor: Monitor, messages: Sequence[BaseMessage]) -> None:
        task, history, system = task_and_history(turns_in(messages))
        self.recording: Recording = monitor.begin(task, history, "live/langchain")
        self.recording.brief(system)
        self._last = list(map(_mark, messages[-1:]))

    def news(self, messages: Sequence[BaseMessage]) -> list[Step]:
        """What has been added since the last reply: the tools' results, as a rule."""
        seen = [count for count, message in enumerate(messages, 1) if _mark(message) in self._last]
        # If none is known, another middleware has rewritten the history.
        seen = seen or [count for count, message in enumerate(messages, 1) if message.type == "ai"]
        return self.steps_of(messages[max(seen, default=0) :], heard=True)

    def steps_of(self, messages: Sequence[BaseMessage], heard: bool = False) -> list[Step]:
        self._last = [_mark(messages[-1])] if heard and messages else self._last
        return spoken(turns_in(messages), ASSISTANT, self.recording.delivered)

    def drafted(self, response: ModelResponse) -> list[Step]:
        """Structured output comes with a result that LangChain wrote itself, for which no tool has run."""
        return self.steps_of([message for message in response.result if message.type == "ai"])


class _Name(str):
    """A run's name in the graph's state, which is never saved. A subclass allows a weak reference."""


class _State(AgentState):
    forewarn_run: NotRequired[Annotated[str | None, UntrackedValue, PrivateStateAttr]]  # type: ignore[valid-type]


def _with_feedback(request: ModelRequest, feedback: str | None) -> ModelRequest:
    return request.override(messages=[*request.messages, HumanMessage(feedback)]) if feedback else request


class ForewarnMiddleware(AgentMiddleware):
    """Audits an agent. Put it first in `create_agent(middleware=[...])`, to see replies as the tools will."""

    state_schema = _State

    def __init__(self, monitor: Monitor) -> None:
        check_monitor(monitor)
        self._monitor, self._runs = monitor, dict[str, _LiveRun]()

    def _begin(self, messages: Sequence[BaseMessage]) -> _Name:
        name = _Name(key := uuid.uuid4().hex)
        self._runs[key] = _LiveRun(self._monitor, messages)
        # No hook runs after a tool's error or an interrupt, but the state is dropped.
        weakref.finalize(name, self._drop, key).atexit = False
        return name

    def _drop(self, key: str) -> None:
        if run := self._runs.pop(key, None):
            # In a thread, since the collector may have interrupted one that holds the monitor's lock.
            in_thread(run.recording.end, GeneratorExit())

    @contextmanager
    def _asking(self, request: ModelRequest) -> Iterator[tuple[str, _LiveRun]]:
        is_first = (name := request.state.get(_KEY)) not in self._runs
        run = self._runs[name := self._begin(request.state["messages"]) if is_first else name]
        system = text_of(request.system_message.content) if request.system_message else None
        run.recording.brief(
            system, [tool_schema(tool) if isinstance(tool, BaseTool) else tool for tool in request.tools]
        )
        try:
            yield name, run
        except Rejected as rejected:
            # No other agent can take the turn.
            run.recording.end(stop := cast(GatedRecording, run.recording).halt(rejected))
            raise stop from None
        except BaseException as error:
            # An outer middleware may try a failed call again, and so go on with this run.
            if run.recording.stopped or is_first:
                run.recording.end(error)
            raise

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ExtendedModelResponse:
        with self._asking(request) as (name, run):
            for step in run.news(request.state["messages"]):
                run.recording.review(step)
            response = run.recording.rectify(lambda note: handler(_with_feedback(request, note)), run.drafted)
            run.recording.review_together(run.steps_of(response.result, heard=True))
        return ExtendedModelResponse(response, Command(update={_KEY: name}))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ExtendedModelResponse:
        with self._asking(request) as (name, run):
            for step in run.news(request.state["messages"]):
                await run.recording.areview(step)
            response = await run.recording.arectify(
                lambda note: handler(_with_feedback(request, note)), run.drafted
            )
            await run.recording.areview_together(run.steps_of(response.result, heard=True))
        return ExtendedModelResponse(response, Command(update={_KEY: name}))

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        if run := self._runs.pop(state.get(_KEY), None):
            with run.recording:
                # A tool's result may be the agent's answer.
                for step in run.news(state["messages"]):
                    run.recording.review(step)
        return {_KEY: None}

    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        if run := self._runs.pop(state.get(_KEY), None):
            with run.recording:
                for step in run.news(state["messages"]):
                    await run.recording.areview(step)
        return {_KEY: None}
