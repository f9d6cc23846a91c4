"""The scanned runs, as the columns that the statistics need."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from forewarn.runs.schema import text_key
from forewarn.scanning.shares import Counts, Share

Rows = NDArray[np.bool_]
"""A mask that selects some of the runs."""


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
