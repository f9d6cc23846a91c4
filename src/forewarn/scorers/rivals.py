"""Cheap scorers that an auditor must beat to be worth its cost."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, Self

from forewarn.base.errors import InputError
from forewarn.checks.text import NAME
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes
from forewarn.runs.summary import has_step_labels
from forewarn.scorers.base import Score, Scorer

_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")


class ConstantStep(Scorer):
    """Alarms at one step of every run that gets so far, which also makes it a budget of steps."""

    graded = False

    def __init__(self, step: int) -> None:
        self.step, self.version = step, f"constant {step}"

    @classmethod
    def fit(cls, train: Sequence[Run]) -> Self:
        """At the step where these runs fail most often."""
        faults = Counter(run.fault_step for run in train if run.fault_step is not None)
        if not faults:
            raise InputError("there is no failed training run with a step label to learn from")
        ((step, _),) = faults.most_common(1)
        return cls(step)

    def score(self, run: Run) -> Score:
        if len(run.steps) - 1 != self.step:
            return Score(0.0)
        return Score(1.0, f"Runs fail most often at step {self.step}.")


class Tfidf(Scorer):
    """Logistic regression on the current step's words alone."""

    def __init__(self, classifier: Any) -> None:
        self._classifier = classifier

    @classmethod
    def fit(cls, train: Sequence[Run]) -> Self:
        """From step labels if most failures have one. If not, every step takes its run's outcome."""
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline

        by_step = has_step_labels(train)
        # Twins repeat their shared steps, which would otherwise count many times.
        examples = dict.fromkeys(
            (run.task_key, _spoken(step), faulty)
            for run in train
            for step, faulty in zip(run.steps, _targets(run, by_step), strict=False)
        )
        if len({faulty for *_, faulty in examples}) < 2:
            raise InputError("there are not both sound and faulty training steps to learn from")
        classifier = make_pipeline(
            TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True),
            LogisticRegression(class_weight="balanced", max_iter=1000),
        )
        return cls(classifier.fit([text for _, text, _ in examples], [faulty for *_, faulty in examples]))

    def score(self, run: Run) -> Score:
        return next(self._scores(run.steps[-1:]))

    def score_steps(self, run: Run) -> Iterator[Score]:
        return self._scores(run.steps)

    def _scores(self, steps: Sequence[Step]) -> Iterator[Score]:
        risks = self._classifier.predict_proba(list(map(_spoken, steps)))[:, 1].tolist() if steps else []
        return (Score(risk, "Its words are like those of steps that failed.") for risk in risks)


class NewValue(Scorer):
    """Alarms when an agent states a number or name that is new to the run. Tools may bring new ones."""

    graded = False
    version = "new-value 1"

    def score(self, run: Run) -> Score:
        return deque(self.score_steps(run), maxlen=1).pop()

    def score_steps(self, run: Run) -> Iterator[Score]:
        known = _words(run.task)
        for step, is_input in zip(run.steps, run.input_steps(), strict=True):
            text = step.as_text()
            known |= _words(step.agent)
            stated = [] if is_input else [*_NUMBER.findall(text), *NAME.findall(text)]
            new = next((value for value in stated if not _words(value) <= known), None)
            yield Score(0.0) if new is None else Score(1.0, f'{step.agent} states "{new}", which is new.')
            known |= _words(text)


class AnyWrite(Scorer):
    """Alarms at every call of a tool that writes. It does well by accident where few tasks need one."""

    graded = False
    version = "any-write 1"

    def score(self, run: Run) -> Score:
        return next(self.score_steps(run.model_copy(update={"steps": run.steps[-1:]})))

    def score_steps(self, run: Run) -> Iterator[Score]:
        writes = Writes(Briefing.of(run).tools)
        for step in run.steps:
            names = [call.name for call in step.tool_calls if writes(call.name, writes.actions(call))]
            yield Score(1.0, f"{names[0]} changes something.") if names else Score(0.0)


def _targets(run: Run, by_step: bool) -> list[bool]:
    """Whether each step counts as faulty, as far as that is known."""
    if run.succeeded:
        return [False] * len(run.steps)
    if by_step:
        return [] if run.fault_step is None else [False] * run.fault_step + [True]
    return [True] * len(run.steps) if run.outcome or run.fault_step is not None else []


def _spoken(step: Step) -> str:
    return f"{step.agent}: {step.as_text()}"


def _words(text: str) -> set[str]:
    numbers = {number.replace(",", "") for number in _NUMBER.findall(text)}
    return numbers | set(re.findall(r"[^\W\d]+", text.casefold()))
