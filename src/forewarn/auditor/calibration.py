"""A threshold that keeps a promise about the run-level false-alarm rate, from a finite sample.

`bound`: if the (k+1)-th highest of n independent scores is the threshold, the true rate above it exceeds
`far` with probability at most P(Binomial(n, far) <= k). We take the largest k that keeps this small.

`expected` is conformal risk control. With L_i(t) the share of task i's runs whose peak is above t, the
lowest t with (sum of L_i + 1) / (n + 1) <= `far` keeps a new task's expected share within `far`.
The threshold is raised further if more than `far` of the runs themselves are above it.
"""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import cast, get_args

from forewarn.auditor.folder import Calibration, Domain, Promise, Settings
from forewarn.auditor.traffic import Traffic
from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing, marks_of
from forewarn.scorers.cascade import CASCADE
from forewarn.scorers.learned.scorer import LEARNED

CONFIDENCE = 0.95
_MOST_WARNINGS = 100

Risks = Sequence[Sequence[float | None]]
"""By run and step."""


class CalibrationWarning(UserWarning):
    """The false-alarm bound does not cover this traffic."""


class CoverageWarner:
    """Gives a CalibrationWarning the first time that it sees each cause."""

    def __init__(self, promise: str = "false-alarm bound") -> None:
        self._promise, self._warned = promise, set[str]()

    def __call__(self, causes: Iterable[str]) -> None:
        for cause in causes:
            # Callers choose the names in a cause.
            if cause not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(cause)
                message = (
                    f"The {self._promise} does not cover {cause}. Learn or calibrate again on such runs."
                )
                warnings.warn(message, CalibrationWarning, stacklevel=3)


def checked_promise(promise: str) -> Promise:
    if promise not in get_args(Promise):
        raise InputError(f"no promise {promise!r}; choose {' or '.join(get_args(Promise))}")
    return cast(Promise, promise)


def tasks_needed(far: float, promise: Promise = "bound") -> int:
    if not 0 < far < 1:
        raise InputError(f"a rate of {far:g} is not between 0 and 1; write 5% as 0.05")
    if far < 1e-12:
        raise InputError(f"a rate of {far:g} would need over a trillion tasks; allow a higher one")
    if checked_promise(promise) == "expected":
        return math.ceil(1 / _exact(far)) - 1
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-far))


def _exact(far: float) -> Fraction:
    """The rate as an exact decimal, since float rounding would decide the cases that just meet it."""
    return Fraction(str(far))


def calibration_runs(
    runs: Sequence[Run], far: float, advice: str = "", promise: Promise = "bound"
) -> list[Run]:
    """The successful runs, recovered ones included, if they cover enough tasks for `far`."""
    successful = [run for run in runs if run.succeeded and run.steps]
    tasks = len({run.task_key for run in successful})
    if tasks < (needed := tasks_needed(far, promise)):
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


def _expected_threshold(runs: Sequence[Run], risks: Risks, far: float) -> float:
    sizes = Counter(run.task_key for run in runs)
    if len(sizes) < (needed := tasks_needed(far, "expected")):
        raise InputError(f"a rate of {100 * far:g}% needs {needed} tasks, and there are {len(sizes)}")
    peaks = sorted((peak(by_step), sizes[run.task_key]) for run, by_step in zip(runs, risks, strict=True))
    spare = _exact(far) * (len(sizes) + 1) - 1
    # Tasks with many runs may be the riskier ones, and users count runs.
    by_run = peaks[-1 - int(_exact(far) * len(peaks))][0]
    # From the top, the first run that we cannot afford to alarm on sets the threshold.
    while (spare := spare - Fraction(1, peaks[-1][1])) >= 0:
        peaks.pop()
    return max(peaks[-1][0], by_run)


def threshold_for(runs: Sequence[Run], risks: Risks, far: float, promise: Promise = "bound") -> float:
    """The lowest threshold at which these successful runs support the promise. It may be 1."""
    if checked_promise(promise) == "expected":
        return _expected_threshold(runs, risks, far)
    return bounded_threshold(task_peaks(runs, risks), far)


def peak(by_step: Sequence[float | None]) -> float:
    """An unjudged step might have been an alarm, so it counts as one."""
    return max(1.0 if risk is None else risk for risk in by_step)


def task_peaks(runs: Sequence[Run], risks: Risks) -> list[float]:
    """Each task's highest risk."""
    peaks: dict[str, float] = {}
    for run, by_step in zip(runs, risks, strict=True):
        highest = peak(by_step)
        peaks[run.task_key] = max(highest, peaks.get(run.task_key, highest))
    return list(peaks.values())


def step_budget(runs: Sequence[Run], far: float, promise: Promise) -> int:
    return int(threshold_for(runs, [[len(run.steps)] for run in runs], far, promise))


def is_far_above(rate: float, tasks: int, far: float) -> bool:
    """At least twice `far`, and by more than chance would give with so few tasks."""
    return rate >= 2 * far and rate * tasks > 1.5 and rate - far > 2 * math.sqrt(far * (1 - far) / tasks)


def _domains(
    runs: Sequence[Run], risks: Risks, far: float, promise: Promise, common: float
) -> dict[str, Domain]:
    """Each domain that a live run would be known by and that has enough tasks, if one of them needs it.

    A threshold from fewer tasks must be more cautious, so domains that are alike are better off sharing one.
    """
    marks, owners = [marks_of(Briefing.of(run)) for run in runs], defaultdict[str, list[Run]](list)
    for run, own in zip(runs, marks, strict=True):
        for mark in own:
            owners[mark].append(run)
    known = {
        mark: own[0].domain
        for mark, own in owners.items()
        if len({run.domain for run in own}) == 1 and len({run.task_key for run in own}) > 1
    }
    names = [next((known[mark] for mark in own if mark in known), None) for own in marks]
    peaks, domains, is_needed = list(map(peak, risks)), {}, False
    for name in sorted(set(known.values())):
        places = [place for place, own in enumerate(names) if own == name]
        if (tasks := len({runs[place].task_key for place in places})) >= tasks_needed(far, promise):
            threshold = threshold_for([runs[at] for at in places], [risks[at] for at in places], far, promise)
            signs = sorted(mark for mark in known if known[mark] == name)
            domains[name] = Domain(threshold=threshold, tasks=tasks, marks=signs)
            is_needed |= is_far_above(sum(peaks[at] > common for at in places) / len(places), tasks, far)
    thresholds: dict[str | None, float] = {name: own.threshold for name, own in domains.items()}
    alarms = sum(highest > thresholds.get(name, common) for name, highest in zip(names, peaks, strict=True))
    # Several bounds together have less confidence, and the other runs may already use up the rate.
    if promise == "bound" or alarms > far * len(runs):
        domains = {name: own for name, own in domains.items() if own.threshold > common}
    return {name: own for name, own in domains.items() if is_needed and own.threshold < 1}


def calibrated(
    settings: Settings,
    runs: Sequence[Run],
    risks: Risks,
    far: float,
    promise: Promise = "bound",
    fallback_risks: Risks | None = None,
    failed: Iterable[tuple[Run, Sequence[float | None]]] = (),
) -> Settings:
    """`settings` with the threshold that these successful runs and their risks support.

    The `failed` runs of the same traffic, with their risks, tell how many alarms are usual.
    """
    peaks = task_peaks(runs, risks)
    threshold = threshold_for(runs, risks, far, promise)
    unjudged = sum(None in by_step for by_step in risks)
    if threshold >= 1:
        raise InputError(
            f"no threshold below 1 keeps this rate ({unjudged} of {len(runs)} runs had unjudged steps), "
            "so the auditor could never alarm; check the model or allow a higher rate"
        )
    lengths = [len(run.steps) for run in runs]
    calibration = Calibration(
        far=far,
        promise=promise,
        confidence=CONFIDENCE if promise == "bound" else None,
        tasks=len(peaks),
        runs=len(runs),
        tasks_above=sum(highest > threshold for highest in peaks),
        unjudged_runs=unjudged,
        sources=sorted({run.source or "unknown" for run in runs}),
        shortest=min(lengths),
        longest=max(lengths),
        limits=settings.limits if settings.is_language_model else None,
        code_version=settings.code_version,
        fallback_threshold=threshold_for(runs, fallback_risks, far, promise) if fallback_risks else None,
        domains=_domains(runs, risks, far, promise, threshold),
        step_budget=step_budget(runs, far, promise),
    )
    changes = {"threshold": threshold, "calibration": calibration, "checks": settings.current_checks}
    settings = settings.model_copy(update=changes)
    traffic = Traffic.of(settings.with_alarms([*zip(runs, risks, strict=True), *failed]), threshold)
    if settings.traffic and settings.scorer in (LEARNED, CASCADE):
        # A new threshold teaches the trees nothing about a new tool.
        traffic.tools = settings.traffic.tools
    settings.traffic = traffic
    return settings
