"""LangSmith's runs, which are spans: from its API, its exports, or a tree with `child_runs`."""

from collections.abc import Iterator
from typing import Any

from forewarn.base.errors import RecordError
from forewarn.base.files.records import unpacked
from forewarn.runs.importers.details import nanoseconds
from forewarn.runs.importers.origin import Record
from forewarn.runs.importers.traces.envelopes import Span
from forewarn.runs.importers.traces.vendors import common


def matches(record: Record) -> bool:
    listed = record.get("runs")
    first = listed[0] if isinstance(listed, list) and listed and isinstance(listed[0], dict) else record
    return "run_type" in first and "id" in first


def spans(record: Record, trace: str | None = None, parent: str | None = None) -> Iterator[Span]:
    if "run_type" not in record:
        yield from (span for run in record["runs"] for span in spans(run))
        return
    extra = unpacked(record.get("extra")) or {}
    metadata, parameters = extra.get("metadata") or {}, extra.get("invocation_params") or {}
    given, made = (
        _bare(unpacked(record.get(key)), name) for key, name in (("inputs", "input"), ("outputs", "output"))
    )
    values = common(
        record["run_type"],
        given,
        made,
        metadata=metadata,
        model=metadata.get("ls_model_name") or parameters.get("model"),
        tools=parameters.get("tools"),
        call_id=extra.get("tool_call_id"),
    )
    start, error = nanoseconds(record.get("start_time")), record.get("error")
    if error:
        values["exception.message"] = error.partition("Traceback (most recent")[0].strip() or error
    span = Span(
        str(record.get("trace_id") or trace or _root_of(record)),
        str(record["id"]),
        str(record.get("parent_run_id") or parent or ""),
        str(record.get("name") or ""),
        start,
        max(start, nanoseconds(record.get("end_time"))),
        values,
        failed=bool(error),
    )
    yield span
    for child in record.get("child_runs") or ():
        yield from spans(child, span.trace, span.id)


def _root_of(record: Record) -> str:
    """`dotted_order` opens with the root's start and id."""
    if order := record.get("dotted_order"):
        return str(order).partition(".")[0].partition("Z")[2]
    if record.get("parent_run_id"):
        raise RecordError("this run has a parent but no trace_id; export that field too")
    return str(record["id"])


def _bare(value: Any, key: str) -> Any:
    """LangSmith wraps whatever is not an object."""
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value or None
