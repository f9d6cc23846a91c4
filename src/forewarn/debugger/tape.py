"""Everything that a team's agents and tools said, in order. Playing a part of it back restores the team.

A fresh team starts on the task, and each of its requests is answered from the tape until the edit is reached.
So its state is rebuilt by its own framework, and no model or tool from before the edit is called.
"""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from forewarn.debugger.results import Edit
from forewarn.runs import Step
from forewarn.runs.briefing import GivenTools
from forewarn.runs.instructions import Instructions
from forewarn.runs.schema import Versioned

Value = TypeVar("Value")

_TOOL = "tool "
DIVERGED = "the team left the recorded path before the edit, so it has changed, or chooses at random"


class ReplayStopped(RuntimeError):
    """The replay cannot go on. It is neither a success nor evidence of failure."""


class Entry(Versioned):
    channel: str
    """Who was asked: an agent, a selector, or a tool with its arguments."""
    value: Any = None
    steps: list[Step] = Field(default_factory=list)

    @property
    def call(self) -> list[Any] | None:
        """For a tool, its name and arguments."""
        return json.loads(self.channel.removeprefix(_TOOL)) if self.channel.startswith(_TOOL) else None

    @property
    def author(self) -> str:
        return _TOOL + call[0] if (call := self.call) else self.channel


def _no_rewrite(value: Any, step: Step) -> Any:
    raise ReplayStopped("this kind of step cannot be replaced, only redone")


@dataclass(frozen=True)
class Codec(Generic[Value]):
    """Tells a tape how to handle one kind of reply or tool result.

    `steps` gives its steps in the run, `rewrite` applies an edited step to it, and `dump` and `load` convert
    it to and from JSON values.
    """

    steps: Callable[[Value], Sequence[Step]] = lambda value: ()
    rewrite: Callable[[Value, Step], Value] = _no_rewrite
    dump: Callable[[Value], Any] = lambda value: value
    load: Callable[[Any], Value] = lambda value: value


@dataclass(frozen=True)
class _Answer:
    """A value from the tape, or with `is_live`, the decision to ask the real agent or tool."""

    part: Literal["before", "edited", "after"]
    value: Any = None
    is_live: bool = False
    instruction: str | None = None


class Tape:
    """Records a team's replies and tool results. With an `edit`, it plays back `recorded` up to there."""

    def __init__(
        self,
        recorded: Sequence[Entry] = (),
        edit: Edit | None = None,
        safe_tools: Collection[str] = (),
        spend: Callable[[], None] = lambda: None,
        keep: Callable[[Entry], None] = lambda entry: None,
    ) -> None:
        self.entries: list[Entry] = []
        self.stopped: Exception | None = None
        self.branch: list[Step] = []
        """The edited step, and then those that were not restored."""
        self.told = Instructions()
        self._edit, self._safe, self._spend, self._keep = edit, safe_tools, spend, keep
        self._waiting: dict[str, deque[Entry]] = defaultdict(deque)
        self._later: dict[str, deque[Entry]] = defaultdict(deque)
        self._latest: dict[str, Entry] = {}
        self._target: Entry | None = None
        self._offset, self._reached, self._lock = 0, False, threading.Lock()
        position = 0
        for entry in recorded if edit else ():
            if self._target is not None:
                self._later[entry.channel].append(entry)
                continue
            self._latest[entry.channel] = entry
            # A tool without a step ran inside a turn. That turn is restored whole, so nobody will ask.
            if entry.steps or not entry.call:
                self._waiting[entry.channel].append(entry)
            if edit and position <= edit.step < position + len(entry.steps):
                self._target, self._offset = entry, edit.step - position
            position += len(entry.steps)

    @property
    def steps(self) -> list[Step]:
        return [step for entry in self.entries for step in entry.steps]

    @property
    def restored(self) -> bool:
        """Whether the team asked for all that came before the edit, and for the edited step."""
        return not any(self._waiting.values())

    def brief(
        self, system: str | None = None, tools: GivenTools | None = None, agent: str | None = None
    ) -> None:
        """Note what `agent`, or else the whole team, was told."""
        with self._lock:
            self.told.add_system(system or "", agent)
            self.told.add_tools(tools)

    def ask(self, channel: str, codec: Codec[Value], live: Callable[[str | None], Value]) -> Value:
        """The next value from `channel`, which is an agent's name or a `tool_channel`.

        Where the tape does not answer, `live` asks the real agent or tool. It takes an instruction, or None.
        """
        answer = self._answer(channel, codec)
        value = live(answer.instruction) if answer.is_live else answer.value
        return self._note(channel, codec, answer, value)

    async def aask(
        self, channel: str, codec: Codec[Value], live: Callable[[str | None], Awaitable[Value]]
    ) -> Value:
        answer = self._answer(channel, codec)
        value = await live(answer.instruction) if answer.is_live else answer.value
        return self._note(channel, codec, answer, value)

    def _answer(self, channel: str, codec: Codec[Value]) -> _Answer:
        with self._lock:
            # Frameworks turn a tool's exception into its result, and would go on.
            if self.stopped:
                raise self.stopped
            try:
                return self._choose(channel, codec)
            except ReplayStopped as stop:
                self.stopped = stop
                raise

    def _choose(self, channel: str, codec: Codec[Value]) -> _Answer:
        if (edit := self._edit) is None:
            return _Answer("after", is_live=True)
        if not self._waiting[channel]:
            # Only a parallel branch, whose reply came later in the recording, may start before the edit.
            if not self._reached and not self._later[channel]:
                raise ReplayStopped(DIVERGED)
            return self._after_the_edit(channel, codec)
        entry = self._waiting[channel].popleft()
        if entry is not self._target:
            return _Answer("before", codec.load(_fresh(entry.value)))
        self._reached = True
        if edit.kind == "keep":
            return _Answer("edited", codec.load(_fresh(entry.value)))
        if self._offset or (edit.message and len(entry.steps) > 1):
            raise ReplayStopped(
                f"step {edit.step} came in one turn with other steps, so it cannot be changed alone"
            )
        if edit.message:
            return _Answer("edited", codec.rewrite(codec.load(_fresh(entry.value)), edit.message))
        if entry.call and entry.call[0] not in self._safe:
            raise ReplayStopped(f"step {edit.step} is the work of a tool that is not marked safe to repeat")
        answer = self._after_the_edit(channel, codec)
        return replace(answer, part="edited", instruction=edit.instruction or None)

    def _after_the_edit(self, channel: str, codec: Codec[Value]) -> _Answer:
        if (call := Entry(channel=channel).call) is None:
            self._spend()
        if call is None or call[0] in self._safe:
            return _Answer("after", is_live=True)
        # Identical calls get their recorded results in order, and then the last one again.
        if self._later[channel]:
            self._latest[channel] = self._later[channel].popleft()
        if channel not in self._latest:
            raise ReplayStopped(
                f"the tool {call[0]} is not marked safe to repeat, and this call of it is new: "
                f"{json.dumps(call[1])[:200]}"
            )
        return _Answer("after", codec.load(_fresh(self._latest[channel].value)))

    def _note(self, channel: str, codec: Codec[Value], answer: _Answer, value: Value) -> Value:
        entry = Entry(channel=channel, value=_fresh(codec.dump(value)), steps=list(codec.steps(value)))
        with self._lock:
            self.entries.append(entry)
            if answer.part == "edited":
                self.branch[:0] = entry.steps[self._offset :]
            elif answer.part == "after":
                self.branch += entry.steps
            self._keep(entry)
        return value


def tool_channel(name: str, arguments: Any) -> str:
    """A tool call's channel for `Tape.ask`. It is the same for equal arguments in any order."""
    return _TOOL + json.dumps([name, arguments], sort_keys=True, default=str, ensure_ascii=False)


def _fresh(value: Any) -> Any:
    """A copy that is plain JSON, so a replay sees just what a new process would."""
    return json.loads(json.dumps(value))
