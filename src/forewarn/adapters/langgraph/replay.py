"""Checkpoints and replay for LangGraph. The tape stands in for each node, and for each call in a ToolNode."""

import uuid
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command

from forewarn.adapters.gating import setting
from forewarn.adapters.langgraph.briefing import listening, tools_of
from forewarn.adapters.langgraph.drafts import adraft
from forewarn.adapters.langgraph.state import (
    StateText,
    fields_of,
    messages_in,
    opening,
    speaker_at,
    update_steps,
)
from forewarn.adapters.langgraph.values import declared_records, dumped, loaded
from forewarn.base.background import run_to_end
from forewarn.base.errors import InputError
from forewarn.base.files.records import unpacked
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.tape import Codec, ReplayStopped, Tape, tool_channel
from forewarn.runs import Step


@dataclass(frozen=True)
class _Playing:
    tape: Tape
    records: dict[str, type]


# Not kept in the nodes, because several graphs may share a subgraph or a ToolNode.
_playing: ContextVar[_Playing | None] = ContextVar("forewarn_tape", default=None)
_outer: ContextVar[tuple[str, ...]] = ContextVar("forewarn_outer_nodes", default=())
_inside: ContextVar[Literal["node", "tool"] | None] = ContextVar("forewarn_inside", default=None)
"""Set while a node or tool runs whose whole result is one entry of the tape."""


def _history(state: Any) -> list[BaseMessage]:
    found = (given for key, value in fields_of(state) for given, _ in messages_in(key, value))
    return [given for given in found if isinstance(given, BaseMessage)]


def _rewritten(before: StateText, update: Any, step: Step) -> Any:
    fields = dict(fields_of(update))
    for key, value in fields.items():
        for place, (given, message) in enumerate(messages_in(key, value)):
            if not before.has_message(given, message):
                changes: dict[str, Any] = {"content": step.content, "additional_kwargs": {}}
                if isinstance(message, AIMessage):
                    changes["tool_calls"] = [
                        tool_call(name=call.name, args=call.arguments, id=call.id or f"edit-{number}")
                        for number, call in enumerate(step.tool_calls)
                    ]
                new = message.model_copy(update=changes)
                edited = [*value[:place], new, *value[place + 1 :]] if isinstance(value, list) else new
                return _with(update, fields | {key: edited})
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
        if _playing.get() is None or _inside.get():
            return self._node.invoke(input, config, **options)
        return run_to_end(self.ainvoke(input, config, **options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if (playing := _playing.get()) is None or _inside.get():
            return await self._node.ainvoke(input, config, **options)
        # Nodes that run side by side under one name are told apart by their place among the sends.
        places = (config or {}).get("metadata", {}).get("langgraph_path", ())
        path = (*_outer.get(), f"{self.name}:{[part for part in places if type(part) is int]}")
        author = speaker_at([part.rpartition(":")[0] for part in path])
        if self._holds_graph:
            with setting(_outer, path), listening(self._node, playing.tape, author):
                return await self._node.ainvoke(input, config, **options)
        before, known = StateText(input), _history(input)
        codec = Codec[Any](
            lambda update: update_steps(before, update, author, (), whole=True),
            partial(_rewritten, before),
            lambda update: dumped(update, known),
            lambda stored: loaded(stored, known, playing.records),
        )
        with setting(_inside, "node"), listening(self._node, playing.tape, author):
            return await playing.tape.aask(
                "/".join(["node", *path]), codec, partial(adraft, self._node, input, config, options)
            )


def _tool_codec(playing: _Playing, call: Any, state: Any) -> Codec[Any]:
    """A tool that hands off may return the whole history. One inside a node shows in that node's steps."""
    before, known, is_shown = StateText(state), _history(state), not _inside.get()

    def load(stored: Any) -> Any:
        result = loaded(stored, known, playing.records)
        for message in _history(result):
            # The result answers this call, which has an id of its own.
            is_new = not any(message is other for other in known)
            if is_new and isinstance(message, ToolMessage) and message.tool_call_id != call["id"]:
                message.tool_call_id, message.id = call["id"], None
        return result

    def steps(result: Any) -> list[Step]:
        added = update_steps(before, result, call["name"], (), whole=False)
        return [step for step in added if is_shown and step.tool_call_id == call["id"]]

    return Codec(steps, partial(_rewritten, before), lambda result: dumped(result, known), load)


@cache
def _tape_tools() -> None:
    """The public `wrap_tool_call` is set when a ToolNode is built, and a compiled graph's nodes may hide
    theirs. So this patches the class, whose version is pinned. It does nothing outside a taped run."""
    run_one, arun_one = ToolNode._run_one, ToolNode._arun_one

    def taped_run(node: Any, call: Any, kind: Any, runtime: Any) -> Any:
        if (playing := _playing.get()) is None or _inside.get() == "tool":
            return run_one(node, call, kind, runtime)
        codec = _tool_codec(playing, call, runtime.state)
        with setting(_inside, "tool"), listening(node, playing.tape, call["name"]):
            return playing.tape.ask(
                tool_channel(call["name"], call["args"]), codec, lambda _: run_one(node, call, kind, runtime)
            )

    async def taped_arun(node: Any, call: Any, kind: Any, runtime: Any) -> Any:
        if (playing := _playing.get()) is None or _inside.get() == "tool":
            return await arun_one(node, call, kind, runtime)
        codec = _tool_codec(playing, call, runtime.state)
        with setting(_inside, "tool"), listening(node, playing.tape, call["name"]):
            return await playing.tape.aask(
                tool_channel(call["name"], call["args"]), codec, lambda _: arun_one(node, call, kind, runtime)
            )

    ToolNode._run_one, ToolNode._arun_one = taped_run, taped_arun


def _put_on_tape(graph: Pregel, tape: Tape) -> list[Any]:
    """Returns the state schemas of the graph and its subgraphs."""
    schemas = list(getattr(getattr(graph, "builder", None), "schemas", ()))
    for name, node in list(graph.nodes.items()):
        inner = [item for item in (node.bound, *node.subgraphs) if isinstance(item, Pregel)]
        schemas += [schema for item in inner for schema in _put_on_tape(item, tape)]
        tape.brief(tools=tools_of(node.bound))
        if name != START and not isinstance(node.bound, _TapedNode | ToolNode):
            graph.nodes[name] = node.copy({"bound": _TapedNode(name, node.bound, bool(inner))})
    return schemas


def _as_input(task: Any) -> Any:
    return {"messages": [("user", task)]} if isinstance(task, str) else task


class LangGraphReplay(Replayable):
    """Records and replays the compiled graph that `make` returns. A task is its input, or a user's text."""

    framework = "langgraph"

    def opening(self, task: Any) -> tuple[str, Any]:
        return opening(None, _as_input(task), ())[0], dumped(_as_input(task))

    def play_live(self, team: Any, task: Any) -> None:
        run_to_end(team.ainvoke(_as_input(task), {"configurable": {"thread_id": uuid.uuid4().hex}}))

    def play(self, start: Any, tape: Tape, seed: str) -> None:
        if not isinstance(graph := self.make(), CompiledStateGraph):
            raise InputError(
                f"the function must return a StateGraph's .compile(), not a {type(graph).__name__}"
            )
        if hasattr(graph, "forewarn_monitor"):
            raise InputError("give the graph without `audited`, which hides its nodes")
        _tape_tools()
        playing = _Playing(tape, declared_records(_put_on_tape(graph, tape)))
        given = loaded(start, (), playing.records)
        tape.brief(opening(None, given, ())[2])
        with setting(_playing, playing):
            self.play_live(graph, given)
