"""Checkpoints and replay for LangGraph. The tape stands in for each node, and for each call in a ToolNode."""

import uuid
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command

from forewarn.adapters.langgraph_drafts import adraft
from forewarn.adapters.langgraph_state import (
    PREBUILT_NODES,
    Snapshot,
    fields_of,
    messages_in,
    opening,
    update_steps,
)
from forewarn.adapters.langgraph_values import declared_records, dumped, loaded
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.tape import Codec, ReplayStopped, Tape, tool_channel
from forewarn.errors import InputError
from forewarn.models.background import run_to_end
from forewarn.runs import Step
from forewarn.runs.records import unpacked


@dataclass(frozen=True)
class _Playing:
    tape: Tape
    records: dict[str, type]


# Not kept in the nodes, because several graphs may share a subgraph or a ToolNode.
_playing: ContextVar[_Playing | None] = ContextVar("forewarn_tape", default=None)
_outer: ContextVar[tuple[str, ...]] = ContextVar("forewarn_outer_nodes", default=())
_in_tool: ContextVar[bool] = ContextVar("forewarn_in_tool", default=False)


def _rewritten(before: Snapshot, update: Any, step: Step) -> Any:
    fields = dict(fields_of(update))
    for key, value in fields.items():
        for place, (given, message) in enumerate(messages_in(key, value)):
            if not before.has_message(given, message):
                changes: dict[str, Any] = {"content": step.content, "additional_kwargs": {}}
                if isinstance(message, AIMessage):
                    changes["tool_calls"] = [
                        {
                            "name": call.name,
                            "args": call.arguments,
                            "id": call.id or f"edit-{number}",
                            "type": "tool_call",
                        }
                        for number, call in enumerate(step.tool_calls)
                    ]
                new = message.model_copy(update=changes)
                return _with(
                    update,
                    fields
                    | {key: [*value[:place], new, *value[place + 1 :]] if isinstance(value, list) else new},
                )
    return _with(update, fields | _fields_in(step.content, fields))


def _fields_in(text: str, fields: dict[str, Any]) -> dict[str, Any]:
    """An update without messages is shown as a line for each field."""
    found, key = dict[str, str](), None
    for line in text.split("\n"):
        name, colon, rest = line.partition(": ")
        if colon and name in fields and name not in found:
            key, found[name] = name, rest
        elif key is None:
            raise ReplayStopped(
                f"this node's update must be written as lines of `field: value`, for {', '.join(fields)}"
            )
        else:
            found[key] += f"\n{line}"
    return {key: value if isinstance(fields[key], str) else _parsed(value) for key, value in found.items()}


def _parsed(text: str) -> Any:
    return wrapped[0] if isinstance(wrapped := unpacked(f"[{text}]"), list) and len(wrapped) == 1 else text


def _with(update: Any, fields: dict[str, Any]) -> Any:
    if isinstance(update, Command):
        return Command(graph=update.graph, update=fields, goto=update.goto)
    return fields.get("", fields)


class _TapedNode(Runnable[Any, Any]):
    def __init__(self, name: str, node: Runnable[Any, Any], holds_graph: bool) -> None:
        self.name, self._node, self._holds_graph = name, node, holds_graph

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if _playing.get() is None or _in_tool.get():
            return self._node.invoke(input, config, **options)
        return run_to_end(self.ainvoke(input, config, **options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if (playing := _playing.get()) is None or _in_tool.get():
            return await self._node.ainvoke(input, config, **options)
        path = (*_outer.get(), str(self.name))
        if self._holds_graph:
            token = _outer.set(path)
            try:
                return await self._node.ainvoke(input, config, **options)
            finally:
                _outer.reset(token)
        before, author = (
            Snapshot(input),
            path[-2] if len(path) > 1 and path[-1] in PREBUILT_NODES else path[-1],
        )
        known = [
            given
            for key, value in fields_of(input)
            for given, _ in messages_in(key, value)
            if isinstance(given, BaseMessage)
        ]
        codec = Codec[Any](
            lambda update: update_steps(before, update, author, (), whole=True),
            partial(_rewritten, before),
            lambda update: dumped(update, known),
            lambda stored: loaded(stored, known, playing.records),
        )
        # Nodes that run side by side under one name are told apart by their place among the sends.
        sent = [
            part for part in (config or {}).get("metadata", {}).get("langgraph_path", ()) if type(part) is int
        ]
        channel = "/".join(["node", *path, *map(str, sent)])
        return await playing.tape.aask(channel, codec, partial(adraft, self._node, input, config, options))


def _tape_tools(node: Any) -> None:
    run_one, arun_one = node._run_one, node._arun_one

    def taped(playing: _Playing, call: Any) -> tuple[str, Codec[Any]]:
        def load(stored: Any) -> Any:
            """The result answers this call, which has an id of its own."""
            result = loaded(stored, (), playing.records)
            for key, value in fields_of(result):
                for message, _ in messages_in(key, value):
                    if isinstance(message, ToolMessage) and message.tool_call_id != call["id"]:
                        message.tool_call_id, message.id = call["id"], None
            return result

        before = Snapshot(None)
        return tool_channel(call["name"], call["args"]), Codec[Any](
            lambda result: [
                step
                for step in update_steps(before, result, call["name"], (), whole=False)
                if step.tool_call_id == call["id"]
            ],
            partial(_rewritten, before),
            dumped,
            load,
        )

    def taped_run(call: Any, *arguments: Any) -> Any:
        if _playing.get() is None or _in_tool.get():
            return run_one(call, *arguments)
        return run_to_end(taped_arun(call, *arguments))

    async def taped_arun(call: Any, *arguments: Any) -> Any:
        if (playing := _playing.get()) is None or _in_tool.get():
            return await arun_one(call, *arguments)
        token = _in_tool.set(True)
        try:
            return await playing.tape.aask(*taped(playing, call), lambda _: arun_one(call, *arguments))
        finally:
            _in_tool.reset(token)

    vars(node).update(_run_one=taped_run, _arun_one=taped_arun)


def _put_on_tape(graph: Pregel) -> list[Any]:
    """Returns the state schemas of the graph and its subgraphs."""
    schemas = list(getattr(getattr(graph, "builder", None), "schemas", ()))
    for name, node in list(graph.nodes.items()):
        inner = [item for item in (node.bound, *node.subgraphs) if isinstance(item, Pregel)]
        schemas += [schema for item in inner for schema in _put_on_tape(item)]
        if isinstance(node.bound, ToolNode):
            if "_arun_one" not in vars(node.bound):
                _tape_tools(node.bound)
        elif name != START and not isinstance(node.bound, _TapedNode):
            graph.nodes[name] = node.copy({"bound": _TapedNode(name, node.bound, bool(inner))})
    return schemas


class LangGraphReplay(Replayable):
    """`make` returns a compiled graph. A task is its input, or the text of a user's message."""

    framework = "langgraph"

    def opening(self, task: Any) -> tuple[str, Any]:
        given = {"messages": [("user", task)]} if isinstance(task, str) else task
        return opening(None, given, ())[0], dumped(given)

    def play(self, start: Any, tape: Tape, seed: str) -> None:
        if not isinstance(graph := self.make(), CompiledStateGraph):
            raise InputError(
                f"the function must return a StateGraph's .compile(), not a {type(graph).__name__}"
            )
        if hasattr(graph, "forewarn_monitor"):
            raise InputError("give the graph without `audited`, which hides its nodes")
        playing = _Playing(tape, declared_records(_put_on_tape(graph)))

        async def run() -> None:
            _playing.set(playing)
            await graph.ainvoke(
                loaded(start, (), playing.records), {"configurable": {"thread_id": uuid.uuid4().hex}}
            )

        run_to_end(run())
