"""How long a live step takes an auditor, beside a language model on the same runs."""

import time
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from statistics import median

from forewarn.auditor import Auditor, Watch
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing

_RUNS = 20
_PROBES = 200


def step_speed(auditor: Auditor, model: Auditor, runs: Sequence[Run]) -> dict[str, float]:
    """Only agents' steps are timed, because the learned scorer has nothing to judge in the others."""
    sample = runs[:: max(1, len(runs) // _RUNS)]
    own, slow = (
        median(time for run in sample for time in _agent_times(timed, run)) for timed in (auditor, model)
    )
    steps = [step for run in runs for step in run.steps]
    probes = [
        step for run in runs for step, given in zip(run.steps, run.input_steps(), strict=True) if not given
    ]
    watches = [_after(auditor, runs[0], islice(cycle(steps), depth)) for depth in (10, 1000)]
    # The same candidates at each depth, and by turns, so that only the history differs.
    pairs = [[_check_time(watch, step) for watch in watches] for step in probes[:_PROBES]]
    early, late = map(median, zip(*pairs, strict=True))
    return {
        "learned_ms": round(1000 * own, 3),
        "language_model_ms": round(1000 * slow, 1),
        "times_as_fast": round(slow / own),
        "learned_ms_at_step_10": round(1000 * early, 3),
        "learned_ms_at_step_1000": round(1000 * late, 3),
    }


def _watch(auditor: Auditor, run: Run) -> Watch:
    briefing = Briefing.of(run)
    return auditor.watch(run.task, reasons=False, system=briefing.system, tools=briefing.tools)


def _agent_times(auditor: Auditor, run: Run) -> Iterable[float]:
    watch = _watch(auditor, run)
    for step, is_input in zip(run.steps, run.input_steps(), strict=True):
        started = time.perf_counter()
        watch.add(step)
        if not is_input:
            yield time.perf_counter() - started


def _after(auditor: Auditor, run: Run, history: Iterable[Step]) -> Watch:
    watch = _watch(auditor, run)
    for step in history:
        watch.add(step)
    return watch


def _check_time(watch: Watch, step: Step) -> float:
    started = time.perf_counter()
    watch.check(step.agent, step.content, step.tool_calls, step.thought)
    return time.perf_counter() - started
