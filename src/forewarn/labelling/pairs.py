"""Boundary pairs: just before the decisive step "continue" is preferred, and at it the right alarm."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Self

from pydantic import model_validator

from forewarn.runs import Run
from forewarn.runs.schema import Versioned
from forewarn.runs.summary import agents_steps
from forewarn.scorers.language.answers import CONTINUE, Answer, right_alarm
from forewarn.scorers.language.prompts import FormatName

Sampler = Callable[[Run, int], Sequence[Answer | None]]
"""A model's answers to a run's first so many steps, with None for a malformed one."""


class Pair(Versioned):
    prompt_format: FormatName
    side: Literal["before", "at", "beside"]
    run: Run
    """The failed run through its decisive step, or for `beside` a successful one through a sound step."""
    shown: int | None = None
    """How many steps the prompt shows. Unset, those before the decisive step or through it."""
    chosen: Answer
    rejected: Answer

    @model_validator(mode="after")
    def _has_boundary(self) -> Self:
        if self.shown is not None and not 0 < self.shown <= len(self.run.steps):
            raise ValueError("`shown` must be from 1 to the number of the run's steps")
        if self.run.fault_step is None and not (self.side == "beside" and self.shown):
            raise ValueError("a pair's run needs a label that names one of its steps")
        return self

    @property
    def step_count(self) -> int:
        """How many steps the prompt shows. Before a failure at step 0 it shows the task alone."""
        return self.shown or (self.run.fault_step or 0) + (self.side == "at")


def _wrong_alarm(run: Run, step: int) -> Answer:
    return Answer(step=step, agent=run.steps[step].agent, reason=f"Step {step} goes wrong.")


def due_step(run: Run) -> int | None:
    """Where an alarm is due. Only agents' steps are scored, so after a bad result it is the next of those."""
    fault = run.fault_step
    return None if fault is None else next((step for step in agents_steps(run) if step >= fault), None)


def boundary_pairs(
    run: Run, prompt_format: FormatName, sampler: Sampler | None = None, others: Sequence[Run] = ()
) -> list[Pair]:
    """A failed run's pairs. Sampled answers are used where they fit, and templates fill the rest.

    `others` are the runs of the same task.
    """
    step, is_stream = run.fault_step, prompt_format == "stream"
    if step is None or (due := due_step(run) if is_stream else step) is None:
        return []
    sound = max((own for own in agents_steps(run) if own < step), default=None) if is_stream else step - 1
    before, at = ([a for a in sampler(run, count) if a] if sampler else [] for count in (step, step + 1))

    def pick(answers: list[Answer], fits: Callable[[Answer], bool], template: Answer) -> Answer:
        return next(filter(fits, answers), template)

    pair = partial(
        Pair, prompt_format=prompt_format, run=run.model_copy(update={"steps": run.steps[: due + 1]})
    )
    right, pairs = pick(at, lambda answer: answer.step == step, right_alarm(run)), []
    if sound is not None:
        chosen = pick(before, lambda answer: not answer.alarm, CONTINUE)
        rejected = pick(before, lambda answer: answer.alarm, _wrong_alarm(run, max(sound, 0)))
        pairs.append(pair(side="before", shown=sound + 1 or None, chosen=chosen, rejected=rejected))
    missed = [pick(at, lambda answer: not answer.alarm, CONTINUE)]
    if step > 0:
        earlier = _wrong_alarm(run, random.Random(run.id).randrange(step))
        missed.append(pick(at, lambda answer: answer.alarm and answer.step != step, earlier))
    pairs += [pair(side="at", shown=due + 1, chosen=right, rejected=rejected) for rejected in missed]
    if is_stream and (likest := _likest_sound_step(run, due, others)):
        other, place = likest
        cut, alarm = other.model_copy(update={"steps": other.steps[: place + 1]}), _wrong_alarm(other, place)
        pairs.append(pair(side="beside", run=cut, shown=place + 1, chosen=CONTINUE, rejected=alarm))
    return pairs


def _likest_sound_step(run: Run, due: int, others: Sequence[Run]) -> tuple[Run, int] | None:
    """From a success: one that calls the same tools if there is any, and then the nearest in its run."""
    if is_twin(run):
        # Its safe run differs by the fault alone, which the `divergences` term teaches more exactly.
        return None
    tools = [call.name for call in run.steps[due].tool_calls]

    def distance(found: tuple[Run, int]) -> tuple[bool, int]:
        other, place = found
        return [call.name for call in other.steps[place].tool_calls] != tools, abs(place - due)

    sound = ((other, place) for other in others if other.succeeded for place in agents_steps(other))
    return min(sound, key=distance, default=None)


def is_twin(run: Run) -> bool:
    """Whether it repeats another run's steps up to its fault."""
    return bool(run.label and run.label.origin in ("injected", "replay"))
