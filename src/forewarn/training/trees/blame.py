"""What each step teaches: whether it is the decisive error, and whether its run will fail.

A failed run with no label blames its accepted writes, or its last step if it made none. Blaming both would
teach only the last step, which has seen everything but comes too late.
"""

import numpy as np

from forewarn.auditor.calibration import threshold_for
from forewarn.runs.corrections import is_lesson
from forewarn.runs.reports import is_sound
from forewarn.training.trees.examples import Examples

# A first alarm on a failed run is worth 1, and this much more at the labelled step or a suspected one.
_ON_LABEL, _ON_SUSPECT = 0.5, 0.15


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
        self.has_label = ~self.succeeded & ~self._unlabelled
        suspected = self._unlabelled & (every_step | self._suspects())
        self.blamed = labelled | suspected
        # After a run's decisive error, nothing is known of its steps.
        self.weight = (self._total_before(self.blamed) == 0).astype(float)
        self.weight[suspected] = self._run_total(suspected)[suspected] ** -0.5
        self.sure_worth = ~self.succeeded + _ON_LABEL * labelled
        self.worth = self.sure_worth + _ON_SUSPECT * suspected
        # Every step teaches the outcome, but an early one has seen little of its cause.
        ones = np.ones(len(rows))
        lateness = (self._total_before(ones) + 1) ** 3
        self.outcome_weight = lateness / self._run_total(lateness) * self._run_total(ones) ** 0.5
        # Of a run that is cut at a false alarm, only the steps that a person cleared are known.
        self._is_lesson = np.array(list(map(is_lesson, runs)))[examples.run]
        for row in np.flatnonzero(self._is_lesson & self.succeeded):
            if not is_sound(runs[examples.run[row]].steps[examples.step[row]]):
                self.weight[row] = self.outcome_weight[row] = 0

    def threshold(self, risks: np.ndarray, far: float) -> float:
        """As calibration will set it, or as near to `far` as the tasks allow."""
        peaks = np.full(len(self._examples.runs), -np.inf)
        np.maximum.at(peaks, self._examples.run, risks)
        sound = np.unique(self._examples.run[self._rows & self.succeeded & ~self._is_lesson])
        runs = [self._examples.runs[index] for index in sound]
        far = min(max(far, 1 / len({run.task_key for run in runs})), 0.99)
        return threshold_for(runs, peaks[sound, None].tolist(), far, "expected")

    def first_alarms(self, risks: np.ndarray, far: float) -> np.ndarray:
        """Whether a row is its run's first alarm, averaged over rates around `far`."""
        alarms = [risks > self.threshold(risks, far * factor) for factor in (0.5, 0.75, 1, 1.5, 2)]
        return self._rows * np.mean([own & (self._total_before(own) == 0) for own in alarms], axis=0)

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
