"""Fitting a cascade to what the trees miss, on runs whose tasks neither of its scorers has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from forewarn.auditor.folder import Calibration
from forewarn.base.errors import InputError
from forewarn.base.progress import log_counts, tracked
from forewarn.labelling.splits import task_folds
from forewarn.runs.briefing import Briefing, as_read
from forewarn.scorers import Scorer
from forewarn.scorers.cascade import Blend, logit
from forewarn.scorers.guarded import guarded
from forewarn.scorers.learned.scorer import FIRM_RISK
from forewarn.training.trees.blame import Blame
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import FOLDS, Fitted, is_clear

# The band runs from the threshold for this many times the wanted rate to that for this fraction of it.
_BAND = 4
# A hosted model now and then refuses a prompt or garbles its answer.
_UNANSWERED = 0.05
_TIE_DRAWS = 5


@dataclass(frozen=True)
class Trial:
    blend: Blend
    risks: dict[str, list[float]]
    """The cascade's, by the run's id. After a step above the band, they are the trees'."""
    helps: bool
    """Whether the model clearly gains, on tasks that did not set its weight."""
    figures: str


def try_model(
    costly: Scorer, fitted: Fitted, cheap: Mapping[str, Sequence[float]], held: Calibration
) -> Trial:
    """`cheap` are the trees' held-out risks by the run's id, and `held` is their calibration there."""
    examples, runs, far = fitted.examples, fitted.examples.runs, held.far
    briefings = {place: Briefing.of(run) for place, run in enumerate(runs) if run.id in cheap}
    rows, trees = examples.rows_of(places := list(briefings)), np.zeros(len(examples.run))
    for row in np.flatnonzero(rows):
        trees[row] = cheap[runs[examples.run[row]].id][examples.step[row]]
    blame, bands, judged = Blame(examples, rows, fitted.use_labels), dict[str, tuple[float, float]](), []
    for domain in held.domains.values():
        own = examples.rows_of([place for place in places if held.domain_of(briefings[place]) is domain])
        judged.append((Blame(examples, own, fitted.use_labels), own))
        bands |= dict.fromkeys(domain.marks, _band(judged[-1][0], trees, far))
        rows = rows & ~own
    # As in calibration, all the runs set the threshold of those that have none of their own.
    judged.append((blame, rows))
    low, high = _band(blame, trees, far)
    blend = Blend(low=low, high=high, bands=bands)
    local = {place: blend.for_run(briefing) for place, briefing in briefings.items()}
    opinions = _opinions(costly, examples, trees, local)

    def joined(terms: dict[str, float]) -> np.ndarray:
        risks, blends = trees.copy(), {place: own.model_copy(update=terms) for place, own in local.items()}
        for row, opinion in opinions.items():
            own = blends[examples.run[row]]
            # A step with no opinion can only raise the threshold and lower the gain.
            worst = own.high if blame.succeeded[row] else own.low
            risks[row] = worst if opinion is None else own.risk(trees[row], opinion)
        return risks

    fold_of = task_folds((runs[place].task_key for place in places), FOLDS)
    folds = np.array([fold_of.get(run.task_key, 0) for run in runs])[examples.run]
    margins = {row: (logit(trees[row]), logit(own)) for row, own in opinions.items() if own is not None}
    # No row is in the last fold, so all of them teach the final terms.
    *crossed, terms = (_terms(examples, blame, margins, folds != fold) for fold in range(FOLDS + 1))

    def caught(risks: np.ndarray) -> np.ndarray:
        return np.sum([group.first_alarms(risks, far) * own for group, own in judged], 0) * ~blame.succeeded

    # Tied risks leave false alarms unspent, and even noise would seem to gain by spending them.
    untied = trees * (1 - 1e-9 * np.random.default_rng(0).random((_TIE_DRAWS, len(trees))))
    alone = np.mean([caught(own) for own in untied], axis=0)
    both = caught(np.choose(folds, [joined(own) for own in crossed]))
    gains = np.bincount(examples.task, (both - alone) * blame.worth)
    point = 100 / max(1, failed := sum(runs[place].failed for place in places))
    return Trial(
        blend.model_copy(update=terms),
        dict(zip((runs[place].id for place in places), examples.by_step(joined(terms), places), strict=True)),
        is_clear(gains),
        f"Of {failed:,} failed runs in validation, the trees catch {point * alone.sum():.1f}% alone and "
        f"{point * both.sum():.1f}% with it. Counting a timely alarm for more, the gain is "
        f"{point * gains.sum():+.1f} points, with a standard error of {point * np.linalg.norm(gains):.1f}.",
    )


def _band(blame: Blame, trees: np.ndarray, far: float) -> tuple[float, float]:
    """It holds the steps that are tied at its lower edge, and none that breaks a firm rule."""
    low, high = (min(blame.threshold(trees, rate), FIRM_RISK - 1e-6) for rate in (far * _BAND, far / _BAND))
    return 0.99 * low, high


def _opinions(
    costly: Scorer, examples: Examples, trees: np.ndarray, local: Mapping[int, Blend]
) -> dict[int, float | None]:
    """By row. Each run is read in order, which reuses the model's cache, until the trees alarm for sure."""
    doubtful, alarmed = [], set()
    for row, place in enumerate(examples.run):
        if place in local and place not in alarmed:
            if local[place].is_doubtful(trees[row]):
                doubtful.append(row)
            elif trees[row] > local[place].high:
                alarmed.add(place)
    opinions, failures = {}, []
    for row in tracked(doubtful, "doubtful steps"):
        run, step = examples.runs[examples.run[row]], examples.step[row]
        score = guarded(costly.score, Briefing.of(run).run([as_read(item) for item in run.steps[: step + 1]]))
        opinions[row] = score.risk
        failures += [f"run {run.id}, step {step}: {score.reason}"] * (score.risk is None)
        if len(failures) > _UNANSWERED * len(doubtful):
            raise InputError(f"{failures[0]}; fix that and repeat the command")
    log_counts({"doubtful steps that the model did not judge": len(failures)})
    return opinions


def _terms(
    examples: Examples, blame: Blame, margins: Mapping[int, tuple[float, float]], teaches: np.ndarray
) -> dict[str, float]:
    """A logistic regression on the model's margin, with the trees' as its offset."""
    if not margins:
        return {}
    rows, both = list(margins), np.array(list(margins.values()))
    run, (base, added) = examples.run[rows], (both - both.mean(0)).T
    # With no label, a run's steps share its outcome.
    targets = np.where(blame.has_label, blame.blamed, ~blame.succeeded)[rows]
    shares = np.where(blame.has_label[rows], blame.weight[rows], 1 / np.bincount(run)[run]) * teaches[rows]

    def loss(terms: np.ndarray) -> float:
        margin = base + terms[0] * added + terms[1]
        return float(shares @ (np.logaddexp(0, margin) - targets * margin) + terms[0] ** 2 / 2)

    # A negative weight would be noise, and would make a warning lower the risk.
    weight = float(minimize(loss, [0, 0], bounds=[(0, None), (None, None)]).x[0])
    # A bias changes no step's rank. One that centres the band keeps the folds' risks comparable.
    return {"costly_weight": weight, "bias": -float(both.mean(0) @ [1, weight])}
