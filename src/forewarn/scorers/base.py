"""What an auditor needs from a scorer."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol

from forewarn.checks import Evidence
from forewarn.models import Usage
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.scorers.turns import Turns

if TYPE_CHECKING:
    from forewarn.models.prefix_cache import PrefixCache

Basis = Literal["step", "run"]
OWN_CODE = "code"
_UNVERSIONED = "unversioned-"


def unversioned() -> str:
    """A version that matches no other."""
    return _UNVERSIONED + uuid.uuid4().hex


@dataclass(frozen=True)
class Score:
    """What a scorer makes of one step."""

    risk: float | None
    """From 0 to 1, or None if the step could not be judged."""
    reason: str = ""
    """What looks wrong, or why there is no risk."""
    step: int | None = None
    """The step to blame, if it is not the one that was read."""
    evidence: tuple[Evidence, ...] = ()
    steps_left_out: int = 0
    tokens_cut: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    explain: Callable[[bool], "Score"] | None = field(default=None, compare=False, repr=False)
    """Work that only an alarm is worth: this score with its step and, if passed True, its reason."""
    alarm: bool | None = None
    """The scorer's own decision, if it makes one. It stands until the auditor is given a threshold."""
    fallback: str | None = None
    """Why the risk is that of the scorer's `fallback` alone, if it is."""
    basis: Basis = "step"
    """The question that the risk answers: whether this step is the error, or whether the run will fail."""


class Reading(Protocol):
    """One live run, read from one thread at a time."""

    def score(self, step: Step, keep: bool) -> Score:
        """Without `keep`, the step is a candidate and leaves no trace."""


class Scorer(ABC):
    """Only `score` is required. The other methods give the same risks, and a scorer may do so faster."""

    kind = OWN_CODE
    """Its name in an auditor's folder."""
    graded = True
    """False if it answers only 0 or 1, which leaves nothing to calibrate."""
    decides = False
    """True if its scores carry `alarm`, so that it is of use before it is calibrated."""
    stops_at_alarm = False
    """True if steps cost so much that a finished run is read only up to its first alarm."""
    is_quick = False
    """True if a step of usual size takes a few milliseconds at most, and any thread may ask at any time."""
    may_fork = False
    """True if forked copies of it may share out the runs of a file."""
    takes_turns = False
    """True if `score` waits for its `turns` by itself."""
    fallback: "Scorer | None" = None
    """The part that still answers when the rest cannot."""

    @abstractmethod
    def score(self, run: Run) -> Score:
        """The last step of a run so far. Any thread may call it."""

    def start(self, briefing: Briefing) -> Reading:
        return _Rereading(self, briefing)

    def score_steps(self, run: Run) -> Iterator[Score]:
        """Each step of a finished run, as it would have been scored live."""
        reading = self.start(Briefing.of(run))
        return (reading.score(step, keep=True) for step in run.steps)

    @cached_property
    def version(self) -> str:
        """Changes with anything that could change a risk. Without one, no stored risk is reused."""
        return unversioned()

    @property
    def reuses_risks(self) -> bool:
        """Whether an earlier job's finished risks still hold, if `version` is the same."""
        return _UNVERSIONED not in str(self.version)

    @property
    def server(self) -> str | None:
        """What computes the risks, if this process does not."""
        return None

    @property
    def calls_at_once(self) -> int:
        """How many calls of `score` the service makes at a time."""
        return 1

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.calls_at_once, independent=self.server is not None)

    def turn(self) -> AbstractContextManager[None]:
        """Raises Overloaded if the caller's time would be up first."""
        return nullcontext() if self.takes_turns or self.is_quick else self.turns.take([], overhead=1)

    @property
    def usage(self) -> Usage:
        """What its model has been asked for so far."""
        return Usage()

    @property
    def prefix_cache(self) -> "PrefixCache | None":
        """That of a language model in this process."""
        return None

    def check_health(self) -> None:  # noqa: B027
        """Raises ModelFailure if it cannot answer now."""


class _Rereading:
    def __init__(self, scorer: Scorer, briefing: Briefing) -> None:
        self._scorer, self._briefing, self._steps = scorer, briefing, list[Step]()

    def score(self, step: Step, keep: bool) -> Score:
        run = self._briefing.run([*self._steps, step])
        if keep:
            self._steps.append(step)
        return self._scorer.score(run)
