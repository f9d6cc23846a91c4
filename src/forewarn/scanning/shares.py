"""The scanned runs as columns, and shares of them with intervals that allow for runs of one task."""

import math
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forewarn.evaluation.intervals import Z, wilson
from forewarn.runs.schema import text_key

Counts = NDArray[np.int64]
"""How many runs, for each task."""
Rows = NDArray[np.bool_]
"""A mask that selects some of the runs."""


@dataclass(frozen=True)
class Share:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: Counts, runs: Counts) -> "Share":
        """Wilson's 95% interval, for as many independent runs as would be equally sure."""
        total = float(runs.sum())
        value = float(hits.sum()) / total
        variance = float(np.square(hits - value * runs).sum()) / total**2
        size = min(total, value * (1 - value) / variance) if variance else total**2 / float(runs @ runs)
        low, high = wilson(value * size, size)
        return cls(value, max(0.0, low), min(1.0, high))

    def __sub__(self, other: "Share") -> "Share":
        """Newcombe's interval."""
        value = self.value - other.value
        return Share(
            value,
            value - math.hypot(self.value - self.low, other.high - other.value),
            value + math.hypot(self.high - self.value, other.value - other.low),
        )

    def in_percent(self) -> dict[str, float]:
        return {name: round(100 * value, 2) + 0.0 for name, value in vars(self).items()}


def _two_sided(difference: float, variance: float) -> float:
    return math.erfc(abs(difference) / math.sqrt(2 * variance)) if variance > 0 else 1.0


def paired_change(hits: Counts, runs: Counts, base_hits: Counts, base_runs: Counts) -> tuple[Share, float]:
    """The mean change of a task's share, and its p-value if each change could as well have the other sign."""
    changes = hits / runs - base_hits / base_runs
    # As if one more task had gone half each way, so that few changes never look certain.
    spread = Z * math.sqrt(float(np.square(changes - changes.mean()).sum()) + 1) / len(changes)
    mean = float(changes.mean())
    change = Share(mean, max(-1.0, mean - spread), min(1.0, mean + spread))
    return change, _two_sided(float(changes.sum()), float(changes @ changes))


def unpaired_change(hits: Counts, runs: Counts, base_hits: Counts, base_runs: Counts) -> tuple[Share, float]:
    change, sizes = Share.of(hits, runs) - Share.of(base_hits, base_runs), (runs.sum(), base_runs.sum())
    pooled = (hits.sum() + base_hits.sum()) / sum(sizes)
    parts = (hits - pooled * runs) / sizes[0] - (base_hits - pooled * base_runs) / sizes[1]
    # The tasks' own spread is too low where a small group happens to have no hit.
    variance = max(parts @ parts, pooled * (1 - pooled) * (1 / sizes[0] + 1 / sizes[1]))
    return change, _two_sided(change.value, float(variance))


class Table:
    """Each run has a task and any number of marks, such as its outcome and its kinds of finding."""

    def __init__(self) -> None:
        self._tasks, self._task_of = dict[str, int](), array("q")
        self._marked = defaultdict[Hashable, "array[int]"](lambda: array("q"))

    def add(self, task: str, marks: Iterable[Hashable]) -> None:
        for mark in set(marks):
            self._marked[mark].append(len(self))
        self._task_of.append(self._tasks.setdefault(text_key(task), len(self._tasks)))

    def __len__(self) -> int:
        return len(self._task_of)

    @property
    def task_count(self) -> int:
        return len(self._tasks)

    def __getitem__(self, mark: Hashable) -> Rows:
        rows = np.zeros(len(self), bool)
        rows[np.array(self._marked.get(mark, ()), int)] = True
        return rows

    def by_task(self, rows: Rows) -> Counts:
        return np.bincount(np.array(self._task_of, int)[rows], minlength=self.task_count)

    def share(self, rows: Rows, among: Rows | None = None) -> Share | None:
        among = np.ones(len(self), bool) if among is None else among
        return Share.of(self.by_task(rows & among), self.by_task(among)) if among.any() else None
