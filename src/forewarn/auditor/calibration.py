"""A threshold whose run-level false-alarm rate is bounded, from a finite sample.

If the (k+1)-th highest of n independent scores is the threshold, the true rate above it exceeds
`far` with probability at most P(Binomial(n, far) <= k). We take the largest k that keeps this small.
"""

import math
from collections.abc import Sequence

from forewarn.auditor.folder import Calibration, Settings
from forewarn.errors import InputError
from forewarn.runs import Run

CONFIDENCE = 0.95


def tasks_needed(far: float) -> int:
    if not 0 < far < 1:
        raise InputError(f"a rate of {far:g} is not between 0 and 1; write 5% as 0.05")
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-far))


def calibration_runs(runs: Sequence[Run], far: float, advice: str = "") -> list[Run]:
    """The successful runs, recovered ones included, if they cover enough tasks for `far`."""
    successful = [run for run in runs if run.succeeded and run.steps]
    tasks = len({run.task_key for run in successful})
    if tasks < (needed := tasks_needed(far)):
        raise InputError(
            f"a false-alarm rate of {100 * far:g}% needs successful runs of at least {needed} "
            f"different tasks, and there are {tasks}; {advice or _remedy(runs, needed - tasks)}"
        )
    return successful


def _remedy(runs: Sequence[Run], missing_tasks: int) -> str:
    if unknown := sum(run.outcome is None and run.label is None for run in runs):
        return (
            f"{unknown} runs have no outcome, so give them one with Monitor(outcome=…) "
            "or `forewarn data import --labels`"
        )
    return f"record {missing_tasks} more or allow a higher rate"


def bounded_threshold(scores: Sequence[float], far: float) -> float:
    from scipy.stats import binom

    allowed = int((binom.cdf(range(len(scores)), len(scores), far) <= 1 - CONFIDENCE).sum()) - 1
    if allowed < 0:
        raise InputError(
            f"a rate of {100 * far:g}% needs {tasks_needed(far)} scores, and there are {len(scores)}"
        )
    return sorted(scores, reverse=True)[allowed]


def task_peaks(runs: Sequence[Run], risks: Sequence[Sequence[float | None]]) -> list[float]:
    """Each task's highest risk. An unjudged step might have been an alarm, so it counts as one."""
    peaks: dict[str, float] = {}
    for run, by_step in zip(runs, risks, strict=True):
        highest = max(1.0 if risk is None else risk for risk in by_step)
        peaks[run.task_key] = max(highest, peaks.get(run.task_key, highest))
    return list(peaks.values())


def calibrated(
    settings: Settings, runs: Sequence[Run], risks: Sequence[Sequence[float | None]], far: float
) -> Settings:
    """`settings` with the threshold that these successful runs and their risks support."""
    peaks = task_peaks(runs, risks)
    threshold = bounded_threshold(peaks, far)
    unjudged = sum(None in by_step for by_step in risks)
    if threshold >= 1:
        raise InputError(
            f"no threshold below 1 keeps this rate ({unjudged} of {len(runs)} runs had unjudged steps), "
            "so the auditor could never alarm; check the model or allow a higher rate"
        )
    lengths = [len(run.steps) for run in runs]
    calibration = Calibration(
        far=far,
        confidence=CONFIDENCE,
        tasks=len(peaks),
        runs=len(runs),
        tasks_above=sum(peak > threshold for peak in peaks),
        unjudged_runs=unjudged,
        sources=sorted({run.source or "unknown" for run in runs}),
        shortest=min(lengths),
        longest=max(lengths),
        limits=settings.limits,
    )
    return settings.model_copy(update={"threshold": threshold, "calibration": calibration})
