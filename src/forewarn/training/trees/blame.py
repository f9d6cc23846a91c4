"""Which steps the trees learn to alarm on, from step labels where there are some and else from outcomes.

A failed run with no label blames its accepted writes, or its last step if it made none. Blaming both would
teach only the last step, which has seen everything but comes too late.
"""

import numpy as np

from forewarn.training.trees.examples import Examples


class Blame:
    """Each array has a value for each row of the examples. `rows` are those that train."""

    def __init__(
        self, examples: Examples, rows: np.ndarray, use_labels: bool, every_step: bool = False
    ) -> None:
        """With `every_step`, a failed run with no label blames all of its steps."""
        self._examples, self._rows, runs = examples, rows, examples.runs
        self._is_last = np.append(examples.run[1:] != examples.run[:-1], True)
        self.succeeded = np.array([run.succeeded for run in runs])[examples.run]
        faults = [-1 if run.fault_step is None or not use_labels else run.fault_step for run in runs]
        labelled = examples.step == np.array(faults)[examples.run]
        self._unlabelled = ~self.succeeded & (self._run_total(labelled) == 0)
        suspected = self._unlabelled & (every_step | self._suspects())
        self.blamed = labelled | suspected
        # After a run's decisive error, nothing is known of its steps.
        self.weight = (self._total_before(self.blamed) == 0).astype(float)
        self.weight[suspected] = self._run_total(suspected)[suspected] ** -0.5

    def caught(self, risks: np.ndarray, far: float) -> np.ndarray:
        """Whether a row is blamed and is its run's first alarm, averaged over rates around `far`."""
        sound = self._rows & self.succeeded
        peaks = np.zeros(len(self._examples.runs))
        np.maximum.at(peaks, self._examples.run[sound], risks[sound])
        rates = np.minimum(far * np.array([0.5, 0.75, 1, 1.5]), 1)
        thresholds = np.quantile(peaks[np.unique(self._examples.run[sound])], 1 - rates)
        alarms = [risks > threshold for threshold in thresholds]
        return (
            self._rows
            * self.blamed
            * np.mean([own & (self._total_before(own) == 0) for own in alarms], axis=0)
        )

    def likeliest(self, risks: np.ndarray) -> dict[str, int]:
        """Each failed run's decisive step, by the run's id: its label, or the likeliest first error."""
        examples = self._examples
        possible = self._rows & (self.blamed | (self._unlabelled & self._is_last))
        first_error = risks * np.exp(self._total_before(np.log1p(-risks * possible)))
        rising = np.flatnonzero(possible)[np.argsort(first_error[possible], kind="stable")]
        return {examples.runs[examples.run[row]].id: int(examples.step[row]) for row in rising}

    def _suspects(self) -> np.ndarray:
        """Where no tool writes, any step may be the one."""
        changed = self._examples.changed
        if not changed[self._rows].any():
            return np.ones_like(changed)
        return changed | (self._is_last & (self._run_total(changed) == 0))

    def _run_total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._examples.run, values)[self._examples.run]

    def _total_before(self, values: np.ndarray) -> np.ndarray:
        run, totals = self._examples.run, np.cumsum(values) - values
        return totals - totals[np.searchsorted(run, run)]
