"""Fitting a cascade, on runs whose tasks neither of its scorers has seen."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from forewarn.base.errors import InputError
from forewarn.base.progress import log_counts, tracked
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing, as_read
from forewarn.scorers import Score, Scorer
from forewarn.scorers.cascade import Blend, logit
from forewarn.scorers.guarded import guarded

# The band runs from the threshold for this many times the wanted rate to that for this fraction of it.
_BAND = 4
# A hosted model now and then refuses a prompt or garbles its answer.
_UNANSWERED = 0.05


def fit_blend(
    costly: Scorer,
    runs: Sequence[Run],
    cheap_risks: Sequence[Sequence[float]],
    faults: Mapping[str, int],
    far: float,
) -> tuple[Blend, list[list[float]]]:
    """Also the cascade's risks, up to each run's decisive step. `faults` has that step by the run's id."""
    peaks = [max(risks) for run, risks in zip(runs, cheap_risks, strict=True) if run.succeeded]
    low, high = np.quantile(peaks, [max(0, 1 - far * _BAND), 1 - far / _BAND])
    blend = Blend(low=low, high=high)
    risks = [
        list(own[: faults.get(run.id, len(own)) + 1]) for run, own in zip(runs, cheap_risks, strict=True)
    ]
    doubtful = [
        (index, step)
        for index, own in enumerate(risks)
        for step, risk in enumerate(own)
        if blend.is_doubtful(risk)
    ]
    asked = {place: _score(costly, runs[place[0]], place[1]) for place in tracked(doubtful, "doubtful steps")}
    failures = [(place, score.reason) for place, score in asked.items() if score.risk is None]
    if len(failures) > _UNANSWERED * len(asked):
        (index, step), cause = failures[0]
        raise InputError(f"run {runs[index].id}, step {step}: {cause}; fix that and repeat the command")
    log_counts({"doubtful steps that the model did not judge": len(failures)})
    # A step with no opinion takes the band's top, which can only raise the threshold.
    for (index, step), _ in failures:
        risks[index][step] = float(high)
    doubtful = [place for place in doubtful if asked[place].risk is not None]
    opinions = [(risks[index][step], asked[index, step].risk or 0.0) for index, step in doubtful]
    wrong = [faults.get(runs[index].id) == step for index, step in doubtful]
    if len(set(wrong)) == 2:
        margins = np.vectorize(logit)(opinions)
        fitted = LogisticRegression().fit(margins, wrong)
        # A negative weight would be noise, and would make a warning lower the risk.
        weights = np.maximum(fitted.coef_[0], [0.01, 0])
        bias = fitted.intercept_[0] + margins.mean(0) @ (fitted.coef_[0] - weights)
        blend = Blend(low=low, high=high, cheap_weight=weights[0], costly_weight=weights[1], bias=bias)
    for (index, step), both in zip(doubtful, opinions, strict=True):
        risks[index][step] = blend.risk(*both)
    return blend, risks


def _score(scorer: Scorer, run: Run, step: int) -> Score:
    return guarded(scorer.score, Briefing.of(run).run([as_read(item) for item in run.steps[: step + 1]]))
