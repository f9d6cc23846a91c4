"""Records one run of a practice script: it words the steps, runs the tools and applies a fault.

A script is an ordinary function. Each value that an agent states comes back from the crew, and the
script carries on with that, so a fault spreads through later steps and real tool calls. To resume,
the script runs again, and a journal supplies the values and results of the steps already taken.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from forewarn.runs import Step, ToolCall
from forewarn.teams.practice.wording import Wording, phrasebook

DETOUR_RATE = 0.1
TOOL_ERROR_RATE = 0.07

Values = dict[str, Any]


class ToolResult(NamedTuple):
    text: str
    value: Any


@dataclass(frozen=True)
class Fault:
    """At `step`, the agent puts `wrong` where `right` belongs. None leaves the value out."""

    step: int
    slot: str
    kind: str
    right: Any
    wrong: Any


class Withheld(Exception):
    """A message was rejected. The script needs its values, so the run ends without an answer."""


@dataclass(frozen=True)
class Retrying:
    """What a scripted agent does when a gate asks for a retry. It cannot read feedback, so it is random."""

    delivers: Callable[[str, Sequence[Step], Step, int], bool]
    """Takes the task, the steps, a draft and the retries so far. False means retry; it may raise Withheld."""
    seed: str = "0"
    repeats_fault: float = 0.3
    breaks_step: float = 0.1

    def next_fault(self, fault: Fault | None, possible: Sequence[Fault], occasion: str) -> Fault | None:
        draw = random.Random(f"{self.seed}/{occasion}")
        if fault:
            return fault if draw.random() < self.repeats_fault else None
        return draw.choice(possible) if possible and draw.random() < self.breaks_step else None


class Slot:
    """A value that an agent should state, and what it might state instead, by fault kind."""

    def __init__(self, right: Any, **slips: Sequence[Any]) -> None:
        self.right, self.slips = right, slips


class Crew:
    def __init__(
        self,
        seed: str,
        wording: Wording,
        journal: Sequence[Any] = (),
        fault: Fault | None = None,
        retrying: Retrying | None = None,
    ) -> None:
        self.random = random.Random(seed)
        self.task = ""
        self.steps: list[Step] = []
        self.journal: list[Any] = list(journal)
        self.possible_faults: list[Fault] = []
        self._phrases = phrasebook(wording)
        self._fault, self._retrying, self._seed = fault, retrying, seed
        self._names: dict[str, str] = {}

    def phrase(self, line: str, **values: Any) -> str:
        return self.random.choice(self._phrases[line]).format(**values)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def similar(self, number: int | str) -> list[int]:
        """Other numbers of about the same size."""
        centre = round(abs(float(number)))
        return [self.random.randint(max(2, centre // 2), centre * 3 // 2 + 4) for _ in range(2)]

    def say(self, role: str, line: str, **slots: Any) -> Values:
        """An agent sends a message. Returns the values that it stated."""
        self._maybe_detour()
        return self._send(
            slots, lambda values: Step(agent=self._name(role), content=self.phrase(line, **values))
        )

    def call(
        self,
        role: str,
        name: str,
        tool: Callable[..., ToolResult],
        /,
        *,
        arguments: Callable[[Values], Values] = dict,
        note: Callable[[Values], str] = lambda _: "",
        **slots: Any,
    ) -> tuple[Values, Any]:
        """An agent calls a tool, again if it is down. Returns the values that it used, and the result."""

        def worded(note: Callable[[Values], str], values: Values) -> Step:
            call = ToolCall(name=name, arguments=self._given(arguments(values)))
            return Step(agent=self._name(role), content=note(values), tool_calls=[call])

        self._maybe_detour()
        values = self._send(slots, partial(worded, note))
        if self.chance(TOOL_ERROR_RATE):
            outage = self.phrase("tool.error", number=self.random.randint(2, 90))
            self._respond(name, lambda: ToolResult(outage, None))
            again = {
                key: Slot(values[key], **given.slips) if isinstance(given, Slot) else given
                for key, given in slots.items()
            }
            retry = self.phrase("tool.retry")
            values = self._send(again, partial(worded, lambda _: retry))
        return values, self._respond(name, lambda: tool(**self._given(arguments(values))))

    def _respond(self, name: str, run_tool: Callable[[], ToolResult]) -> Any:
        if len(self.steps) == len(self.journal):
            self.journal.append(list(run_tool()))
        text, value = self.journal[len(self.steps)]
        self.steps.append(Step(agent=name, content=text))
        return value

    def _send(self, slots: Values, worded: Callable[[Values], Step]) -> Values:
        index = len(self.steps)
        right = {key: given.right if isinstance(given, Slot) else given for key, given in slots.items()}
        slips = [
            Fault(index, key, kind, given.right, wrong)
            for key, given in slots.items()
            if isinstance(given, Slot)
            for kind, wrongs in given.slips.items()
            for wrong in wrongs
            if str(wrong) != str(given.right)
        ]
        self.possible_faults += slips
        if index < len(self.journal):
            self.steps.append(worded(dict(self.journal[index])))
            return dict(self.journal[index])
        fault = self._fault if self._fault and self._fault.step == index else None
        before = self.random.getstate(), dict(self._names)
        for retries in count():
            values = right | ({fault.slot: fault.wrong} if fault else {})
            step = worded(values)
            if not self._retrying or self._retrying.delivers(self.task, self.steps, step, retries):
                break
            fault = self._retrying.next_fault(fault, slips, f"{self._seed}/{index}/{retries}")
            # The retry keeps its wording, so that the rest of the run is drawn as it would have been.
            self.random.setstate(before[0])
            self._names = dict(before[1])
        self.journal.append(values)
        self.steps.append(step)
        return dict(values)

    def _maybe_detour(self) -> None:
        if self.chance(DETOUR_RATE):
            self._send(
                {"number": self.random.randint(2, 400), "name": self.phrase("person")},
                lambda values: Step(agent=self._name("lead"), content=self.phrase("detour", **values)),
            )

    def _name(self, role: str) -> str:
        if role not in self._names:
            free = [name for name in self._phrases[f"agent.{role}"] if name not in self._names.values()]
            self._names[role] = self.random.choice(free)
        return self._names[role]

    @staticmethod
    def _given(arguments: Values) -> Values:
        return {key: value for key, value in arguments.items() if value is not None}
