"""The monitor, which audits and saves live runs. One serves any number of teams at once."""

import atexit
import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar
from weakref import WeakSet

from forewarn.adapters.gating import GatedRecording, ShadowGate
from forewarn.adapters.recording import Alarm, Recording
from forewarn.auditor.remote import RemoteAuditor
from forewarn.auditor.resolving import resolve_auditor
from forewarn.auditor.watching import AnyAuditor, Steps
from forewarn.base.background import in_thread
from forewarn.base.deadlines import LONGEST_WAIT, USUAL_SECONDS
from forewarn.base.errors import InputError, first_line
from forewarn.base.files.journals import append_line, appendable
from forewarn.base.files.storage import as_line
from forewarn.live.door import Door
from forewarn.live.enforcement import Enforcement, blocks
from forewarn.rectifier import Gate
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing, GivenTools
from forewarn.runs.masking import masked

log = logging.getLogger("forewarn.monitor")
Result = TypeVar("Result")

_CALLS_AT_ONCE = 64
_RUNS_KEPT = 100
_GATE_SECONDS = 300
_monitors: WeakSet["Monitor"] = WeakSet()


class Monitor:
    """Audits and records live runs.

    `auditor` is the address of `forewarn serve`, an auditor's folder, or an auditor. Or give a `gate`.
    With neither, it only adds the runs to the file `record`.
    `system` replaces the prompts that an adapter finds, and `tools` adds to the tools that it finds.
    """

    def __init__(
        self,
        auditor: AnyAuditor | str | PathLike[str] | None = None,
        *,
        gate: Gate | None = None,
        on_alarm: Literal["log", "stop", "block"] | Callable[[Alarm], Any] = "log",
        on_unjudged: Literal["continue", "stop", "block"] = "continue",
        shadow: bool = False,
        record: str | PathLike[str] | None = None,
        outcome: Callable[[Run], bool | None] | None = None,
        timeout: float | None = None,
        backlog: int = 1000,
        domain: str = "unknown",
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> None:
        if (auditor is not None and gate is not None) or not isinstance(gate, Gate | None):
            raise InputError("give either an auditor or gate=Gate(...), which may hold an auditor of its own")
        only_records = record and (on_alarm, on_unjudged) == ("log", "continue")
        if auditor is None and gate is None and not only_records:
            raise InputError("give either an auditor or gate=Gate(...), or only record=FILE to collect runs")
        self.enforcement = Enforcement(
            not callable(on_alarm) and blocks("on_alarm", on_alarm, "log", "stop"),
            blocks("on_unjudged", on_unjudged, "continue", "stop"),
        )
        if shadow and self.enforcement != Enforcement():
            raise InputError("in shadow mode a step is delivered before its verdict, so it cannot be stopped")
        if outcome is not None and (not callable(outcome) or inspect.iscoroutinefunction(outcome)):
            raise InputError("outcome must be a plain function of the run, not an async one")
        if timeout is None:
            timeout = _GATE_SECONDS if gate else USUAL_SECONDS
        if not timeout > 0 or backlog < 1:
            raise InputError("timeout and backlog must be above 0")
        self.stated = Briefing.checked("", system, tools)
        self.handler, self.shadow = on_alarm if callable(on_alarm) else None, shadow
        self.timeout, self.domain = timeout, domain
        self.runs: deque[Run] = deque(maxlen=_RUNS_KEPT)
        """The latest finished runs."""
        self.places = threading.Semaphore(backlog)
        """For steps that wait for a verdict in shadow mode."""
        self._outcome, self._file = outcome, appendable(Path(record)) if record else None
        self.gate = gate
        self.auditor: Any = None if auditor is None else resolve_auditor(auditor, timeout)
        if gate and shadow:
            self.auditor = ShadowGate(gate, timeout)
        scorer = getattr(self.auditor, "scorer", None)
        has_own_queue = isinstance(self.auditor, RemoteAuditor) or getattr(scorer, "takes_turns", False)
        has_own_queue &= not shadow
        self.door = Door(timeout, _CALLS_AT_ONCE + backlog * has_own_queue, start=self.submit)
        self._lock = threading.Lock()
        self._open: set[Recording] = set()
        self._working: set[Future[Any]] = set()
        _monitors.add(self)

    def begin(
        self,
        task: str,
        history: Steps = (),
        source: str = "live",
        *,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> Recording:
        """Start a run. `history` is what was said before now: the auditor reads it and does not judge it."""
        recording: Recording
        if self.gate and not self.shadow:
            recording = GatedRecording(self, self.gate, task, history, source, system=system, tools=tools)
        else:
            recording = Recording(self, task, history, source, system=system, tools=tools)
        with self._lock:
            self._open.add(recording)
        return recording

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the work in the background. False if some is left after `timeout` seconds."""
        with self._lock:
            working = list(self._working)
        return not wait(working, timeout and min(timeout, LONGEST_WAIT)).not_done

    def submit(self, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future = in_thread(work, *arguments)
        with self._lock:
            self._working.add(future)
        future.add_done_callback(self._forget)
        return future

    def keep(self, recording: Recording, run: Run) -> None:
        """Save an ended run. A failing `outcome` function or a full disk is logged, and not raised."""
        run.meta["auditor"] = getattr(self.auditor, "version", None)
        if self._outcome and run.meta["ended"] == "finished":
            try:
                succeeded = self._outcome(run)
                if succeeded not in (True, False, None):
                    raise TypeError(f"it returned {type(succeeded).__name__}, not True, False or None")
                run.outcome = None if succeeded is None else "success" if succeeded else "failure"
            except Exception:
                log.exception(f"Forewarn: the outcome function failed on run {run.id}")
        with self._lock:
            self._open.discard(recording)
            self.runs.append(run)
        if self._file:
            try:
                append_line(self._file, as_line(masked(run)))
            except Exception as error:
                log.error(f"Forewarn: run {run.id} is only in monitor.runs: {first_line(error)}")

    def _forget(self, future: Future[Any]) -> None:
        with self._lock:
            self._working.discard(future)


def check_monitor(monitor: object) -> None:
    if not isinstance(monitor, Monitor):
        raise InputError(f"expected a Monitor, not a {type(monitor).__name__}; write Monitor(auditor)")


@atexit.register
def _close_all() -> None:
    for monitor in list(_monitors):
        if monitor.shadow:
            monitor.flush(monitor.timeout)
        for recording in list(monitor._open):
            recording.abandon()
