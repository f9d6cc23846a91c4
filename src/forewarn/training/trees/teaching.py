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
from scipy.special import expit
from sklearn.linear_model import orthogonal_mp
from sklearn.preprocessing import scale

from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.scorers.language.noting import Fact, Sign
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import FOLDS, PARAMETERS, fit_learned, restraint, tasks_by_outcome

_Branch = tuple[tuple[int, float, bool], ...]
"""A way down a tree: each column that it tests, the limit, and whether the value is above it."""

_CANDIDATES, _MOST_STEPS = 2000, 20_000
# Beyond these a margin decides nothing, and no sign should be spent on it.
_SURE_MARGINS = (-4, 5)
_PARAMETERS = PARAMETERS | {"objective": "l2", "num_iterations": 250, "learning_rate": 0.15, "num_leaves": 8}
# With few bins, the trees return to the same few limits.
_PARAMETERS |= {"max_bin": 15, "extra_trees": False}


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
    def _margins(self) -> np.ndarray:
        """For each row. Held-out ones are from other trees in each fold, so no student could match them."""
        examples = self._examples
        return examples.margins(fit_learned(examples, range(len(self.runs)), every_step=True).scorer)

    @cached_property
    def risks(self) -> dict[str, list[float]]:
        """For each run's id, its steps' risks."""
        by_step = self._examples.by_step(expit(self._margins), range(len(self.runs)))
        return {run.id: own for run, own in zip(self.runs, by_step, strict=True)}

    def signs(self, words: Sequence[str]) -> list[Sign]:
        """The sets of facts that together say most about a step, a word for each.

        A small model is slow to learn which facts matter only together, and quick to weigh ready sets.
        """
        examples, margins = self._examples, np.clip(self._margins, *_SURE_MARGINS)
        columns = examples.common_features(np.ones(len(margins), dtype=bool))
        values = examples.values[:, columns].tocsc()
        trees = lightgbm.train(_PARAMETERS | restraint(len(margins)), lightgbm.Dataset(values, margins))
        gains = defaultdict[_Branch, float](float)
        for tree in trees.dump_model()["tree_info"]:
            for branch, gain in _branches(tree["tree_structure"]):
                gains[branch] += gain
        candidates = sorted(gains, key=gains.__getitem__, reverse=True)[:_CANDIDATES]
        sample = slice(None, None, 1 + len(margins) // _MOST_STEPS)
        telling = _most_telling(candidates, values[sample], margins[sample], len(words))
        return [
            Sign(
                word=word,
                facts=[
                    Fact(feature=examples.features[columns[column]], limit=_rounded(limit), above=above)
                    for column, limit, above in branch
                ],
            )
            for word, branch in zip(words, telling, strict=False)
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
