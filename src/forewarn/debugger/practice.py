"""Replay for the practice teams. Their agents fill values into templates, so an edit changes only values."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from forewarn.base.errors import InputError
from forewarn.debugger.checkpoints import Checkpoints, Head
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.tape import Codec, ReplayStopped, Tape, tool_channel
from forewarn.runs import Run, Step
from forewarn.teams.practice import DOMAINS, practice_team
from forewarn.teams.practice.crew import Crew, Retrying, Slot, ToolResult, Values
from forewarn.teams.practice.wording import Wording

_SOURCES: dict[str, Wording] = {"simulated/practice": "seen", "simulated/practice-unseen": "unseen"}
_MILESTONES = 5


@dataclass(frozen=True)
class _Original:
    """The original run's steps, and the wrong values in each, which a replay may repeat."""

    said: Sequence[Step]
    slips: dict[str, Values]
    seed: str | None
    """None while the first run is being recorded."""


class _TapedCrew(Crew):
    def __init__(self, tape: Tape, original: _Original, name: str, wording: Wording) -> None:
        super().__init__(name, wording)
        self._tape, self._original = tape, original

    def _send(self, slots: Values, worded: Callable[[Values], Step]) -> Values:
        index, original, before = len(self.steps), self._original, (self.random.getstate(), dict(self._names))
        right = {key: given.right if isinstance(given, Slot) else given for key, given in slots.items()}

        def step_for(values: Values) -> Step:
            self.random.setstate(before[0])
            self._names = dict(before[1])
            return worded(values)

        def live(instruction: str | None) -> Values:
            if original.seed is None:
                values = _read(original.said[index], right, step_for)
                original.slips[str(index)] = {
                    key: value for key, value in values.items() if value != right[key]
                }
                return values
            repeats = random.Random(f"{original.seed}/{index}").random() < Retrying.repeats_fault
            slip = original.slips.get(str(index), {}) if repeats else {}
            return right | {key: value for key, value in slip.items() if key in right}

        codec = Codec[Values](
            lambda values: [step_for(values)], lambda values, step: _read(step, right, step_for)
        )
        values = self._tape.ask("agents", codec, live)
        self.steps.append(step_for(values))
        return dict(values)

    def _respond(self, name: str, run_tool: Callable[[], ToolResult]) -> Any:
        channel = tool_channel(name, self.steps[-1].tool_calls[0].arguments)
        codec = Codec[Sequence[Any]](lambda result: [Step(agent=name, content=result[0])])
        text, value = self._tape.ask(channel, codec, lambda _: list(run_tool()))
        self.steps.append(Step(agent=name, content=text))
        return value


def _read(step: Step, right: Values, step_for: Callable[[Values], Step]) -> Values:
    """The values for which the script writes this step."""
    if step_for(right).as_text() == (text := step.as_text().strip()):
        return right
    for values in _readings(text, right, step_for):
        if step_for(values).as_text() == text:
            return values
    raise ReplayStopped("a scripted agent can only state other values, so keep the step's words as they are")


def _readings(text: str, right: Values, step_for: Callable[[Values], Step]) -> Iterator[Values]:
    marks = {key: f"QZ{number}QZ" for number, key in enumerate(right)}
    for left_out in ((), *((key,) for key in right)):
        pattern = re.escape(step_for(marks | dict.fromkeys(left_out)).as_text())
        for key, mark in marks.items():
            first, *rest = re.split(f'(?:(?<==)"{mark}"|{mark})', pattern)
            pattern = first + "".join(
                (f"(?P={key})" if number else f'(?P<{key}>"[^"]*"|.{{1,40}}?)') + part
                for number, part in enumerate(rest)
            )
        if found := re.fullmatch(pattern, text):
            stated = {key: _typed(value, right[key]) for key, value in found.groupdict().items()}
            yield right | dict.fromkeys(left_out) | stated


def _typed(text: str, like: Any) -> Any:
    if text.strip('"') == str(like):
        return like
    return int(text) if re.fullmatch(r"-?\d{1,18}", text) else text.strip('"')


class PracticeReplay(Replayable):
    """Replays a practice run. The tools have no side effects, so all are safe to repeat."""

    framework = "practice"

    def __init__(self) -> None:
        super().__init__(
            lambda: None, lambda run: False, safe_tools=("search", "calc", "lookup", "run_tests", "write")
        )

    def play(self, start: Any, tape: Tape, seed: str) -> bool:
        return self._play(start, tape, _Original((), start["slips"], seed)).outcome == "success"

    def checkpoints(self, run: Run) -> Checkpoints | None:
        """A practice run's checkpoints, made by playing it once more. None for any other run."""
        if run.domain not in DOMAINS or run.source not in _SOURCES or not run.group:
            return None
        start = {
            "domain": run.domain,
            "wording": _SOURCES[run.source],
            "task": run.group.removeprefix(f"{run.domain}-"),
        }
        tape, original = Tape(), _Original(run.steps, {}, None)
        try:
            again = self._play(start, tape, original)
        except (ReplayStopped, IndexError):
            return None
        if [step.as_text() for step in again.steps] != [step.as_text() for step in run.steps]:
            return None
        head = Head(
            framework=self.framework,
            start=start | {"slips": original.slips},
            run=run.model_copy(update={"steps": []}),
        )
        return Checkpoints(head, tape.entries)

    def opening(self, task: Any) -> tuple[str, Any]:
        raise InputError("practice runs come from `forewarn data simulate`; take their `checkpoints`")

    def milestones(self, checkpoints: Checkpoints) -> dict[str, Callable[[Run], bool]]:
        """Steps of the same run without its fault. They only measure progress, and no agent sees them."""
        start = checkpoints.head.start
        sound = practice_team(start["domain"], start["wording"]).run(start["task"]).steps
        places = sorted({(len(sound) * part) // _MILESTONES - 1 for part in range(1, _MILESTONES + 1)} - {-1})

        def reached(place: int, run: Run) -> bool:
            return run.steps[place : place + 1] == sound[place : place + 1]

        return {f"step {place} is right": partial(reached, place) for place in places}

    @staticmethod
    def _play(start: Any, tape: Tape, original: _Original) -> Run:
        return practice_team(start["domain"], start["wording"]).run_with(
            start["task"], partial(_TapedCrew, tape, original)
        )
