"""Sends verdicts to tracing tools in the background, so that one that is down delays no audit."""

import hashlib
import queue
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace

import tenacity

from forewarn.auditor import Verdict
from forewarn.base.background import in_thread
from forewarn.base.errors import with_kind
from forewarn.base.progress import log
from forewarn.base.secrets import without_secrets

OWN_ATTRIBUTE = "forewarn.status"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")
_MOST_WAITING, _BATCH, _TRIES, _CLOSE_SECONDS = 10_000, 100, 4, 10


@dataclass(frozen=True)
class Report:
    trace: str
    span: str
    number: int
    """The step's number within its span, from 1."""
    nanoseconds: int
    """When the step was taken."""
    verdict: Verdict
    project: str | None = None

    def key(self, *more: object) -> str:
        """The same whenever this step is judged, so that a later verdict replaces the earlier one."""
        return hashlib.sha256(ascii((self.trace, self.span, self.number, more)).encode()).hexdigest()[:32]


Sink = Callable[[Sequence[Report]], None]


class Reporter:
    def __init__(self, sinks: Mapping[str, Sink]) -> None:
        self.lost = dict.fromkeys(sinks, 0)
        """For each sink, how many verdicts never reached it."""
        self._queues = {name: queue.Queue[Report | None]() for name in sinks}
        self._workers = [in_thread(self._send, name, sink) for name, sink in sinks.items()]

    def report(self, report: Report) -> None:
        reason = without_secrets(report.verdict.reason or "")
        # Half of an emoji cannot be sent.
        reason = reason.encode(errors="backslashreplace").decode()
        for name, waiting in self._queues.items():
            if waiting.qsize() < _MOST_WAITING:
                waiting.put(replace(report, verdict=replace(report.verdict, reason=reason or None)))
            else:
                self.lost[name] += 1

    def report_under(self, traceparent: str, number: int, verdict: Verdict) -> None:
        """Reports on the span that a request's `traceparent` header names, if it names one."""
        if found := _TRACEPARENT.match(traceparent):
            self.report(Report(found[1], found[2], number, time.time_ns(), verdict))

    def close(self) -> None:
        for waiting in self._queues.values():
            waiting.put(None)
        if wait(self._workers, _CLOSE_SECONDS).not_done:
            log.warning("warning: some verdicts were still waiting to be sent on")

    def _send(self, name: str, sink: Sink) -> None:
        waiting, has_warned = self._queues[name], False
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(_TRIES), wait=tenacity.wait_exponential(0.5), reraise=True
        )
        while True:
            taken = [waiting.get(), *(waiting.get() for _ in range(min(waiting.qsize(), _BATCH - 1)))]
            try:
                if batch := [report for report in taken if report]:
                    retrying(sink, batch)
                has_warned = False
            except Exception as error:
                self.lost[name] += len(batch)
                if not has_warned:
                    log.warning(f"warning: verdicts are not reaching {name} ({with_kind(error)[:300]})")
                has_warned = True
            if None in taken:
                return
