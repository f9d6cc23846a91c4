"""The service's Prometheus metrics."""

from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector

from forewarn.auditor import Verdict
from forewarn.service.served import ServedAuditor

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_RISKS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1)


def _family(
    name: str, meaning: str, label: str, values: Mapping[str, float], kind: str = "counter"
) -> Metric:
    family = Metric(f"forewarn_{name}", meaning, kind)
    for key, value in dict(values).items():
        family.add_sample(family.name + "_total" * (kind == "counter"), {label: key} if label else {}, value)
    return family


class Metrics:
    def __init__(self, served: ServedAuditor | None) -> None:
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
        self._served = served
        own.register(self)
        ProcessCollector(registry=own)
        for status in ("continue", "alarm", "unjudged"):
            self._verdicts.labels(status)
        for cause in ("deadline", "full", "late"):
            self._refusals.labels(cause)

    def collect(self) -> Iterator[Metric]:
        """The counts that something else keeps."""
        yield _family("lost_reports", "Verdicts not sent on.", "to", self.lost)
        if served := self._served:
            outside, prompts = served.now.rate.is_outside, {"": served.new_prompts}
            yield _family("auditor_info", "The auditor in service.", "version", {served.version: 1}, "gauge")
            yield _family("tokens", "Tokens handled.", "kind", served.tokens())
            yield _family("swaps", "New auditors in the folder.", "result", served.swaps)
            yield _family("unknown_tool_calls", "Of tools never learned on.", "tool", served.unknown_calls)
            yield _family("changed_prompt_steps", "Steps under a changed system prompt.", "", prompts)
            yield _family("alarm_rate_outside", "Of the calibration's range.", "side", outside, "gauge")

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
    def __init__(self, served: ServedAuditor | None) -> None:
        super().__init__(served)
        own = self.registry
        self.actions = Counter("forewarn_replies", "What became of replies.", ["action"], registry=own)
        self.unwritten = Gauge("forewarn_unwritten_lines", "Lines that wait for the disk.", registry=own)
        self.dropped = Gauge("forewarn_dropped_lines", "Lines that found no room to wait.", registry=own)
        for action in ("passed", "retried", "blocked"):
            self.actions.labels(action)
