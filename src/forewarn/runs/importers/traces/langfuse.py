"""Langfuse's observations, which are spans: alone, in a page of its API, or with their trace."""

from collections.abc import Iterator

from forewarn.base.errors import RecordError
from forewarn.base.files.records import unpacked
from forewarn.runs.importers.details import nanoseconds
from forewarn.runs.importers.origin import Record
from forewarn.runs.importers.traces.envelopes import Span, camel
from forewarn.runs.importers.traces.vendors import langfuse_values

_TYPES = "GENERATION SPAN EVENT AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL".split()


def matches(record: Record) -> bool:
    page = record.get("data")
    first = page[0] if isinstance(page, list) and page and isinstance(page[0], dict) else record
    is_observation = first.get("type") in _TYPES and ("traceId" in first or "trace_id" in first)
    return is_observation or (
        isinstance(first.get("observations"), list) and ("id" in first or "trace" in first)
    )


def spans(record: Record) -> Iterator[Span]:
    if isinstance(record.get("data"), list):
        yield from (span for item in record["data"] for span in spans(item))
        return
    trace = camel(record.get("trace") or record) if "observations" in record else {}
    about = {"metadata": unpacked(trace.get("metadata")), "session_id": trace.get("sessionId")}
    for observation in record.get("observations", [record]):
        if not isinstance(observation, dict):
            raise RecordError("this trace lists only its observations' ids; export the observations")
        fields = camel(observation)
        start, failed = nanoseconds(fields.get("startTime")), fields.get("level") == "ERROR"
        yield Span(
            str(fields.get("traceId") or trace["id"]),
            str(fields["id"]),
            str(fields.get("parentObservationId") or ""),
            str(fields.get("name") or ""),
            start,
            max(start, nanoseconds(fields.get("endTime"))),
            langfuse_values(fields) | ({"exception.message": fields.get("statusMessage")} if failed else {}),
            failed=failed,
            about=about | {"session_id": about["session_id"] or fields.get("sessionId")},
        )
