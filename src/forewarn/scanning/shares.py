"""Shares of runs and their differences, with intervals that allow for runs of one task being alike."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forewarn.evaluation.intervals import Z, wilson

Counts = NDArray[np.int64]
"""How many runs, for each task."""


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
