"""The service's Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from forewarn.auditor import Auditor, Verdict

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_RISKS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1)
_TOKENS = ("uncached", "cached", "generated")


class Counts(Collector):
    """Shows counts that something else keeps, by one label."""

    def __init__(self, name: str, meaning: str, label: str, read: Callable[[], Mapping[str, int]]) -> None:
        self._family, self._read = partial(CounterMetricFamily, name, meaning, labels=[label]), read

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = self._family()
        for value, count in self._read().items():
            family.add_metric([value], count)
        yield family


def _tokens(auditor: Auditor) -> dict[str, int]:
    return {kind: getattr(auditor.scorer.usage, f"{kind}_tokens") for kind in _TOKENS}


class Metrics:
    def __init__(self, auditor: Auditor | None) -> None:
        self.registry = own = CollectorRegistry()
        counter, histogram = partial(Counter, registry=own), partial(Histogram, registry=own)
        self.pending = Gauge("forewarn_pending_audits", "Audits in progress or waiting.", registry=own)
        self.responses = counter("forewarn_responses", "Replies to audits.", ["code"])
        self._verdicts = counter("forewarn_verdicts", "Verdicts given.", ["status"])
        self._seconds = histogram("forewarn_audit_seconds", "Time to a verdict.", buckets=_SECONDS)
        self._risks = histogram("forewarn_risk", "The risk of judged steps.", buckets=_RISKS)
        self._refusals = counter("forewarn_refusals", "Steps refused, or judged too late.", ["cause"])
        self._fallbacks = counter("forewarn_fallbacks", "Verdicts of a cascade's cheap stage.")
        self.silent_traces = counter("forewarn_silent_traces", "Traces with no reply to audit.")
        self.lost: Mapping[str, int] = {}
        own.register(Counts("forewarn_lost_reports", "Verdicts not sent on.", "to", lambda: self.lost))
        ProcessCollector(registry=own)
        if auditor:
            about = Info("forewarn_auditor", "The auditor in service.", registry=own)
            about.info({"version": auditor.version})
            own.register(Counts("forewarn_tokens", "Tokens handled.", "kind", partial(_tokens, auditor)))
        for status in ("continue", "alarm", "unjudged"):
            self._verdicts.labels(status)
        for cause in ("deadline", "full", "late"):
            self._refusals.labels(cause)

    def refused(self, cause: str) -> None:
        self._refusals.labels(cause).inc()
        self._verdicts.labels("unjudged").inc()

    def judged(self, verdict: Verdict, seconds: float) -> None:
        self._verdicts.labels(verdict.status).inc()
        self._seconds.observe(seconds)
        self._fallbacks.inc(bool(verdict.fallback))
        if verdict.risk is not None:
            self._risks.observe(verdict.risk)


class ProxyMetrics(Metrics):
    def __init__(self, auditor: Auditor | None) -> None:
        super().__init__(auditor)
        own = self.registry
        self.actions = Counter("forewarn_replies", "What became of replies.", ["action"], registry=own)
        self.unwritten = Gauge("forewarn_unwritten_lines", "Lines that wait for the disk.", registry=own)
        self.dropped = Gauge("forewarn_dropped_lines", "Lines that found no room to wait.", registry=own)
        for action in ("passed", "retried", "blocked"):
            self.actions.labels(action)
