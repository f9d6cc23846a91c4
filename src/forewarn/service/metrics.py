"""The service's Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from forewarn.auditor import Auditor, Verdict

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_RISKS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1)


class _Tokens(Collector):
    def __init__(self, auditor: Auditor) -> None:
        self._scorer = auditor.scorer

    def collect(self) -> Iterator[CounterMetricFamily]:
        tokens = CounterMetricFamily("forewarn_tokens", "Tokens that the model handled.", labels=["kind"])
        usage = self._scorer.usage
        for kind in ("uncached", "cached", "generated"):
            tokens.add_metric([kind], getattr(usage, f"{kind}_tokens"))
        yield tokens


class Metrics:
    def __init__(self, auditor: Auditor | None) -> None:
        self.registry = own = CollectorRegistry()
        self.pending = Gauge("forewarn_pending_audits", "Audits in progress or waiting.", registry=own)
        self.responses = Counter("forewarn_responses", "Replies to audits.", ["code"], registry=own)
        self._verdicts = Counter("forewarn_verdicts", "Verdicts given.", ["status"], registry=own)
        self._seconds = Histogram(
            "forewarn_audit_seconds", "Time to a verdict.", buckets=_SECONDS, registry=own
        )
        self._risks = Histogram("forewarn_risk", "The risk of judged steps.", buckets=_RISKS, registry=own)
        self._refusals = Counter(
            "forewarn_refusals", "Steps refused, or judged too late.", ["cause"], registry=own
        )
        self._fallbacks = Counter("forewarn_fallbacks", "Verdicts of a cascade's cheap stage.", registry=own)
        self.silent_traces = Counter("forewarn_silent_traces", "Traces with no reply to audit.", registry=own)
        ProcessCollector(registry=own)
        if auditor:
            Info("forewarn_auditor", "The auditor in service.", registry=own).info(
                {"version": auditor.version}
            )
            own.register(_Tokens(auditor))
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


class LostReports(Collector):
    def __init__(self, lost: Mapping[str, int]) -> None:
        self._lost = lost

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(
            "forewarn_lost_reports", "Verdicts that were not sent on.", labels=["to"]
        )
        for name, count in self._lost.items():
            family.add_metric([name], count)
        yield family
