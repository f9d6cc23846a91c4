"""Parses the body of an OTLP request over HTTP into spans."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fastapi import HTTPException
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.base.errors import InputError, RecordError
from forewarn.base.files.records import ValueCount
from forewarn.base.files.storage import located
from forewarn.runs.importers.traces.envelopes import Span, camel, spans_in
from forewarn.service.admission import Policy

PROTOBUF, JSON = "application/x-protobuf", "application/json"
REQUESTS: dict[str, Any] = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}
PROJECT = "openinference.project.name"


def _fields(path: str, body: bytes, kind: str, policy: Policy) -> Any:
    too_many = HTTPException(413, "the request holds too many values; export smaller batches")
    try:
        if kind == JSON:
            if not ValueCount(policy.max_values * 4).fits(body.decode("latin-1")):
                raise too_many
            return json.loads(body)
        message = REQUESTS[path].FromString(body)
        if _values(message, policy.max_values) > policy.max_values:
            raise too_many
        return MessageToDict(message)
    except (DecodeError, ValueError, RecursionError):
        raise HTTPException(400, f"the body is not an OTLP request in {kind}") from None


def _values(message: Any, most: int) -> int:
    """Counts the messages in lists. An empty one is two bytes, but a hundred times that as a dict."""
    count, waiting = 0, [message]
    while waiting and count <= most:
        for field, value in waiting.pop().ListFields():
            if field.message_type and hasattr(value, "ListFields"):
                waiting.append(value)
            elif field.message_type and (count := count + len(value)) <= most:
                waiting += value
    return count


def _with_projects(fields: dict[str, Any]) -> Iterator[Span]:
    """The spans, each with its project. Phoenix files a trace by its first span, which may be a verdict."""
    for group in (*fields.get("resourceSpans", ()), *fields.get("resourceLogs", ())):
        named = (group.get("resource") or {}).get("attributes") or ()
        project = next(
            (camel(item["value"]).get("stringValue") for item in named if item["key"] == PROJECT), None
        )
        for span in spans_in(group):
            if span.trace and not re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{span.trace} {span.id}"):
                raise RecordError("a trace's id must be 32 hex digits, and a span's 16")
            span.attributes |= {PROJECT: project} if project else {}
            yield span


def read_spans(path: str, body: bytes, kind: str, encoding: str, policy: Policy) -> tuple[list[Span], int]:
    """The spans of a request, and its unpacked size in bytes."""
    if kind not in (PROTOBUF, JSON):
        raise HTTPException(415, f"send {PROTOBUF} or {JSON}")
    if (plain := body if encoding in ("", "identity") else policy.unpacked(body, encoding)) is None:
        raise HTTPException(415, f"cannot unpack the body as {encoding!a}; use gzip, zstd or no compression")
    fields = _fields(path, plain, kind, policy)
    try:
        with located("the request"):
            if fields and not camel(fields).keys() & {"resourceSpans", "resourceLogs"}:
                raise KeyError("resourceSpans")
            return list(_with_projects(camel(fields))), len(plain)
    except (InputError, RecursionError) as error:
        raise HTTPException(400, str(error)) from None
