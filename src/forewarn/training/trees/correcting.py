"""Making a false alarm go away. One run among thousands teaches little, unless it weighs more."""

from dataclasses import replace

import numpy as np

from forewarn.auditor import Auditor
from forewarn.auditor.folder import Settings
from forewarn.checks.runner import check_run
from forewarn.runs import Run
from forewarn.runs.corrections import is_corrected, is_lesson
from forewarn.runs.reports import is_sound
from forewarn.scorers import Scorer
from forewarn.scorers.learned.scorer import LearnedScorer, risk_of, situation
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import Fitted

_STRESS, _ROUNDS = 4, 5
_MOST_LOST, _MOST_ADDED = 0.05, 0.005
"""The share of the catches that may go, and the share of the runs that may gain a false alarm."""


def disputed_alarms(scorer: Scorer, settings: Settings, run: Run) -> list[int]:
    """The steps with an alarm, of those that a person's label speaks of."""
    ((_, alarms),) = settings.with_alarms([(run, Auditor(scorer).audit(run).risks)])
    is_partial = is_lesson(run) and run.succeeded
    return [at for at, alarm in enumerate(alarms) if alarm and (is_sound(run.steps[at]) or not is_partial)]


def without_false_alarms(fitted: Fitted, settings: Settings) -> Fitted:
    """A cleared step gains weight until it passes. If real errors would pass too, it is remembered."""
    examples, first, stress = fitted.examples, fitted.scorer, np.ones(len(fitted.examples.run))
    cleared = {place: run for place, run in enumerate(examples.runs) if run.succeeded and is_corrected(run)}
    for _ in range(_ROUNDS):
        wrong = np.zeros(len(stress), bool)
        for place, run in cleared.items():
            if steps := disputed_alarms(fitted.scorer, settings, run):
                wrong |= (examples.run == place) & np.isin(examples.step, steps)
        if not (wrong.any() and fitted.stressing):
            break
        stress[wrong] *= _STRESS
        scorer = fitted.stressing(stress)
        (caught, stopped), (before, usual) = (_alarmed(own, examples, settings) for own in (scorer, first))
        # The threshold was set without this stress, so it holds only while other runs fare as they did.
        if caught < before * (1 - _MOST_LOST) or stopped > usual + _MOST_ADDED * len(examples.runs):
            break
        fitted = replace(fitted, scorer=scorer)
    left = (key for run in cleared.values() for key in _situations(fitted, settings, run))
    weights = fitted.scorer.weights.model_copy(update={"cleared": sorted(set(left))})
    return replace(fitted, scorer=LearnedScorer(weights, examples.rules)) if weights.cleared else fitted


def _situations(fitted: Fitted, settings: Settings, run: Run) -> list[str]:
    """Of the cleared steps that still get an alarm."""
    steps, examples = disputed_alarms(fitted.scorer, settings, run), fitted.examples
    findings = enumerate(check_run(run, examples.rules, examples.writes) if steps else ())
    return [situation(run.steps[at], found) for at, found in findings if found and at in steps]


def _alarmed(scorer: LearnedScorer, examples: Examples, settings: Settings) -> tuple[int, int]:
    """How many of the failed training runs get an alarm, and how many of the others."""
    alarmed = set(examples.run[risk_of(examples.margins(scorer)) > settings.threshold])
    return (caught := sum(examples.runs[place].failed for place in alarmed)), len(alarmed) - caught
