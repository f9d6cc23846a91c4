"""The checks' findings on many runs, as one table with a row for each step of an agent's."""

from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from forewarn.base.cores import on_all_cores
from forewarn.base.errors import InputError
from forewarn.base.progress import tracked
from forewarn.checks.evidence import Findings
from forewarn.checks.people import personal_stems
from forewarn.checks.rules import Rules
from forewarn.checks.runner import check_run
from forewarn.checks.shape import word_of
from forewarn.runs import Run
from forewarn.runs.references import accepted_calls
from forewarn.scorers.learned.scorer import LearnedScorer, feature_values

MEASURE, TRAIT, WORD = range(3)
_FEWEST_TASKS = np.array([1, 4, 8])
"""That a measure, a trait and a word must occur in. A rarer one would teach its tasks by heart."""
_MOST_FEATURES = 2500


@dataclass(frozen=True)
class Examples:
    runs: Sequence[Run]
    rules: Rules | None
    writes: Collection[str] | None
    features: list[str]
    kinds: np.ndarray
    """For each feature: MEASURE, TRAIT or WORD."""
    explains: np.ndarray
    """For each feature, whether it is a kind of evidence."""
    values: sparse.csr_matrix
    run: np.ndarray
    step: np.ndarray
    changed: np.ndarray
    """For each row, whether it made a write that its tool accepted. Only training may know that."""
    call_values: sparse.csr_matrix
    """A row for each call of a step with several. Live, a step is as risky as its riskiest row."""
    call_row: np.ndarray
    """For each of those, its step's row."""
    training: Sequence[Run]
    """The runs that may shape the scorer. Any others are only scored."""

    @classmethod
    def of(
        cls, runs: Sequence[Run], rules: Rules | None = None, writes: Collection[str] | None = None
    ) -> Self:
        places: dict[str, int] = {}
        measures, explaining, rows = set[str](), set[str](), list[tuple[int, int, bool]]()
        columns, values, ends = array("i"), array("f"), [0]
        owners = list[int]()

        def checked(index: int) -> list[Findings | None]:
            try:
                return list(check_run(runs[index], rules, writes))
            except InputError as error:
                raise InputError(f"run {runs[index].id}: {error}") from None

        for index, findings in on_all_cores(checked, tracked(range(len(runs)), "checking runs"), not rules):
            accepted = {(number, call.name) for number, call in accepted_calls(runs[index].steps)}
            for number, found in enumerate(findings):
                if found is None:
                    continue
                for part in (found, *found.by_call):
                    row = feature_values(part)
                    columns.extend(places.setdefault(name, len(places)) for name in row)
                    values.extend(row.values())
                    ends.append(len(columns))
                    owners.append(len(rows))
                    measures.update(part.measures)
                    explaining.update(item.kind for item in part.evidence)
                rows.append((index, number, any((number, name) in accepted for name in found.writes)))
        if not rows:
            raise InputError("no run has a step by an agent; check the speakers with `forewarn data check`")
        table = sparse.csr_matrix((values, columns, ends), shape=(len(owners), len(places)), dtype=np.float32)
        table.eliminate_zeros()
        # By name, so that the trees depend on neither the hash seed nor the runs that they never see.
        names = sorted(places)
        table = table[:, [places[name] for name in names]]
        table.sort_indices()
        kinds = np.array(
            [MEASURE if name in measures else WORD if word_of(name) else TRAIT for name in names]
        )
        run_of, step_of, changed = np.array(rows).T
        explains = np.array([name in explaining for name in names])
        is_step = np.diff(owners, prepend=-1) > 0
        by_step = table[is_step], run_of, step_of, changed.astype(bool)
        by_call = table[~is_step], np.array(owners)[~is_step]
        return cls(runs, rules, writes, names, kinds, explains, *by_step, *by_call, runs)

    @cached_property
    def _is_impersonal(self) -> np.ndarray:
        personal = personal_stems(self.training)
        return np.array([word_of(name) not in personal for name in self.features])

    @cached_property
    def task(self) -> np.ndarray:
        """For each row, a number for its task."""
        return np.unique([run.task_key for run in self.runs], return_inverse=True)[1][self.run]

    def common_features(self, rows: np.ndarray) -> np.ndarray:
        tasks = self.task[rows]
        by_task = sparse.csr_matrix((np.ones(len(tasks)), (tasks, np.arange(len(tasks)))))
        spread = (by_task @ abs(self.values[rows])).getnnz(axis=0)
        enough = np.flatnonzero((spread >= _FEWEST_TASKS[self.kinds]) & self._is_impersonal)
        ranked = enough[np.lexsort((-spread[enough], self.kinds[enough] != MEASURE))]
        return np.sort(ranked[:_MOST_FEATURES])

    def margins(self, scorer: LearnedScorer) -> np.ndarray:
        """For each row, from a scorer that was fitted on these."""
        places = {name: place for place, name in enumerate(self.features)}
        rows = self.values[:, [places[name] for name in scorer.weights.features]]
        return np.max(list(scorer.margins(rows).values()), axis=0)

    def rows_of(self, runs: Sequence[int]) -> np.ndarray:
        return np.isin(self.run, list(runs))

    def by_step(self, row_risks: np.ndarray, runs: Sequence[int]) -> list[list[float]]:
        """With 0 for the steps that have no row."""
        risks = {index: [0.0] * len(self.runs[index].steps) for index in runs}
        for row in np.flatnonzero(self.rows_of(runs)):
            risks[self.run[row]][self.step[row]] = float(row_risks[row])
        return [risks[index] for index in runs]
