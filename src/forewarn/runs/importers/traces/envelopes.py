"""Reads spans from OTLP, Tempo and Jaeger exports, and from the SDK's own dumps."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from forewarn.runs.importers.details import nanoseconds
from forewarn.runs.parts import first_of

_OUTSIDE = ("opName", "input", "inputs", "output", "outputs")
_CONTAINER = re.compile(
    r"(resource|scope|instrumentationLibrary)(Spans|Logs)|logRecords|batches|spans|traces?|data|result"
)


@dataclass
class Event:
    name: str
    time: int
    fields: dict[str, Any]


@dataclass
class Span:
    trace: str
    id: str
    parent: str = ""
    name: str = ""
    start: int = 0
    end: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    failed: bool = False
    logged: bool = False
    """It is only a log record, whose event belongs to the span of this id."""
    dropped: int = 0
    """How many attributes its SDK left out."""
    about: dict[str, Any] = field(default_factory=dict)
    """What the export says of the whole trace."""


def camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Protobuf's JSON allows either spelling."""
    return {
        re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key): value for key, value in fields.items()
    }


def _span_id(fields: Mapping[str, Any]) -> Any:
    found = first_of({**fields, **_context(fields)}, "spanId", "spanID", "context.spanId")
    # As JavaScript's console exporter prints a span.
    return fields.get("id") if found is None and {"traceId", "attributes"} <= fields.keys() else found


def _context(fields: Mapping[str, Any]) -> dict[str, Any]:
    context = first_of(fields, "context", "spanContext", "SpanContext")
    return camel(context) if isinstance(context, Mapping) else {}


def is_trace(record: Mapping[str, Any]) -> bool:
    fields = camel(record)
    if _span_id(fields) is not None or fields.keys() & {"resourceSpans", "resourceLogs", "batches"}:
        return True
    inner = (fields[key] for key in filter(_CONTAINER.fullmatch, fields))
    firsts = (value[0] if isinstance(value, list) and value else value for value in inner)
    return any(isinstance(first, Mapping) and is_trace(first) for first in firsts)


def spans_in(record: Any) -> Iterator[Span]:
    if isinstance(record, list):
        for item in record:
            yield from spans_in(item)
        return
    fields = camel(record)
    if _span_id(fields) is None:
        about = fields["info"] if isinstance(fields.get("info"), dict) else {}
        for key in filter(_CONTAINER.fullmatch, fields):
            for span in spans_in(fields[key] or []):
                span.about = span.about or _mlflow_details(about)
                yield span
    elif "body" in fields or "eventName" in fields:
        event = _event(fields)
        ids = _hex(fields["traceId"], 32), _hex(_span_id(fields), 16)
        yield Span(*ids, start=event.time, end=event.time, events=[event], logged=True)
    else:
        yield _span(fields)


def _mlflow_details(info: dict[str, Any]) -> dict[str, Any]:
    given = {**(first_of(info, "trace_metadata", "request_metadata") or {}), **(info.get("tags") or {})}
    own = {key: value for key, value in given.items() if not key.startswith("mlflow.")}
    return {"metadata": own, "session_id": given.get("mlflow.trace.session")} if info else {}


def _span(fields: dict[str, Any]) -> Span:
    context = _context(fields)
    parent = first_of(fields, "parentSpanId", "parentSpanID", "parentSpanContext", "parentId", "parent")
    parent = parent or next(iter(fields.get("references") or ()), None)
    attributes = _attributes(first_of(fields, "attributes", "tags"))
    attributes |= {key[11:]: value for key, value in fields.items() if key.startswith("attributes.")}
    attributes = {key: fields[key] for key in _OUTSIDE if key in fields} | attributes
    if "spanKind" in fields:
        attributes.setdefault("openinference.span.kind", fields["spanKind"])
    start = nanoseconds(first_of(fields, "startTimeUnixNano", "startTime", "startedAt", "timestamp"))
    end = nanoseconds(first_of(fields, "endTimeUnixNano", "endTime", "endedAt"))
    end = end or start + 1000 * int(fields.get("duration") or 0)
    status = fields.get("status") or fields.get("statusCode") or attributes.get("otel.status_code")
    code = first_of(camel(status), "code", "statusCode") if isinstance(status, Mapping) else status
    message = first_of(status, "message", "description") if isinstance(status, Mapping) else None
    return Span(
        trace=_hex(first_of({**fields, **context}, "traceId", "traceID", "context.traceId"), 32),
        id=_hex(_span_id(fields), 16),
        parent=_hex(_span_id(camel(parent)) if isinstance(parent, Mapping) else parent, 16),
        name=str(first_of(fields, "name", "operationName") or ""),
        start=start,
        end=max(start, end),
        attributes=attributes | ({"exception.message": message} if message else {}),
        dropped=int(
            first_of(fields, "droppedAttributesCount", "droppedAttributes")
            or attributes.get("otel.dropped_attributes_count")
            or 0
        ),
        events=[_event(camel(event)) for event in first_of(fields, "events", "spanEvents", "logs") or ()],
        failed=code == 2 or "error" in str(code).lower() or attributes.get("error") is True,
    )


def _event(fields: dict[str, Any]) -> Event:
    values = _attributes(first_of(fields, "attributes", "fields"), flatten=False)
    body = _value(fields.get("body"))
    values |= body if isinstance(body, dict) else {"gen_ai.event.content": body} if body else {}
    name = first_of(fields, "name", "eventName") or first_of(values, "event.name", "event")
    return Event(
        str(name), nanoseconds(first_of(fields, "timeUnixNano", "timestamp", "observedTimeUnixNano")), values
    )


def _attributes(given: Any, flatten: bool = True) -> dict[str, Any]:
    if isinstance(given, list):
        return {pair["key"]: _value(pair.get("value")) for pair in given}
    flat: dict[str, Any] = {}
    for key, value in (given or {}).items():
        # Phoenix nests attributes at their dots.
        if flatten and isinstance(value, Mapping) and "." not in key and key != "metadata":
            flat |= {f"{key}.{inner}": item for inner, item in _attributes(value).items()}
        else:
            flat[key] = value
    return flat


def _value(value: Any) -> Any:
    """OTLP wraps each value in its type."""
    if not (isinstance(value, Mapping) and len(value) == 1):
        return value
    ((kind, inner),) = camel(value).items()
    if kind == "arrayValue":
        return [_value(item) for item in inner.get("values") or ()]
    if kind == "kvlistValue":
        return _attributes(inner.get("values") or [])
    return int(inner) if kind == "intValue" else inner if kind.endswith("Value") else value


def _hex(value: Any, digits: int) -> str:
    """Ids come as numbers, hex and base64."""
    if isinstance(value, int):
        return f"{value:0{digits}x}"
    text = str(value or "")
    if text.endswith("="):
        with suppress(ValueError):
            return base64.b64decode(text, validate=True).hex()
    return text.lower().removeprefix("0x").zfill(digits) if re.fullmatch("(0x)?[0-9a-fA-F]+", text) else text
