"""Making a false alarm go away. One run among thousands teaches little, unless it weighs more."""

from dataclasses import replace

import numpy as np

from forewarn.auditor import Auditor
from forewarn.auditor.folder import Settings
from forewarn.runs import Run
from forewarn.runs.corrections import is_corrected, is_lesson
from forewarn.runs.reports import is_sound
from forewarn.scorers import Scorer
from forewarn.scorers.learned.scorer import LearnedScorer, risk_of
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import Fitted

_STRESS, _ROUNDS = 4, 5
_CATCHES_KEPT = 0.95


def disputed_alarms(scorer: Scorer, settings: Settings, run: Run) -> list[int]:
    """The steps with an alarm, of those that a person's label speaks of."""
    ((_, alarms),) = settings.with_alarms([(run, Auditor(scorer).audit(run).risks)])
    is_partial = is_lesson(run) and run.succeeded
    return [at for at, alarm in enumerate(alarms) if alarm and (is_sound(run.steps[at]) or not is_partial)]


def without_false_alarms(fitted: Fitted, settings: Settings) -> Fitted:
    """A cleared step gains weight until it passes, unless real errors like it would pass too."""
    examples, stress = fitted.examples, np.ones(len(fitted.examples.run))
    cleared = {place: run for place, run in enumerate(examples.runs) if run.succeeded and is_corrected(run)}
    first = fitted.scorer
    for _ in range(_ROUNDS):
        wrong = np.zeros(len(stress), bool)
        for place, run in cleared.items():
            if steps := disputed_alarms(fitted.scorer, settings, run):
                wrong |= (examples.run == place) & np.isin(examples.step, steps)
        if not (wrong.any() and fitted.stressing):
            break
        stress[wrong] *= _STRESS
        scorer = fitted.stressing(stress)
        if _catches(scorer, examples, settings) < _CATCHES_KEPT * _catches(first, examples, settings):
            break
        fitted = replace(fitted, scorer=scorer)
    return fitted


def _catches(scorer: LearnedScorer, examples: Examples, settings: Settings) -> int:
    places = {name: place for place, name in enumerate(examples.features)}
    margins = scorer.margins(examples.values[:, [places[name] for name in scorer.weights.features]])
    alarmed = examples.run[risk_of(np.max(list(margins.values()), axis=0)) > settings.threshold]
    return sum(examples.runs[place].failed for place in set(alarmed))
