"""Live traces from OpenTelemetry's real exporter, and where their verdicts go."""

import base64
import gzip
import json
import re
import time
from contextlib import contextmanager

import httpx
import pytest
from google.protobuf.json_format import MessageToDict
from helpers import KeywordAuditor
from langfuse.api import CreateScoreRequest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from servers import dead_address, serving, wait_until
from stand_in import NOTES, TASK, StandIn, proxying
from traced import ids, traced_run

from forewarn import InputError
from forewarn.service.admission import Policy
from forewarn.service.app import create_app
from forewarn.service.tracing import live, reporter
from forewarn.service.tracing.reporter import Reporter
from forewarn.service.tracing.sinks import reporter_for

PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def recorded():
    return traced_run()


@contextmanager
def receiving(policy=None):
    reports = []
    with serving(create_app(KeywordAuditor(), policy, reporter=Reporter({"list": reports.extend}))) as url:
        yield url, reports


def export(url, spans):
    httpx.post(
        f"{url}/v1/traces", content=encode_spans(spans).SerializeToString(), headers=PROTOBUF
    ).raise_for_status()


def alarms(reports):
    return [(report.trace, report.span) for report in reports if report.verdict.alarm]


@pytest.mark.parametrize("compression", list(Compression))
def test_a_real_exporters_trace_is_audited(compression, caplog):
    with receiving(Policy(api_key="key")) as (url, reports):
        exporter = OTLPSpanExporter(
            f"{url}/v1/traces", compression=compression, headers={"authorization": "Bearer key"}
        )
        _, wrong = traced_run(BatchSpanProcessor(exporter))
    assert len(reports) == 3 and alarms(reports) == [ids(wrong.context)] and "a bad value" in caplog.text


def test_json_with_hex_ids_is_read_and_answered_in_json(recorded):
    text = json.dumps(MessageToDict(encode_spans(recorded[0]), use_integers_for_enums=True))
    text = re.sub(
        r'(Id": ")([\w+/]+=+)', lambda found: found[1] + base64.b64decode(found[2]).hex().upper(), text
    )
    with receiving() as (url, reports):
        assert httpx.post(f"{url}/v1/traces", content=text, headers=JSON).json() == {}
    assert alarms(reports) == [ids(recorded[1].context)]


def test_a_step_is_judged_before_its_trace_ends(recorded):
    spans, wrong = recorded
    with receiving() as (url, reports):
        export(url, spans[: spans.index(wrong) + 1])
        wait_until(lambda: alarms(reports) == [ids(wrong.context)], 10)


@pytest.mark.parametrize("order", [1, -1], ids=["children first", "parents first"])
@pytest.mark.slow
def test_spans_that_come_late_and_twice_give_one_verdict_on_each_reply(recorded, order, monkeypatch):
    monkeypatch.setattr(live, "_LOOK_SECONDS", 0.001)
    spans, wrong = recorded
    with receiving() as (url, reports):
        for span in [*spans[::order], *spans]:
            export(url, [span])
            time.sleep(0.03)
    assert len(reports) == 3 and alarms(reports) == [ids(wrong.context)]


def chat_span(number, agent, messages):
    """Its last message is the reply."""
    values = {"input.messages": json.dumps(messages[:-1]), "output.messages": json.dumps(messages[-1:])}
    values |= {"operation.name": "chat", "agent.name": agent}
    attributes = [{"key": f"gen_ai.{key}", "value": {"stringValue": text}} for key, text in values.items()]
    times = {"startTimeUnixNano": str(2 * number), "endTimeUnixNano": str(2 * number + 1)}
    return times | {"traceId": "a" * 32, "spanId": f"{number:016x}", "name": "chat", "attributes": attributes}


@pytest.mark.parametrize("agents", [["one"], ["one", "two"]])
def test_earlier_spans_are_set_aside_only_if_the_latest_prompt_holds_them(agents, monkeypatch):
    read, activities_of = [], live.activities_of
    monkeypatch.setattr(live, "activities_of", lambda spans: read.append(len(spans)) or activities_of(spans))
    monkeypatch.setattr(live, "_LOOK_SECONDS", 0.001)
    monkeypatch.setattr(live, "_QUIET_SECONDS_AFTER_ROOT", 60)
    chats = {agent: [] for agent in agents}
    with receiving() as (url, reports):
        for number, agent in enumerate(agents * (6 // len(agents)), 1):
            chats[agent] += [{"role": role, "content": f"{role} {number}"} for role in ("user", "assistant")]
            batch = {"resourceSpans": [{"scopeSpans": [{"spans": [chat_span(number, agent, chats[agent])]}]}]}
            httpx.post(f"{url}/v1/traces", json=batch).raise_for_status()
            wait_until(lambda count=number: len(reports) == count)
        assert max(read) == (2 if agents == ["one"] else 6)
    assert read[-1] == 6 and [report.verdict.judged_step for report in reports] == [0, 2, 4, 6, 8, 10]


def test_replies_that_a_prompt_only_repeats_are_not_judged_again(recorded):
    last = [span for span in recorded[0] if span.attributes.get("openinference.span.kind") == "LLM"][-1]
    with receiving() as (url, reports):
        export(url, [last])
    assert [(report.verdict.status, report.verdict.judged_step) for report in reports] == [("continue", 5)]


@pytest.mark.slow
def test_messages_may_come_as_log_records():
    at = {"traceId": "a" * 32, "spanId": "b" * 16}
    span = at | {
        "name": "chat",
        "attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}}],
    }
    records = [
        at
        | {
            "eventName": "gen_ai.user.message",
            "timeUnixNano": "1",
            "body": {"content": TASK, "role": "user"},
        },
        at
        | {
            "eventName": "gen_ai.choice",
            "timeUnixNano": "2",
            "body": {"index": 0, "message": {"content": "BAD"}},
        },
    ]
    with receiving() as (url, reports):
        httpx.post(f"{url}/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
        wait_until(lambda: "forewarn_silent_traces_total 1" in httpx.get(f"{url}/metrics").text, 10)
        httpx.post(f"{url}/v1/logs", json={"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
    assert alarms(reports) == [tuple(at.values())]


@pytest.mark.parametrize(
    "body, headers, status",
    [
        (b"", PROTOBUF, 200),
        (b"{}", JSON, 200),
        (b"\xff\xff", PROTOBUF, 400),
        (b"{", JSON, 400),
        (b"[1]", JSON, 400),
        (b'{"spans": []}', JSON, 400),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "xyz", "spanId": "1"}]}]}]}', JSON, 400),
        (b"{}", {"Content-Type": "text/plain"}, 415),
        (b"{}", JSON | {"Content-Encoding": "br"}, 415),
        (b"{}", JSON | {"Content-Encoding": "gzip"}, 415),
        (gzip.compress(b"{}" * 99)[:-10], JSON | {"Content-Encoding": "gzip"}, 400),
        (gzip.compress(b" " * 68_000_000), JSON | {"Content-Encoding": "gzip"}, 413),
        (b"\n\x00" * 2_200_000, PROTOBUF, 413),
    ],
    ids=range(13),
)
@pytest.mark.slow
def test_a_bad_request_gets_a_status_that_is_not_retried(body, headers, status, caplog):
    with receiving() as (url, _):
        assert httpx.post(f"{url}/v1/traces", content=body, headers=headers).status_code == status
    assert (f"a batch of spans is refused with status {status}" in caplog.text) == (status != 200)


@pytest.mark.parametrize("packed", [False, True])
def test_a_batch_may_be_as_large_as_an_exporter_makes_it(recorded, packed):
    batch = encode_spans(recorded[0])
    batch.resource_spans[0].schema_url = " " * (64 * 2**20 - batch.ByteSize() - 20)
    body = gzip.compress(batch.SerializeToString(), 1) if packed else batch.SerializeToString()
    with receiving() as (url, reports):
        headers = PROTOBUF | ({"Content-Encoding": "gzip"} if packed else {})
        httpx.post(f"{url}/v1/traces", content=body, headers=headers, timeout=60).raise_for_status()
        assert httpx.post(f"{url}/v1/audit", content=b" " * 9_000_000, timeout=60).status_code == 413
    assert len(reports) == 3


def test_a_batch_that_is_refused_before_it_is_read_is_logged(caplog):
    with receiving(Policy(api_key="key")) as (url, _):
        assert httpx.post(f"{url}/v1/logs", content=b"", headers=PROTOBUF).status_code == 401
    assert "refused with status 401" in caplog.text


@pytest.mark.slow
def test_while_too_much_waits_an_exporter_is_told_to_come_back(recorded, monkeypatch):
    monkeypatch.setattr(live, "MOST_BYTES", 1)
    monkeypatch.setattr(live, "_LOOK_SECONDS", 1)
    with receiving() as (url, reports):
        export(url, recorded[0])
        with pytest.raises(httpx.HTTPStatusError, match="429"):
            export(url, recorded[0])
        wait_until(lambda: len(reports) == 3)
        export(url, recorded[0])


def sent_to(sink, spans, reply):
    with StandIn(lambda _: reply) as viewer:
        addresses = {"phoenix": None, "langfuse": None, "otlp": None} | {sink: viewer.url.removesuffix("/v1")}
        with serving(create_app(KeywordAuditor(), reporter=reporter_for(**addresses))) as url:
            export(url, spans)
    return viewer.requests


def test_langfuse_gets_scores_that_fit_its_api_and_replace_themselves(recorded, monkeypatch):
    """The types of Langfuse's client are generated from its API's definition."""
    spans, wrong = recorded
    monkeypatch.delenv("LANGFUSE_SECRET_KEY", raising=False)
    with pytest.raises(InputError, match="LANGFUSE_SECRET_KEY"):
        sent_to("langfuse", spans, None)
    monkeypatch.setenv("LANGFUSE_PUBLIC_KEY", "public")
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "secret")
    first, second = (sent_to("langfuse", spans, (202, {"message": "Accepted"}, {})) for _ in range(2))
    assert {(path, headers["Authorization"]) for _, path, headers, _ in first} == {
        ("/api/public/scores", "Basic " + base64.b64encode(b"public:secret").decode())
    }
    scores, again = ([score for *_, body in sent for score in json.loads(body)] for sent in (first, second))
    fields = {
        re.sub("_(.)", lambda found: found[1].upper(), name) for name in CreateScoreRequest.model_fields
    }
    assert scores == again and len({score["id"] for score in scores}) == 6
    assert all(score.keys() <= fields for score in scores)
    assert [
        (score["name"], score["value"], score["dataType"], score["comment"])
        for score in scores
        if (score["traceId"], score["observationId"]) == ids(wrong.context)
    ] == [
        ("forewarn", "alarm", "CATEGORICAL", "a bad value"),
        ("forewarn_risk", 0.9, "NUMERIC", "a bad value"),
    ]


def spans_in(requests):
    groups = (
        group for *_, body in requests for group in ExportTraceServiceRequest.FromString(body).resource_spans
    )
    return [span for group in groups for scope in group.scope_spans for span in scope.spans]


def test_verdicts_are_spans_in_the_agents_trace_and_are_not_judged_in_turn(recorded):
    requests = sent_to("otlp", recorded[0], (200, b"", {}))
    (alarm,) = (span for span in spans_in(requests) if span.name == "forewarn alarm")
    assert (alarm.trace_id.hex(), alarm.parent_span_id.hex()) == ids(recorded[1].context)
    with receiving() as (url, reports):
        httpx.post(f"{url}/v1/traces", content=requests[0][3], headers=PROTOBUF).raise_for_status()
        time.sleep(0.5)
    assert not reports


def test_the_proxy_puts_its_verdicts_under_the_requests_span():
    with StandIn("learns") as upstream, StandIn(lambda _: (200, b"", {})) as collector:
        sending = reporter_for(None, None, f"{collector.url}/traces")
        with proxying(
            upstream.url, None, KeywordAuditor(), on_alarm="retry", retries=1, reporter=sending
        ) as url:
            body, parent = {"messages": [{"role": "user", "content": NOTES}]}, f"00-{'a' * 32}-{'b' * 16}-01"
            httpx.post(f"{url}/v1/chat/completions", json=body, headers={"traceparent": parent})
    spans = spans_in(collector.requests)
    assert [(span.name, span.parent_span_id.hex()) for span in spans] == [("forewarn alarm", "b" * 16)] * 2
    assert spans[0].span_id != spans[1].span_id


def test_a_viewer_that_is_down_is_reported_and_stops_no_audit(recorded, caplog, monkeypatch):
    monkeypatch.setattr(reporter, "_TRIES", 1)
    with (
        dead_address() as nowhere,
        serving(create_app(KeywordAuditor(), reporter=reporter_for(nowhere, None, None))) as url,
    ):
        export(url, recorded[0])
        wait_until(
            lambda: 'forewarn_lost_reports_total{to="phoenix"} 3' in httpx.get(f"{url}/metrics").text, 20
        )
    assert "not reaching phoenix" in caplog.text and "a bad value" in caplog.text
