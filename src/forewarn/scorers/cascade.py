"""Two scorers with one risk: the cheap one reads every step, and the costly one only the doubtful ones."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import Field

from forewarn.models import Usage
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, marks_of
from forewarn.runs.schema import Versioned
from forewarn.scorers.base import Score, Scorer
from forewarn.scorers.guarded import in_time

if TYPE_CHECKING:
    from forewarn.models.prefix_cache import PrefixCache

CASCADE = "cascade"
BLEND_FILE, MODEL_FOLDER = "cascade.json", "model"


def logit(risk: float) -> float:
    risk = min(max(risk, 1e-9), 1 - 1e-9)
    return math.log(risk / (1 - risk))


class Blend(Versioned):
    """How the two risks combine. The costly one moves a cheap risk only between `low` and `high`."""

    format: int = 2
    low: float = Field(ge=0, le=1)
    high: float = Field(ge=0, le=1)
    bands: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """`low` and `high` for a domain that has its own threshold, by each of its marks."""
    cheap_weight: float = 1
    costly_weight: float = 0
    bias: float = 0

    def for_run(self, briefing: Briefing) -> "Blend":
        for mark in marks_of(briefing) if self.bands else ():
            if band := self.bands.get(mark):
                return self.model_copy(update={"low": band[0], "high": band[1]})
        return self

    def is_doubtful(self, risk: float) -> bool:
        return self.low < risk <= self.high

    def risk(self, cheap: float, costly: float) -> float:
        margin = self.cheap_weight * logit(cheap) + self.costly_weight * logit(costly) + self.bias
        return self.low + (self.high - self.low) * (1 + math.tanh(margin / 2)) / 2


class CascadeScorer(Scorer):
    kind = CASCADE
    takes_turns = True

    def __init__(self, cheap: Scorer, costly: Scorer, blend: Blend) -> None:
        self.cheap, self.costly, self.blend = cheap, costly, blend
        self.fallback, self.turns = cheap, costly.turns

    def score(self, run: Run) -> Score:
        return self.joined(self.blend.for_run(Briefing.of(run)), self.cheap.score(run), lambda: run)

    def start(self, briefing: Briefing) -> "_CascadeReading":
        return _CascadeReading(self, briefing)

    def joined(self, blend: Blend, first: Score, run_so_far: Callable[[], Run]) -> Score:
        if first.risk is None or not blend.is_doubtful(first.risk):
            return first
        second = in_time(self._second_opinion, run_so_far())
        if second.risk is None:
            return replace(first, fallback=second.reason)
        score = replace(
            first,
            risk=blend.risk(first.risk, second.risk),
            steps_left_out=second.steps_left_out,
            tokens_cut=max(first.tokens_cut, second.tokens_cut),
            prompt_tokens=second.prompt_tokens,
            generated_tokens=second.generated_tokens,
        )
        if explain := first.explain:
            return replace(score, explain=lambda reasons: replace(score, reason=explain(reasons).reason))
        return score

    def _second_opinion(self, run: Run) -> Score:
        with self.costly.turn():
            return self.costly.score(run)

    @cached_property
    def version(self) -> str:
        blend = hashlib.sha256(self.blend.model_dump_json().encode()).hexdigest()[:16]
        return f"{self.cheap.version} {self.costly.version} {blend}"

    @property
    def reuses_risks(self) -> bool:
        return self.cheap.reuses_risks and self.costly.reuses_risks

    @property
    def server(self) -> str | None:
        return self.costly.server

    @property
    def calls_at_once(self) -> int:
        return self.costly.calls_at_once

    @property
    def usage(self) -> Usage:
        return self.costly.usage

    @property
    def prefix_cache(self) -> "PrefixCache | None":
        return self.costly.prefix_cache

    def check_health(self) -> None:
        self.costly.check_health()


class _CascadeReading:
    def __init__(self, cascade: CascadeScorer, briefing: Briefing) -> None:
        self._cascade, self._briefing, self._blend = cascade, briefing, cascade.blend.for_run(briefing)
        self._cheap, self._steps = cascade.cheap.start(briefing), list[Step]()

    def score(self, step: Step, keep: bool) -> Score:
        try:
            return self._cascade.joined(
                self._blend, self._cheap.score(step, keep), lambda: self._briefing.run([*self._steps, step])
            )
        finally:
            if keep:
                self._steps.append(step)
