"""Fitting the learned scorer: whether a step is the decisive error, and whether its run will fail.

Each member is first fitted with each fold of tasks held out. Those held-out risks decide which members
are kept, and they calibrate the auditor, so that the same tasks serve to train and to calibrate.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from forewarn.base.background import as_finished
from forewarn.checks.progress import STEPS
from forewarn.labelling.splits import task_folds
from forewarn.runs import Run
from forewarn.scorers.learned.members import Member, Mix, Mixes, Predictor
from forewarn.scorers.learned.scorer import FIRM_RISK, LearnedScorer, UsualBriefing, Weights, risk_of
from forewarn.training.trees.blame import Blame
from forewarn.training.trees.examples import MEASURE, TRAIT, WORD, Examples

FOLDS = 5
_FITS_AT_ONCE = 2
PARAMETERS = {
    "objective": "cross_entropy",
    "num_iterations": 200,
    "learning_rate": 0.1,
    "num_leaves": 24,
    "feature_fraction": 0.3,
    "extra_trees": True,
    "max_bin": 31,
    "feature_pre_filter": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_Recipes = dict[str, tuple[int, dict[str, Any] | None]]
"""The most particular kind of feature that a member reads, and its trees' parameters, or None if linear."""
_STEP: _Recipes = {
    "measures": (MEASURE, {}),
    "shallow": (MEASURE, {"num_leaves": 6, "num_iterations": 300, "learning_rate": 0.18}),
    "greedy": (MEASURE, {"extra_trees": False, "num_iterations": 150, "learning_rate": 0.07}),
    "traits": (TRAIT, {"num_iterations": 250}),
    "words": (WORD, {"num_iterations": 120, "learning_rate": 0.15}),
}
_RUN_TREES = {"num_leaves": 4, "num_iterations": 150, "learning_rate": 0.07, "feature_fraction": 0.1}
_RUN: _Recipes = {"outcome": (MEASURE, _RUN_TREES | {"extra_trees": False}), "linear": (WORD, None)}
_BUDGET = "budget"
# A step is more likely the error in a run that looks likely to fail.
_RUN_IN_STEP, _BUDGET_IN_RUN = 0.3, 0.7
_RUN_SHARES_OF_THE_RATE = (0.5, 0.75)
# From the most general, which holds up best on new kinds of task, to the most particular.
_ENSEMBLES = (
    ("measures", "shallow", "greedy"),
    ("measures", "traits"),
    ("traits",),
    ("traits", "words"),
    ("words",),
)


@dataclass(frozen=True)
class Fitted:
    scorer: LearnedScorer
    held_out_risks: list[list[float]]
    """For each training run, from trees that never saw its task."""
    faults: dict[str, int]
    """Each failed run's labelled or likeliest decisive step, by the run's id."""
    examples: Examples
    use_labels: bool
    stressing: Callable[[np.ndarray], LearnedScorer] | None = None
    """Fits the same members again, with each row's weight multiplied."""


def tasks_by_outcome(runs: Sequence[Run]) -> list[int]:
    """How many tasks have a success, and how many a failure. Cross-fitting needs `FOLDS` of each."""
    return [len({run.task_key for run in runs if run.succeeded == wanted}) for wanted in (True, False)]


def fit_learned(
    examples: Examples,
    chosen: Sequence[int],
    use_labels: bool = True,
    far: float = 0.05,
    key: Callable[[Run], str] = lambda run: run.task_key,
    every_step: bool = False,
) -> Fitted:
    """`chosen` are the places of the training runs. Runs with the same `key` stay in one fold."""
    if len(chosen) < len(examples.runs):
        examples = replace(examples, training=[examples.runs[index] for index in chosen])
    folds = task_folds([key(examples.runs[index]) for index in chosen], FOLDS)
    fitting = _Fitting(examples, examples.rows_of(chosen), use_labels, every_step)
    fitting.cross_fit(np.array([folds.get(key(run), -1) for run in examples.runs]))
    ensemble = fitting.best_ensemble(far)
    mixes = fitting.best_mixes(ensemble, far)

    def scorer(stress: np.ndarray | float) -> LearnedScorer:
        return LearnedScorer(fitting.weights(mixes, stress), examples.rules)

    return Fitted(
        scorer(1),
        examples.by_step(fitting.risks(mixes), chosen),
        fitting.blame.likeliest(fitting.risks({"step": Mix.evenly(ensemble)})),
        examples,
        use_labels,
        scorer,
    )


class _Fitting:
    def __init__(self, examples: Examples, rows: np.ndarray, use_labels: bool, every_step: bool) -> None:
        self._examples, self._rows, self.blame = examples, rows, Blame(examples, rows, use_labels, every_step)
        rules = examples.rules.kinds if examples.rules else []
        self._rules = {kind: examples.features.index(kind) for kind in rules if kind in examples.features}
        # Held-out margins are of each step, and then of each call of a step that has several.
        self._owner = np.concatenate([np.arange(len(rows)), examples.call_row])
        self._margins = {name: np.zeros(len(self._owner)) for name in (*_STEP, *_RUN, _BUDGET)}
        self._firm = np.zeros(len(rows), dtype=bool)
        """Whether a row breaks a rule that no other fold's success broke."""

    def cross_fit(self, run_folds: np.ndarray) -> None:
        examples, folds = self._examples, run_folds[self._examples.run]

        def fill(fold: int) -> None:
            held, rest = self._rows & (folds == fold), self._rows & (folds != fold)
            values = sparse.vstack([examples.values[held], examples.call_values[held[examples.call_row]]])
            for member in self._fit(rest, self._margins):
                self._margins[member.name][held[self._owner]] = Predictor(member).margins(values)
            firm = [own for kind, own in self._rules.items() if kind not in self._excused_rules(rest)]
            self._firm[held] = examples.values[held][:, firm].getnnz(1) > 0

        list(as_finished(fill, sorted(set(folds[self._rows])), _FITS_AT_ONCE))

    def risks(self, mixes: Mixes) -> np.ndarray:
        """Held out, for each row."""
        return np.where(self._firm, FIRM_RISK, risk_of(self._highest(mixes.values())))

    def _highest(self, mixes: Iterable[Mix]) -> np.ndarray:
        highest = np.full(len(self._rows), -np.inf)
        np.maximum.at(highest, self._owner, np.max([mix.of(self._margins) for mix in mixes], axis=0))
        return highest

    def _by_task(self, mixes: Mixes, worth: np.ndarray, far: float) -> np.ndarray:
        return np.bincount(self._examples.task, self.blame.first_alarms(self.risks(mixes), far) * worth)

    def best_ensemble(self, far: float) -> Sequence[str]:
        """For the step's question. A more particular one must win clearly."""
        caught = [self._by_task({"step": Mix.evenly(own)}, self.blame.blamed, far) for own in _ENSEMBLES]
        best = 0
        for place in range(1, len(caught)):
            best = place if is_clear(caught[place] - caught[best]) else best
        return _ENSEMBLES[best]

    def best_mixes(self, ensemble: Sequence[str], far: float) -> Mixes:
        """How the two questions share the false alarms. The best way must clearly beat a budget of steps."""
        alone, run = Mix.evenly(ensemble), Mix.evenly(_RUN)
        step = Mix.evenly(ensemble, 1 - _RUN_IN_STEP)
        step.shares |= Mix.evenly(_RUN, _RUN_IN_STEP).shares
        tried: list[Mixes] = [{"step": alone}, {"step": step}]
        for share in _RUN_SHARES_OF_THE_RATE:
            level = self.blame.threshold(self._highest([step]), far * (1 - share))
            bias = level - self.blame.threshold(self._highest([run]), far * share)
            tried.append({"step": step, "run": Mix(shares=run.shares, bias=bias)})
        tried += [{"run": run}, {"run": Mix(shares=run.shares | {_BUDGET: _BUDGET_IN_RUN})}]
        best = max(tried, key=lambda mixes: self._by_task(mixes, self.blame.worth, far).sum())
        budget: Mixes = {"run": Mix.evenly([_BUDGET])}
        caught, by_budget = (self._by_task(mixes, self.blame.sure_worth, far) for mixes in (best, budget))
        return best if (caught >= by_budget).all() or is_clear(caught - by_budget) else budget

    def weights(self, mixes: Mixes, stress: np.ndarray | float) -> Weights:
        examples, rows = self._examples, self._rows & (self.blame.weight > 0)
        members = self._fit(self._rows, {name for mix in mixes.values() for name in mix.shares}, stress)
        used = np.unique(np.concatenate([member.columns for member in members]))
        for member in members:
            member.columns = np.searchsorted(used, member.columns).tolist()
        explaining = (common := examples.common_features(rows))[examples.explains[common]]
        present = (examples.values[rows][:, explaining] != 0).T
        targets, weights = self.blame.blamed[rows], self.blame.weight[rows]
        usual = np.average(targets, weights=weights)
        # Five usual steps are added to each, so that a rare finding gets no extreme rate.
        rates = (present @ (targets * weights) + 5 * usual) / (present @ weights + 5)
        excused = self._excused_rules(rows)
        return Weights(
            features=[examples.features[column] for column in used],
            members=members,
            mixes=mixes,
            fault_rates={
                examples.features[column]: round(rate, 4)
                for column, rate in zip(explaining, rates, strict=True)
            },
            usual_rate=round(usual, 4),
            firm_rules=[
                kind for kind in (examples.rules.kinds if examples.rules else ()) if kind not in excused
            ],
            writes=None if examples.writes is None else sorted(examples.writes),
            usual=UsualBriefing.of(examples.training),
            rules_hash=examples.rules.hash if examples.rules else None,
        )

    def _excused_rules(self, rows: np.ndarray) -> set[str]:
        sound = self._examples.values[rows & self.blame.succeeded & (self.blame.weight > 0)]
        return {kind for kind, column in self._rules.items() if sound[:, column].nnz}

    def _fit(self, rows: np.ndarray, names: Collection[str], stress: np.ndarray | float = 1) -> list[Member]:
        examples, blame = self._examples, self.blame
        budget = Member(name=_BUDGET, columns=[examples.features.index(STEPS)], slopes=[1], usual_terms=[0])
        # So that the longest run in training has a risk of about a half.
        budget.bias = -float(np.arcsinh(examples.step[self._rows].max() + 1))
        members = [budget] * (_BUDGET in names)
        for recipes, targets, weights in (
            (_STEP, blame.blamed, stress * blame.weight),
            (_RUN, ~blame.succeeded, stress * blame.outcome_weight),
        ):
            own = rows & (weights > 0)
            values, common = examples.values[own], examples.common_features(own)
            for name in filter(names.__contains__, recipes):
                most_particular, parameters = recipes[name]
                columns = common[examples.kinds[common] <= most_particular]
                data = values[:, columns], targets[own] * 1.0, weights[own]
                if parameters is None:
                    fields = _linear(*data, examples.kinds[columns], len(np.unique(examples.run[own])))
                else:
                    fields = {"trees": _trees(*data, parameters)}
                members.append(Member(name=name, columns=columns.tolist(), **fields))
        return members


def is_clear(gains: np.ndarray) -> bool:
    """Whether the tasks' gains add up to more than chance would give."""
    return bool(gains.sum() > 1.5 * np.sqrt((gains**2).sum()))


def restraint(steps: int) -> dict[str, float]:
    """What suits thousands of steps would let a few hundred teach nothing."""
    return {"min_data_in_leaf": int(np.clip(steps // 100, 2, 15)), "lambda_l2": np.clip(steps / 1500, 0.3, 5)}


def _trees(values: Any, targets: np.ndarray, weights: np.ndarray, parameters: dict[str, Any]) -> str:
    data = lightgbm.Dataset(values, targets, weight=weights)
    return str(lightgbm.train(PARAMETERS | parameters | restraint(len(targets)), data).model_to_string())


def _linear(
    values: Any, targets: np.ndarray, weights: np.ndarray, kinds: np.ndarray, runs: int
) -> dict[str, Any]:
    """It adds up many weak signs, such as words, which trees on a few hundred runs cannot."""
    terms, shares = values.arcsinh(), weights / weights.sum()
    means = terms.T @ shares
    spreads = np.sqrt(np.maximum(terms.power(2).T @ shares - means**2, 0))
    scales, slopes, bias = np.where(kinds == MEASURE, 1 / (spreads + 0.1), 2), np.zeros(len(kinds)), 0
    if targets.min() < targets.max():
        model = LogisticRegression(C=0.02, solver="liblinear", intercept_scaling=100, tol=1e-3)
        model.fit(terms @ sparse.diags(scales), targets, sample_weight=shares * runs)
        slopes, bias = model.coef_[0] * scales, model.intercept_[0]
    return {"slopes": slopes.tolist(), "usual_terms": (slopes * means).tolist(), "bias": bias}
