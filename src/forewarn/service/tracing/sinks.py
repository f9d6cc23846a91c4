"""Where verdicts can go: Phoenix, Langfuse, and any collector of spans. Each loads its own client."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from forewarn.base.addresses import web_address
from forewarn.base.errors import InputError
from forewarn.service.tracing.reporter import OWN_ATTRIBUTE, Report, Reporter, Sink

_NAME, _SECONDS = "forewarn", 10
_LANGFUSE_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")


def _phoenix(url: str) -> Sink:
    from phoenix.client import Client

    spans = Client(base_url=url, api_key=os.environ.get("PHOENIX_API_KEY")).spans

    def annotation(report: Report) -> Any:
        verdict = report.verdict
        result = {"label": verdict.status, "score": verdict.risk, "explanation": verdict.reason}
        return {
            "span_id": report.span,
            "name": _NAME,
            "annotator_kind": "CODE",
            "identifier": f"step-{report.number}",
            "result": {key: value for key, value in result.items() if value is not None},
        }

    def send(reports: Sequence[Report]) -> None:
        # Phoenix then waits for a span that it has not received yet.
        spans.log_span_annotations(span_annotations=map(annotation, reports), sync=False)

    return send


def _langfuse(url: str) -> Sink:
    from langfuse.api import CreateScoreRequest, LangfuseAPI, ScoreDataType

    public, secret = map(os.environ.get, _LANGFUSE_KEYS)
    if not (public and secret):
        raise InputError(f"--langfuse needs its keys; set {' and '.join(_LANGFUSE_KEYS)}")
    client = LangfuseAPI(
        base_url=url, username=public, password=secret, timeout=_SECONDS, follow_redirects=False
    )

    def score(report: Report, name: str, value: str | float) -> Any:
        return CreateScoreRequest(
            id=report.key(name),
            # Langfuse replaces a score only if this is the same too.
            timestamp=datetime.fromtimestamp(report.nanoseconds / 1e9, UTC),
            trace_id=report.trace,
            observation_id=report.span,
            name=name,
            value=value,
            data_type=ScoreDataType.CATEGORICAL if isinstance(value, str) else ScoreDataType.NUMERIC,
            comment=report.verdict.reason,
        )

    def send(reports: Sequence[Report]) -> None:
        scores = [
            score(report, name, value)
            for report in reports
            for name, value in ((_NAME, report.verdict.status), (f"{_NAME}_risk", report.verdict.risk))
            if value is not None
        ]
        # One try, since the reporter makes the others.
        reply = client.scores.create(request=scores, request_options={"max_retries": 0})
        if rejected := getattr(reply, "rejected", 0):
            raise RuntimeError(f"it rejected {rejected} scores: {getattr(reply, 'errors', '')}")

    return send


def _collector(url: str) -> Sink:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExportResult

    exporter = OTLPSpanExporter(url.removesuffix("/v1/traces") + "/v1/traces", timeout=_SECONDS)

    def span(report: Report) -> ReadableSpan:
        verdict, sampled = report.verdict, trace.TraceFlags(trace.TraceFlags.SAMPLED)
        own, parent = (
            trace.SpanContext(int(report.trace, 16), int(name, 16), False, sampled)
            for name in (report.key(verdict.status, verdict.risk)[:16], report.span)
        )
        attributes = {
            "openinference.span.kind": "GUARDRAIL",
            OWN_ATTRIBUTE: verdict.status,
            "forewarn.risk": verdict.risk,
            "forewarn.reason": verdict.reason,
            "forewarn.step": verdict.judged_step,
        }
        project = {"openinference.project.name": report.project} if report.project else {}
        return ReadableSpan(
            f"forewarn {verdict.status}",
            own,
            parent,
            Resource({"service.name": _NAME} | project),
            {key: value for key, value in attributes.items() if value is not None},
            status=trace.Status(
                trace.StatusCode.OK if verdict.status == "continue" else trace.StatusCode.UNSET
            ),
            start_time=report.nanoseconds,
            end_time=report.nanoseconds,
        )

    def send(reports: Sequence[Report]) -> None:
        if exporter.export(list(map(span, reports))) != SpanExportResult.SUCCESS:
            raise RuntimeError("the export failed")

    return send


def reporter_for(phoenix: str | None, langfuse: str | None, otlp: str | None) -> Reporter | None:
    sinks: dict[str, Sink] = {}
    for name, url, connect in (
        ("phoenix", phoenix, _phoenix),
        ("langfuse", langfuse, _langfuse),
        ("otlp", otlp, _collector),
    ):
        if url:
            sinks[name] = connect(web_address(url, f"cannot read --{name}").geturl().rstrip("/"))
    return Reporter(sinks) if sinks else None
