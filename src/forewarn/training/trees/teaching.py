"""What boosted trees teach a language model: which facts to read, and how risky each step is."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.linear_model import orthogonal_mp
from sklearn.preprocessing import scale

from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.scorers.language.noting import Fact, Sign
from forewarn.training.trees.blame import Blame
from forewarn.training.trees.examples import WORD, Examples
from forewarn.training.trees.fitting import FOLDS, PARAMETERS, fit_learned, restraint, tasks_by_outcome

_Branch = tuple[tuple[int, float, bool], ...]
"""A way down a tree: each column that it tests, the limit, and whether the value is above it."""

_CANDIDATES, _MOST_STEPS = 2000, 20_000
# With few bins, the trees return to the same few limits.
_PARAMETERS = PARAMETERS | {"num_leaves": 20, "max_bin": 15, "extra_trees": False}


class Teacher:
    """Nothing is fitted until it is asked for."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs

    def check_runs(self) -> None:
        tasks = tasks_by_outcome(self.runs)
        if min(tasks) < FOLDS:
            raise InputError(
                f"the trees need {FOLDS} training tasks with a success and {FOLDS} with a failure, "
                f"and there are {tasks[0]} and {tasks[1]}; add runs, or signs=0 bppo.teacher_share=0"
            )

    @cached_property
    def _examples(self) -> Examples:
        self.check_runs()
        return Examples.of(self.runs)

    @cached_property
    def risks(self) -> dict[str, list[float]]:
        """For each run's id, its steps' risks from trees that never saw its task."""
        fitted = fit_learned(self._examples, range(len(self.runs)), every_step=True)
        return {run.id: own for run, own in zip(self.runs, fitted.held_out_risks, strict=True)}

    def signs(self, words: Sequence[str]) -> list[Sign]:
        """The sets of facts that together say most about a step, a word for each.

        A small model is slow to learn which facts matter only together, and quick to weigh ready sets.
        """
        examples = self._examples
        blame = Blame(examples, np.ones(len(examples.run), dtype=bool), use_labels=True, every_step=True)
        rows = blame.weight > 0
        columns = (common := examples.common_features(rows))[examples.kinds[common] != WORD]
        values = examples.values[rows][:, columns].tocsc()
        held_out = [
            self.risks[self.runs[run].id][step] for run, step in zip(examples.run, examples.step, strict=True)
        ]
        data = lightgbm.Dataset(
            values, (blame.blamed + np.array(held_out))[rows] / 2, weight=blame.weight[rows]
        )
        trees = lightgbm.train(_PARAMETERS | restraint(rows.sum()), data)
        gains = defaultdict[_Branch, float](float)
        for tree in trees.dump_model()["tree_info"]:
            for branch, gain in _branches(tree["tree_structure"]):
                gains[branch] += gain
        candidates = sorted(gains, key=gains.__getitem__, reverse=True)[:_CANDIDATES]
        sample = values[:: 1 + values.shape[0] // _MOST_STEPS]
        margins = logit(np.clip(trees.predict(sample), 0.02, 0.98))
        return [
            Sign(
                word=word,
                facts=[
                    Fact(feature=examples.features[columns[column]], limit=_rounded(limit), above=above)
                    for column, limit, above in branch
                ],
            )
            for word, branch in zip(
                words, _most_telling(candidates, sample, margins, len(words)), strict=False
            )
        ]


def _rounded(limit: float) -> float:
    """Downwards, since LightGBM parts negative values from zero at -1e-35."""
    return math.floor(limit * 1e6) / 1e6


def _branches(node: dict[str, Any], path: _Branch = ()) -> Iterator[tuple[_Branch, float]]:
    """The way to each node below this one, and what its last split gained."""
    if "split_gain" not in node:
        return
    column = node["split_feature"]
    for above, child in ((False, node["left_child"]), (True, node["right_child"])):
        # A later split of the same feature on the same side is the stricter one.
        kept = (fact for fact in path if (fact[0], fact[2]) != (column, above))
        branch = tuple(sorted([*kept, (column, node["threshold"], above)]))
        yield branch, node["split_gain"]
        yield from _branches(child, branch)


def _most_telling(
    branches: Sequence[_Branch], values: sparse.csc_matrix, margins: np.ndarray, count: int
) -> list[_Branch]:
    """Each adds most to what those before it explain of the margins. A common one would cost many tokens."""
    column_of = cache(lambda column: values[:, column].toarray()[:, 0])
    holds = {
        branch: np.all([(column_of(column) > limit) == above for column, limit, above in branch], axis=0)
        for branch in branches
    }
    if not (rare := [branch for branch in branches if 0 < holds[branch].mean() <= 0.5]):
        return []
    table = scale(np.column_stack([holds[branch] for branch in rare]).astype(float))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        # It warns when fewer than `count` explain everything.
        weights = orthogonal_mp(
            table, margins - margins.mean(), n_nonzero_coefs=min(count, len(rare)), precompute=True
        )
    return [rare[place] for place in np.flatnonzero(weights)]
