"""Predictions of the cheap baseline scorers (the rivals), on the same runs as the auditor's."""

from collections.abc import Callable, Sequence

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibrated, calibration_runs, step_budget
from forewarn.auditor.folder import Promise, Settings
from forewarn.evaluation.predictions import Prediction
from forewarn.evaluation.rates import decided
from forewarn.labelling.splits import task_folds
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes
from forewarn.scorers import Scorer
from forewarn.scorers.rivals import AnyWrite, ConstantStep, NewValue, Tfidf

_FOLDS = 5


def rival_predictions(
    scorer: Scorer, test: Sequence[Run], settings: Settings | None = None
) -> list[Prediction]:
    return decided(test, _risks(scorer, test), settings or Settings())


def tfidf(
    train: Sequence[Run],
    calibration: Sequence[Run],
    test: Sequence[Run],
    far: float,
    promise: Promise = "bound",
) -> list[Prediction]:
    """Calibrated like the auditor. With no calibration runs, each fold of `train` is held out in turn."""
    scorer = Tfidf.fit(train)
    if calibration or promise == "bound":
        held_out = calibration_runs(calibration, far, promise=promise)
        risks = _risks(scorer, held_out)
    else:
        successful = calibration_runs(train, far, promise=promise)
        folds, held_out, risks = task_folds((run.task_key for run in train), _FOLDS), [], []
        for fold in range(_FOLDS):
            own = [run for run in successful if folds[run.task_key] == fold]
            held_out += own
            risks += _risks(Tfidf.fit([run for run in train if folds[run.task_key] != fold]), own)
    return rival_predictions(scorer, test, calibrated(Settings(), held_out, risks, far, promise))


def contenders(
    train: Sequence[Run],
    calibration: Sequence[Run],
    test: Sequence[Run],
    far: float,
    promise: Promise,
    budget: int | None = None,
) -> dict[str, Callable[[], list[Prediction]]]:
    """By name, a function that gives each rival's predictions, or InputError if it cannot be fitted.

    `budget` is the limit on steps, if that is already calibrated.
    """

    def by_budget() -> list[Prediction]:
        limit = budget or step_budget(
            calibration_runs(calibration or train, far, promise=promise), far, promise
        )
        return rival_predictions(ConstantStep(limit), test)

    has_writes = any(map(_has_known_write, test))
    return {
        "budget": by_budget,
        "constant": lambda: rival_predictions(ConstantStep.fit(train), test),
        "tfidf": lambda: tfidf(train, calibration, test, far, promise),
        "new_value": lambda: rival_predictions(NewValue(), test),
    } | ({"any_write": lambda: rival_predictions(AnyWrite(), test)} if has_writes else {})


def _has_known_write(run: Run) -> bool:
    writes = Writes(Briefing.of(run).tools)
    return any(writes.known(call.name) for step in run.steps for call in step.tool_calls)


def _risks(scorer: Scorer, runs: Sequence[Run]) -> list[list[float | None]]:
    auditor = Auditor(scorer)
    return [auditor.audit(run).risks for run in runs]
