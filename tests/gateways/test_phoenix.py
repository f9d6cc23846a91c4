"""A real exporter sends a trace to a real Phoenix and to Forewarn, which writes its verdicts back."""

from contextlib import suppress

import httpx
import pytest
from helpers import KeywordAuditor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from phoenix.client import Client
from servers import free_port, serving, wait_until
from traced import PROJECT, ids, traced_run

from forewarn.service.app import create_app
from forewarn.service.tracing.sinks import reporter_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def phoenix(running, tmp_path_factory):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running(
        "phoenix",
        ["serve"],
        f"{url}/healthz",
        PHOENIX_HOST="127.0.0.1",
        PHOENIX_PORT=str(port),
        PHOENIX_GRPC_PORT=str(free_port()),
        PHOENIX_WORKING_DIR=str(tmp_path_factory.mktemp("phoenix-data")),
        PHOENIX_DISABLE_AGENT_ASSISTANT="true",
        PHOENIX_ALLOWED_SANDBOX_PROVIDERS="NONE",
        PHOENIX_TELEMETRY_ENABLED="false",
        PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
    ):
        yield url


@pytest.mark.parametrize("is_late", [False, True], ids=["trace first", "verdicts first"])
def test_verdicts_show_as_annotations_and_as_spans_of_the_trace(phoenix, is_late):
    client, to_phoenix = Client(base_url=phoenix).spans, OTLPSpanExporter(f"{phoenix}/v1/traces")
    spans, wrong = traced_run(*([] if is_late else [BatchSpanProcessor(to_phoenix)]))
    # Twice, as after a restart, which must replace the verdicts and not repeat them.
    for _ in range(2):
        with serving(create_app(KeywordAuditor(), reporter=reporter_for(phoenix, None, phoenix))) as url:
            OTLPSpanExporter(f"{url}/v1/traces").export(spans)
    if is_late:
        to_phoenix.export(spans)
    (trace, span), names = ids(wrong.context), [ids(item.context)[1] for item in spans]

    def annotations():
        with suppress(httpx.HTTPStatusError):
            return client.get_span_annotations(span_ids=names, project_identifier=PROJECT)
        return []

    wait_until(lambda: len(annotations()) == 3, 120)
    (alarm,) = (item for item in annotations() if item["span_id"] == span)
    assert (alarm["name"], alarm["annotator_kind"]) == ("forewarn", "CODE")
    assert alarm["result"] == {"label": "alarm", "score": 0.9, "explanation": "a bad value"}
    stored = client.get_spans(project_identifier=PROJECT, limit=1000)
    (own,) = (item for item in stored if item["parent_id"] == span)
    assert (own["name"], own["span_kind"], own["context"]["trace_id"]) == (
        "forewarn alarm",
        "GUARDRAIL",
        trace,
    )
