"""Whether the live rate of alarms has left the calibration's range. `auditor.traffic` explains the test."""

import math
import threading
import time
from statistics import fmean

from forewarn.auditor import Verdict
from forewarn.auditor.traffic import ODDS, Traffic
from forewarn.base.progress import log

_OPEN_TASKS, _QUIET_SECONDS = 256, 300
_ENOUGH = math.log(ODDS)


class AlarmRate:
    def __init__(self, traffic: Traffic | None) -> None:
        self.is_outside = {"above": False, "below": False}
        self._stakes = dict.fromkeys(self.is_outside, 0.0)
        self._traffic, self._lock = traffic, threading.Lock()
        self._open: dict[int, tuple[float, dict[int, bool]]] = {}
        """By task, the longest quiet first: when it was last heard of, and which steps had an alarm."""

    def note(self, task: str, verdict: Verdict) -> None:
        """A step counts once, so neither a gate's retries nor a task that is often repeated weighs more."""
        if not self._traffic:
            return
        with self._lock:
            _, steps = self._open.pop(hash(task), (0, {}))
            steps.setdefault(verdict.judged_step, verdict.alarm)
            self._open[hash(task)] = (now := time.monotonic()), steps
            oldest, (heard, steps) = next(iter(self._open.items()))
            if len(self._open) > _OPEN_TASKS or heard < now - _QUIET_SECONDS:
                del self._open[oldest]
                self._bet(self._traffic, fmean(steps.values()))

    def _bet(self, traffic: Traffic, share: float) -> None:
        for side, won in traffic.winnings(share).items():
            self._stakes[side] = stake = min(max(0, self._stakes[side] + won), _ENOUGH)
            if stake == (0 if self.is_outside[side] else _ENOUGH):
                self.is_outside[side] = bool(stake)
                back = "The share of steps with an alarm is back in the calibration's range"
                log.warning(f"warning: {traffic.out_of_range(side)}" if stake else back)
