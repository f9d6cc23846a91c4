"""Fitting the learned scorer: the chance that a step is the decisive error, given that none before it was.

Each set of trees is first fitted with each fold of tasks held out. Those held-out risks decide which sets
are kept, and they calibrate the auditor, so that the same tasks serve to train and to calibrate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from forewarn.base.background import as_finished
from forewarn.labelling.splits import task_folds
from forewarn.runs import Run
from forewarn.scorers.learned.scorer import FIRM_RISK, LearnedScorer, Member, Weights, risk_of
from forewarn.training.trees.blame import Blame
from forewarn.training.trees.examples import MEASURE, TRAIT, WORD, Examples

FOLDS = 5
_FITS_AT_ONCE = 2
_FEWEST_TASKS = np.array([1, 4, 8])
"""That a measure, a trait and a word must occur in. A rarer one would teach its tasks by heart."""
_MOST_FEATURES = 2500
_PARAMETERS = {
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
_MEMBERS: dict[str, tuple[int, dict[str, Any]]] = {
    "measures": (MEASURE, {}),
    "shallow": (MEASURE, {"num_leaves": 6, "num_iterations": 300, "learning_rate": 0.18}),
    "greedy": (MEASURE, {"extra_trees": False, "num_iterations": 150, "learning_rate": 0.07}),
    "traits": (TRAIT, {"num_iterations": 250}),
    "words": (WORD, {"num_iterations": 120, "learning_rate": 0.15}),
}
"""The most particular kind of feature that each set of trees reads, and its own parameters."""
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


def has_failed(run: Run) -> bool:
    return run.outcome == "failure" or run.fault_step is not None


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
    fitting = _Fitting(examples, examples.rows_of(chosen), use_labels, every_step)
    folds = task_folds([key(examples.runs[index]) for index in chosen], FOLDS)
    ensemble, risks = fitting.best_ensemble(np.array([folds.get(key(run), -1) for run in examples.runs]), far)
    scorer = LearnedScorer(fitting.weights(ensemble), examples.rules)
    return Fitted(scorer, examples.by_step(risks, chosen), fitting.blame.likeliest(risks))


class _Fitting:
    def __init__(self, examples: Examples, rows: np.ndarray, use_labels: bool, every_step: bool) -> None:
        self._examples, self._rows, self.blame = examples, rows, Blame(examples, rows, use_labels, every_step)
        self._task = np.unique([run.task_key for run in examples.runs], return_inverse=True)[1][examples.run]
        rules = examples.rules.kinds if examples.rules else []
        self._rules = {kind: examples.features.index(kind) for kind in rules if kind in examples.features}

    def best_ensemble(self, run_folds: np.ndarray, far: float) -> tuple[Sequence[str], np.ndarray]:
        """With its held-out risks. A more particular one must win by more than chance would give."""
        margins, firm = self._cross_fitted(run_folds[self._examples.run])
        risks = [
            np.where(firm, FIRM_RISK, risk_of(np.mean([margins[name] for name in ensemble], axis=0)))
            for ensemble in _ENSEMBLES
        ]
        caught, best = [np.bincount(self._task, self.blame.caught(own, far)) for own in risks], 0
        for place in range(1, len(risks)):
            gains = caught[place] - caught[best]
            best = place if gains.sum() > 1.5 * np.sqrt((gains**2).sum()) else best
        return _ENSEMBLES[best], risks[best]

    def weights(self, ensemble: Sequence[str]) -> Weights:
        examples, rows = self._examples, self._rows & (self.blame.weight > 0)
        members = self._fit(rows, ensemble)
        used = np.unique(np.concatenate([columns for columns, _ in members.values()]))
        explaining = (common := self._common_features(rows))[examples.explains[common]]
        present = (examples.values[rows][:, explaining] != 0).T
        targets, weights = self.blame.blamed[rows], self.blame.weight[rows]
        usual = np.average(targets, weights=weights)
        # Five usual steps are added to each, so that a rare finding gets no extreme rate.
        rates = (present @ (targets * weights) + 5 * usual) / (present @ weights + 5)
        excused = self._excused_rules(rows)
        return Weights(
            features=[examples.features[column] for column in used],
            members=[
                Member(
                    name=name, columns=np.searchsorted(used, columns).tolist(), trees=trees.model_to_string()
                )
                for name, (columns, trees) in members.items()
            ],
            fault_rates={
                examples.features[column]: round(rate, 4)
                for column, rate in zip(explaining, rates, strict=True)
            },
            usual_rate=round(usual, 4),
            firm_rules=[
                kind for kind in (examples.rules.kinds if examples.rules else ()) if kind not in excused
            ],
            writes=None if examples.writes is None else sorted(examples.writes),
            rules_hash=examples.rules.hash if examples.rules else None,
        )

    def _cross_fitted(self, folds: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each member's margins, and whether a row breaks a rule that no other fold's success broke."""
        margins, firm = {name: np.zeros(len(folds)) for name in _MEMBERS}, np.zeros(len(folds), dtype=bool)

        def fill(fold: int) -> None:
            held, rest = self._rows & (folds == fold), self._rows & (folds != fold) & (self.blame.weight > 0)
            values, excused = self._examples.values[held], self._excused_rules(rest)
            for name, (columns, trees) in self._fit(rest, list(_MEMBERS)).items():
                margins[name][held] = trees.predict(values[:, columns], raw_score=True, num_threads=1)
            firm[held] = (
                values[:, [own for kind, own in self._rules.items() if kind not in excused]].getnnz(1) > 0
            )

        list(as_finished(fill, sorted(set(folds[self._rows])), _FITS_AT_ONCE))
        return margins, firm

    def _excused_rules(self, rows: np.ndarray) -> set[str]:
        sound = self._examples.values[rows & self.blame.succeeded]
        return {kind for kind, column in self._rules.items() if sound[:, column].nnz}

    def _fit(self, rows: np.ndarray, names: Sequence[str]) -> dict[str, tuple[np.ndarray, lightgbm.Booster]]:
        values, common = self._examples.values[rows], self._common_features(rows)
        # Restraint that suits thousands of steps would let a few hundred teach nothing.
        size, members = rows.sum(), {}
        restraint = {
            "min_data_in_leaf": int(np.clip(size // 100, 2, 15)),
            "lambda_l2": np.clip(size / 1500, 0.3, 5),
        }
        for name in names:
            most_particular, own = _MEMBERS[name]
            columns = common[self._examples.kinds[common] <= most_particular]
            data = lightgbm.Dataset(
                values[:, columns], self.blame.blamed[rows] * 1.0, weight=self.blame.weight[rows]
            )
            members[name] = (
                columns,
                lightgbm.train(_PARAMETERS | own | restraint, data),
            )
        return members

    def _common_features(self, rows: np.ndarray) -> np.ndarray:
        examples, tasks = self._examples, self._task[rows]
        by_task = sparse.csr_matrix((np.ones(len(tasks)), (tasks, np.arange(len(tasks)))))
        spread = (by_task @ abs(examples.values[rows])).getnnz(axis=0)
        enough = np.flatnonzero(spread >= _FEWEST_TASKS[examples.kinds])
        ranked = enough[np.lexsort((-spread[enough], examples.kinds[enough] != MEASURE))]
        return np.sort(ranked[:_MOST_FEATURES])
