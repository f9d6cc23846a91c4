"""A user's own object as a scorer: one with `score(run)`, or one with `judge(task, steps)`."""

import inspect
from functools import cached_property
from typing import Any, Protocol

from forewarn.auditor.verdicts import Verdict
from forewarn.base.errors import InputError
from forewarn.base.user_code import ignoring_unknown_keywords
from forewarn.runs import Run
from forewarn.scorers.base import Score, Scorer, unversioned


class GivesScores(Protocol):
    def score(self, run: Run, /) -> float | Score: ...


class GivesVerdicts(Protocol):
    def judge(self, task: str, steps: Any, /) -> Verdict: ...


OwnScorer = GivesScores | GivesVerdicts


class _FromScores(Scorer):
    def __init__(self, own: Any) -> None:
        self.own, self.graded = own, getattr(own, "graded", True)

    @cached_property
    def version(self) -> str:
        stated = getattr(self.own, "version", None)
        return unversioned() if stated is None else str(stated)

    def score(self, run: Run) -> Score:
        risk = self.own.score(run)
        return Score(risk) if isinstance(risk, int | float) else risk


class _FromVerdicts(_FromScores):
    def __init__(self, own: Any) -> None:
        super().__init__(own)
        self._judge = ignoring_unknown_keywords(own.judge)

    def score(self, run: Run) -> Score:
        told = {key: run.meta.get(key) for key in ("source", "system", "tools")}
        verdict = self._judge(run.task, run.steps, **told)
        if not isinstance(verdict, Verdict):
            raise TypeError(f"judge returned {type(verdict).__name__}, not a Verdict")
        risk = float(verdict.alarm) if verdict.risk is None else verdict.risk
        return Score(
            None if verdict.status == "unjudged" else risk,
            verdict.reason or "",
            verdict.step,
            verdict.evidence,
            verdict.steps_left_out,
            verdict.tokens_cut,
            verdict.prompt_tokens,
            verdict.generated_tokens,
            alarm=verdict.alarm,
            basis=verdict.basis,
        )


def has_method(given: object, name: str) -> bool:
    return callable(getattr(given, name, None))


def as_scorer(given: object) -> Scorer:
    if isinstance(given, Scorer):
        return given
    if isinstance(given, type):
        raise InputError(f"{given.__name__} is a class; give an instance, as in {given.__name__}()")
    for method, wrapper in (("judge", _FromVerdicts), ("score", _FromScores)):
        if inspect.iscoroutinefunction(getattr(given, method, None)):
            raise InputError(f"{type(given).__name__}.{method} is async; make it a plain method")
        if has_method(given, method):
            return wrapper(given)
    raise InputError(
        f"a {type(given).__name__} is no auditor or scorer; "
        "give an Auditor, or an object with score(run) or judge(task, steps)"
    )
