"""Calling a scorer so that whatever goes wrong in it leaves a step unjudged, with the cause."""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, get_args

from forewarn.base.background import in_thread
from forewarn.base.deadlines import Deadline, current_deadline, until
from forewarn.base.errors import with_kind
from forewarn.checks import Evidence
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing
from forewarn.scorers.base import Basis, Reading, Score, Scorer
from forewarn.scorers.turns import Overloaded

SCORER_FAILED = "the scorer failed"
NO_TIME = "the model did not answer in time"
# Work that was given up may still be running, and must not pile up without end.
_extras = threading.BoundedSemaphore(512)


def guarded(score: Callable[..., object], *arguments: object) -> Score:
    try:
        return _checked(score(*arguments))
    except Overloaded as refusal:
        return Score(None, str(refusal))
    except Exception as error:
        return _failed(with_kind(error))


def in_time(score: Callable[..., object], *arguments: object) -> Score:
    """`guarded`, for work that a verdict can do without. It ends while there is still time to answer."""
    if not (deadline := current_deadline()):
        return guarded(score, *arguments)
    own = Deadline(deadline.spare, deadline.stated)

    def work() -> Score:
        try:
            with until(own):
                return guarded(score, *arguments)
        finally:
            _extras.release()

    if own.seconds > 0 and _extras.acquire(blocking=False):
        with suppress(TimeoutError):
            return in_thread(work).result(own.seconds)
    return Score(None, NO_TIME)


def guarded_start(scorer: Scorer, briefing: Briefing) -> Reading:
    try:
        return scorer.start(briefing)
    except Exception:
        # Then each step is scored alone, which gives its risk or the cause.
        return Scorer.start(scorer, briefing)


def guarded_steps(scorer: Scorer, run: Run) -> Iterator[Score]:
    """After a failure each step is scored alone, so that one bad step costs no other its risk."""
    done = 0
    with suppress(Exception):
        for score in islice(scorer.score_steps(run), len(run.steps)):
            yield _checked(score)
            done += 1
    for count in range(done + 1, len(run.steps) + 1):
        yield guarded(scorer.score, run.model_copy(update={"steps": run.steps[:count]}))


def _checked(given: Any) -> Score:
    """Validates a scorer's result, and converts NumPy's types, which cannot be written as JSON."""
    if isinstance(given, Score) and given.risk is None:
        return replace(given, reason=str(given.reason or "the scorer gave no risk"), evidence=())
    score = given if isinstance(given, Score) else Score(given)
    if score.risk is None or not hasattr(score.risk, "__float__"):
        return _failed(f"it returned {type(score.risk).__name__}, not a risk from 0 to 1")
    if not 0 <= (risk := float(score.risk)) <= 1:
        return _failed(f"it returned {risk:g}, not a risk from 0 to 1")
    evidence = tuple(score.evidence)
    if not all(isinstance(item, Evidence) for item in evidence):
        return _failed("its evidence is not a tuple of Evidence")
    if score.basis not in get_args(Basis):
        return _failed('its basis is neither "step" nor "run"')
    step = None if score.step is None else operator.index(score.step)
    return replace(score, risk=risk, reason=str(score.reason or ""), step=step, evidence=evidence)


def _failed(cause: str) -> Score:
    return Score(None, f"{SCORER_FAILED}: {cause}")
