"""Boundary pairs: just before the decisive step "continue" is preferred, and at it the right alarm."""

import random
from collections.abc import Callable, Sequence
from typing import Literal, Self

from pydantic import model_validator

from forewarn.runs import Run
from forewarn.runs.schema import Versioned
from forewarn.scorers.language.answers import CONTINUE, Answer, right_alarm
from forewarn.scorers.language.prompts import FormatName

Sampler = Callable[[Run, int], Sequence[Answer | None]]
"""A model's answers to a run's first so many steps, with None for a malformed one."""


class Pair(Versioned):
    prompt_format: FormatName
    side: Literal["before", "at"]
    run: Run
    """The failed run, through its decisive step."""
    chosen: Answer
    rejected: Answer

    @model_validator(mode="after")
    def _has_boundary(self) -> Self:
        if self.run.fault_step is None:
            raise ValueError("a pair's run needs a label that names one of its steps")
        return self

    @property
    def step_count(self) -> int:
        """How many steps the prompt shows. Before a failure at step 0 it shows the task alone."""
        return (self.run.fault_step or 0) + (self.side == "at")


def _wrong_alarm(run: Run, step: int) -> Answer:
    return Answer(step=step, agent=run.steps[step].agent, reason=f"Step {step} goes wrong.")


def boundary_pairs(run: Run, prompt_format: FormatName, sampler: Sampler | None = None) -> list[Pair]:
    """A failed run's pairs. Sampled answers are used where they fit, and templates fill the rest."""
    step = run.fault_step
    if step is None:
        return []
    shown = run.model_copy(update={"steps": run.steps[: step + 1]})
    before, at = ([a for a in sampler(run, count) if a] if sampler else [] for count in (step, step + 1))

    def pick(answers: list[Answer], fits: Callable[[Answer], bool], template: Answer) -> Answer:
        return next(filter(fits, answers), template)

    right = pick(at, lambda answer: answer.step == step, right_alarm(run))
    sides = [
        (
            "before",
            pick(before, lambda answer: not answer.alarm, CONTINUE),
            pick(before, lambda answer: answer.alarm, _wrong_alarm(run, max(step - 1, 0))),
        ),
        ("at", right, pick(at, lambda answer: not answer.alarm, CONTINUE)),
    ]
    if step > 0:
        earlier = _wrong_alarm(run, random.Random(run.id).randrange(step))
        sides.append(("at", right, pick(at, lambda answer: answer.alarm and answer.step != step, earlier)))
    return [
        Pair(prompt_format=prompt_format, side=side, run=shown, chosen=chosen, rejected=rejected)
        for side, chosen, rejected in sides
    ]
