"""What boosted trees teach a language model: which measures to read, and how risky each step is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np

from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.scorers.language.noting import Sign
from forewarn.training.trees.blame import Blame
from forewarn.training.trees.examples import MEASURE, Examples
from forewarn.training.trees.fitting import FOLDS, fit_learned, tasks_by_outcome

# With few bins, the trees return to the same few limits.
_PARAMETERS = {
    "objective": "cross_entropy",
    "num_iterations": 150,
    "num_leaves": 12,
    "max_bin": 8,
    "min_data_in_bin": 10,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class Teacher:
    """Nothing is fitted until it is asked for."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs

    @cached_property
    def _examples(self) -> Examples:
        tasks = tasks_by_outcome(self._runs)
        if min(tasks) < FOLDS:
            raise InputError(
                f"the trees need {FOLDS} training tasks with a success and {FOLDS} with a failure, "
                f"and there are {tasks[0]} and {tasks[1]}; add runs, or signs=0 bppo.teacher_share=0"
            )
        return Examples.of(self._runs)

    @cached_property
    def risks(self) -> dict[str, list[float]]:
        """For each run's id, its steps' risks from trees that never saw its task."""
        fitted = fit_learned(self._examples, range(len(self._runs)), every_step=True)
        return {run.id: own for run, own in zip(self._runs, fitted.held_out_risks, strict=True)}

    def signs(self, words: Sequence[str]) -> list[Sign]:
        """The most telling limits on measures, a word for each. Marking the rarer side saves tokens."""
        examples = self._examples
        blame = Blame(examples, np.ones(len(examples.run), dtype=bool), use_labels=True, every_step=True)
        rows, columns = blame.weight > 0, np.flatnonzero(examples.kinds == MEASURE)
        values = examples.values[rows][:, columns].toarray()
        held_out = [
            self.risks[self._runs[run].id][step]
            for run, step in zip(examples.run, examples.step, strict=True)
        ]
        data = lightgbm.Dataset(
            values, (blame.blamed + np.array(held_out))[rows] / 2, weight=blame.weight[rows]
        )
        gains = Counter[tuple[int, float]]()
        for tree in lightgbm.train(_PARAMETERS, data).dump_model()["tree_info"]:
            for split in _splits(tree["tree_structure"]):
                gains[split["split_feature"], split["threshold"]] += split["split_gain"]
        return [
            Sign(
                word=word,
                measure=examples.features[columns[column]],
                limit=round(limit, 6),
                above=bool((values[:, column] > limit).mean() <= 0.5),
            )
            for word, ((column, limit), _) in zip(words, gains.most_common(), strict=False)
        ]


def _splits(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "split_gain" in node:
        yield node
        yield from _splits(node["left_child"])
        yield from _splits(node["right_child"])
