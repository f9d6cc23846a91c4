"""Gathers spans from any number of records and files, and makes a run of each trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.records import OnBad, unpacked
from forewarn.base.files.storage import located
from forewarn.runs.importers.conversations import conversation
from forewarn.runs.importers.details import kept, time_text
from forewarn.runs.importers.traces.briefings import instructions_in
from forewarn.runs.importers.traces.conventions import Activity, activity
from forewarn.runs.importers.traces.envelopes import Span
from forewarn.runs.importers.traces.transcript import transcript
from forewarn.runs.parts import first_of
from forewarn.runs.schema import Run

_CAPTURE = (
    "To turn capture on, run the agents with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true "
    "(SPAN_ONLY under the latest GenAI conventions) and export logs as well as spans; for OpenInference, "
    "unset OPENINFERENCE_HIDE_*. A framework's own spans may never capture text, so instrument its model "
    "client too"
)
_DROPPED = "spans dropped attributes, so messages may be missing; raise OTEL_ATTRIBUTE_COUNT_LIMIT"
_FRAMEWORKS_OWN = ("langgraph_", "ls_", "lc_", "checkpoint_", "revision_id", "is_langchain_")
_TEXT_NAME = re.compile(r"(prompt|messages?|completion|inputs?|outputs?|response)$", re.IGNORECASE)


def _details(trace: str, activities: list[Activity]) -> dict[str, Any]:
    ordered = sorted(activities, key=lambda found: (bool(found.span.parent), found.span.start))

    def first(*keys: str) -> Any:
        return next(filter(None, (first_of(found.values, *keys) for found in ordered)), None)

    about = kept(next((found.span.about for found in ordered if found.span.about), {}))
    metadata = {
        key: value
        for given in (unpacked(first("metadata")), about.pop("metadata", None))
        if isinstance(given, dict)
        for key, value in given.items()
        if not key.startswith(_FRAMEWORKS_OWN)
    }
    found = {
        "model": first("llm.model_name", "gen_ai.request.model", "gen_ai.response.model"),
        "time": time_text(min(found.span.start for found in ordered)),
        "session_id": first("session.id", "gen_ai.conversation.id"),
        "trace_id": trace,
        "metadata": metadata | kept({"user.id": first("user.id")}),
    }
    return kept(found) | about


def _unread_text(found: Activity) -> Iterator[str]:
    values = found.values if found.kind != "other" else {}
    return (key for key, value in values.items() if _TEXT_NAME.search(key) and len(str(value)) > 20)


def add_span(spans: dict[str, Span], span: Span) -> None:
    if known := spans.get(span.id):
        # Exporters resend spans, and a log record may come before its span or after it.
        events = known.events + [event for event in span.events if event not in known.events]
        span = replace(known if span.logged else span, events=events)
    spans[span.id] = span


def activities_of(spans: Iterable[Span]) -> list[Activity]:
    return [activity(replace(span, events=sorted(span.events, key=attrgetter("time")))) for span in spans]


def run_of(trace: str, activities: list[Activity]) -> tuple[Run, Counter[str]]:
    """The trace's run, and counts of its warnings."""
    told = instructions_in(activities)
    fields = conversation(transcript(activities), told.notes)
    fields["meta"] |= told.meta | _details(trace, activities)
    told.notes.update(_DROPPED for found in activities if found.has_gaps)
    return Run(id=trace, source="otel", **fields), told.notes


class Traces:
    def __init__(self) -> None:
        self.notes = Counter[str]()
        self._spans: dict[str, dict[str, Span]] = defaultdict(dict)
        self._files: dict[str, str] = {}

    def add(self, record: Any, file: str, read: Callable[[Any], Iterable[Span]]) -> None:
        for span in list(read(record)):
            self._files.setdefault(span.trace, file)
            add_span(self._spans[span.trace], span)

    def runs(self, on_bad: OnBad) -> Iterator[tuple[str, Run]]:
        silent, unanswered, spoken, strange = Counter[str](), Counter[str](), set[str](), dict[str, str]()
        for trace, spans in self._spans.items():
            file = self._files[trace]
            try:
                with located(where := f"{file}, trace {trace}"):
                    run, notes = run_of(trace, activities := activities_of(spans.values()))
            except InputError as error:
                on_bad(error)
                continue
            if any(step.as_text() for step in run.steps):
                spoken.add(file)
                self.notes.update({f"{cause} (in {file})": count for cause, count in notes.items()})
                yield where, run
            elif run.task:
                unanswered[file] += 1
            else:
                silent[file] += 1
                if key := next((key for found in activities for key in _unread_text(found)), None):
                    strange[file] = key
        for file in silent | unanswered:
            causes = {
                "recorded a request and no reply; check that the model's calls are traced": unanswered[file],
                f"have text only in attributes that Forewarn does not read, such as {strange.get(file)}"
                if file in strange
                else f"recorded no message text. {_CAPTURE}": silent[file],
            }
            for cause, count in ((cause, count) for cause, count in causes.items() if count):
                if file in spoken:
                    self.notes[f"traces in {file} are skipped, because they {cause}"] += count
                else:
                    on_bad(InputError(f"{file}: its traces {cause}"))
