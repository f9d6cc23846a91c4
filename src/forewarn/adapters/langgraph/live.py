"""Auditing LangGraph. A node's update is judged after the node returns and before it enters the state."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, aclosing, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from forewarn.adapters import GatedRecording, Monitor, Recording, Rejected
from forewarn.adapters.gating import setting
from forewarn.adapters.langgraph.briefing import listening, tools_of
from forewarn.adapters.langgraph.drafts import adraft, draft, notice_for
from forewarn.adapters.langgraph.state import StateText, opening, speaker_at, update_steps
from forewarn.adapters.monitor import check_monitor
from forewarn.base.errors import InputError
from forewarn.runs import Step

Graph = TypeVar("Graph", bound=Pregel)

# LangGraph keeps a key with this prefix out of metadata and checkpoints.
_KEY = "__forewarn"
_PEOPLE = ("user", "human")


@dataclass
class _Scope:
    """The auditing state of a run, or of a node that is running in it."""

    recording: Recording
    keys: Sequence[str]
    path: tuple[str, ...] = ()
    """The node's name, after those of the nodes around it."""
    outer: "_Scope | None" = None
    inner_texts: Counter[str] = field(default_factory=Counter)
    """What graphs inside this node have had judged, which the node may return again."""

    def unseen_steps(self, state: StateText, update: Any, by_role: bool = True) -> list[Step]:
        repeats, steps = self.inner_texts.copy(), []
        for step in update_steps(state, update, speaker_at(self.path), self.keys, not repeats, by_role):
            repeats[step.as_text()] -= 1
            steps += [step] if repeats[step.as_text()] < 0 else []
        return steps

    def new_steps(self, state: StateText, update: Any) -> Iterator[Step]:
        """The steps to review, which the nodes around this one then count as seen."""
        for step in self.unseen_steps(state, update):
            outer = self.outer
            while outer and outer.path:
                outer.inner_texts[step.as_text()] += 1
                outer = outer.outer
            yield step

    def drafted_steps(self, state: StateText, update: Any) -> list[Step]:
        return [step for step in self.unseen_steps(state, update, by_role=False) if step.agent not in _PEOPLE]

    def repeatable(self) -> bool:
        """A node whose inner graph has spoken cannot run again, or that would be said and done twice."""
        return not self.inner_texts


_running: ContextVar[_Scope | None] = ContextVar("forewarn_node", default=None)


class _AuditedNode(Runnable[Any, Any]):
    """Has a node's updates judged. It does nothing outside an audited run, so a subgraph can be shared."""

    def __init__(self, name: str, node: Runnable[Any, Any]) -> None:
        self.name, self._node = name, node
        self.tools = tools_of(node)

    @contextmanager
    def _scope(self, config: RunnableConfig | None) -> Iterator[_Scope | None]:
        outer = _running.get() or (config or {}).get("configurable", {}).get(_KEY)
        if outer is None:
            yield None
            return
        scope = _Scope(outer.recording, outer.keys, (*outer.path, str(self.name)), outer)
        try:
            with setting(_running, scope), listening(self._node, scope.recording, speaker_at(scope.path)):
                yield scope
        except GraphInterrupt:
            # Without a checkpointer, nothing else shows that the run is unfinished.
            outer.recording.paused = True
            raise

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        with self._scope(config) as scope:
            if scope is None:
                return self._node.invoke(input, config, **options)
            state = StateText(input)
            if not isinstance(scope.recording, GatedRecording):
                update = self._node.invoke(input, config, **options)
            else:
                write = partial(draft, self._node, input, config, options)
                steps_of = partial(scope.drafted_steps, state)
                try:
                    update = scope.recording.rectify(write, steps_of, scope.repeatable)
                except Rejected as rejected:
                    update = notice_for(rejected, state, scope.recording)
        scope.recording.review_together(scope.new_steps(state, update))
        return update

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        with self._scope(config) as scope:
            if scope is None:
                return await self._node.ainvoke(input, config, **options)
            state = StateText(input)
            if not isinstance(scope.recording, GatedRecording):
                update = await self._node.ainvoke(input, config, **options)
            else:
                write = partial(adraft, self._node, input, config, options)
                steps_of = partial(scope.drafted_steps, state)
                try:
                    update = await scope.recording.arectify(write, steps_of, scope.repeatable)
                except Rejected as rejected:
                    update = notice_for(rejected, state, scope.recording)
        await scope.recording.areview_together(scope.new_steps(state, update))
        return update


def _wrap_nodes(graph: Pregel) -> list[dict[str, Any]]:
    """Returns the tools of the graph and its subgraphs."""
    tools = []
    for name, node in list(graph.nodes.items()):
        if name == START:
            continue
        if not isinstance(wrapped := node.bound, _AuditedNode):
            wrapped = _AuditedNode(name, node.bound)
            graph.nodes[name] = node.copy({"bound": wrapped})
            for inner in (node.bound, *node.subgraphs):
                if isinstance(inner, Pregel):
                    wrapped.tools += _wrap_nodes(inner)
        tools += wrapped.tools
    return tools


def audited(graph: Graph, monitor: Monitor, *, keys: Sequence[str] = ()) -> Graph:
    """Audit the runs of this compiled graph, which is changed in place and returned.

    `keys` names the state's fields to read besides its messages. Without it, an update with no message
    is read whole.
    """
    check_monitor(monitor)
    if not isinstance(graph, CompiledStateGraph):
        raise InputError(f"expected a StateGraph's .compile(), not a {type(graph).__name__}")
    if hasattr(graph, "forewarn_monitor"):
        raise InputError("this graph is already audited")
    keys = [keys] if isinstance(keys, str) else list(keys)
    if unknown := [key for key in keys if key not in graph.channels]:
        raise InputError(f"the graph's state has no field {unknown[0]!r}; check `keys`")
    tools = _wrap_nodes(graph)

    def begin(saved: Any, given: Any, config: RunnableConfig | None) -> tuple[Recording, Any]:
        task, history, system = opening(saved, given, keys)
        recording = monitor.begin(task, history, "live/langgraph")
        recording.brief(system, tools)
        configurable = {**ensure_config(config)["configurable"], _KEY: _Scope(recording, keys)}
        return recording, {**(config or {}), "configurable": configurable}

    # A subclass, because `with_config` and its kin rebuild a graph from its class.
    class Audited(type(graph)):  # type: ignore[misc]
        forewarn_monitor = monitor

        def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
            if _running.get():
                yield from super().stream(input, config, **options)
                return
            thread = _thread(self, config)
            saved = self.get_state(thread).values if thread else None
            recording, config = begin(saved, input, config)
            with recording, closing(super().stream(input, config, **options)) as chunks:
                yield from chunks
                recording.paused |= bool(thread and self.get_state(_latest(thread)).next)

        async def astream(
            self, input: Any, config: RunnableConfig | None = None, **options: Any
        ) -> AsyncIterator[Any]:
            thread = None
            with ExitStack() as stack:
                if not _running.get():
                    thread = _thread(self, config)
                    saved = (await self.aget_state(thread)).values if thread else None
                    recording, config = begin(saved, input, config)
                    stack.enter_context(recording)
                async with aclosing(super().astream(input, config, **options)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                if thread:
                    recording.paused |= bool((await self.aget_state(_latest(thread))).next)

    Audited.__name__ = type(graph).__name__
    graph.__class__ = Audited
    return graph


def _thread(graph: Pregel, config: RunnableConfig | None) -> RunnableConfig | None:
    """Where the graph has saved this conversation, if it saves any."""
    named = {**(graph.config or {}).get("configurable", {}), **(config or {}).get("configurable", {})}
    saves = "thread_id" in named and isinstance(graph.checkpointer, BaseCheckpointSaver)
    return {"configurable": named} if saves else None


def _latest(thread: RunnableConfig) -> RunnableConfig:
    named = {key: value for key, value in thread["configurable"].items() if key != "checkpoint_id"}
    return {"configurable": named}
