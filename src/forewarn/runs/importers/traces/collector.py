"""Gathers spans from any number of records and files, and makes a run of each trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.records import OnBad, unpacked
from forewarn.base.files.storage import skippable
from forewarn.runs.briefing import UNREADABLE_TOOLS
from forewarn.runs.importers.conversations import conversation
from forewarn.runs.importers.details import kept, time_text
from forewarn.runs.importers.losses import losses
from forewarn.runs.importers.traces.conventions import ADK, Activity, activity, indexed
from forewarn.runs.importers.traces.envelopes import Span
from forewarn.runs.importers.traces.transcript import transcript
from forewarn.runs.importers.traces.tree import ancestors, drop_stock_names, speaker
from forewarn.runs.instructions import Instructions, system_of
from forewarn.runs.parts import first_of, text_of
from forewarn.runs.schema import Run

_TOOL_LISTS = ("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "gen_ai.agent.tools")
_REQUESTS = ("llm.invocation_parameters", f"{ADK}llm_request")
_CAPTURE = (
    "To turn capture on, run the agents with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true "
    "(SPAN_ONLY under the latest GenAI conventions) and export logs as well as spans; for OpenInference, "
    "unset OPENINFERENCE_HIDE_*. A framework's own spans may never capture text, so instrument its model "
    "client too"
)
_DROPPED = "spans dropped attributes, so messages may be missing; raise OTEL_ATTRIBUTE_COUNT_LIMIT"
_FRAMEWORKS_OWN = ("langgraph_", "ls_", "lc_", "checkpoint_", "revision_id", "is_langchain_")
_TEXT_NAME = re.compile(r"(prompt|messages?|completion|inputs?|outputs?|response)$", re.IGNORECASE)


def _instructions_in(activities: list[Activity]) -> Instructions:
    """A tool's own span is not read, since a list of only the tools that ran would foretell the run."""
    told = Instructions()
    for found in sorted(activities, key=lambda found: found.span.start):
        if found.kind not in ("model", "agent"):
            continue
        values = found.values
        for key in _TOOL_LISTS:
            listed = unpacked(values.get(key) or indexed(values, key))
            told.add_tools([_schema(item) for item in listed] if isinstance(listed, list) else listed)
        requests = _requests(values, found.kind, told)
        for request in requests:
            told.add_tools_of(request)
        opening = takewhile(lambda turn: turn.role == "system", found.inputs if found.kind == "model" else ())
        prompts = (
            "\n".join(dict.fromkeys(turn.step.content for turn in opening)),
            text_of(unpacked(values.get("gen_ai.system_instructions"))),
            *map(system_of, requests),
        )
        told.add_system(next(filter(None, prompts), ""), speaker(found))
    return told


def _requests(values: Mapping[str, Any], kind: str, told: Instructions) -> list[Mapping[str, Any]]:
    """An agent's input is its own data, where a model's is the request."""
    found = [unpacked(values.get(key)) for key in _REQUESTS]
    if cut_short := sum(isinstance(request, str) and '"tools"' in request for request in found):
        told.notes[UNREADABLE_TOOLS] += cut_short
    found += [unpacked(values.get("input.value"))] if kind == "model" else []
    return [request for request in found if isinstance(request, Mapping)]


def _schema(item: Any) -> Any:
    """OpenInference puts each under `tool.json_schema`."""
    if not isinstance(item, Mapping):
        return item
    inner = item["tool"] if isinstance(item.get("tool"), Mapping) else {}
    return item.get("tool.json_schema") or inner.get("json_schema") or inner or item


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
    by_id = {
        span.id: activity(replace(span, events=sorted(span.events, key=attrgetter("time")))) for span in spans
    }
    for found in by_id.values():
        found.above = ancestors(found, by_id)
    drop_stock_names(list(by_id.values()))
    return list(by_id.values())


def run_of(trace: str, activities: list[Activity]) -> tuple[Run, Counter[str]]:
    """The trace's run, and counts of its warnings."""
    told = _instructions_in(activities)
    fields = conversation(transcript(activities), told.notes)
    fields["meta"] |= told.meta | _details(trace, activities)
    told.notes.update(_DROPPED for found in activities if found.has_gaps)
    return Run(id=trace, source="otel", **fields), told.notes


class Traces:
    def __init__(self) -> None:
        self.notes = Counter[str]()
        self._spans: dict[str, dict[str, Span]] = defaultdict(dict)
        self._files: dict[str, str] = {}

    def add(self, spans: Iterable[Span], file: str) -> None:
        for span in spans:
            self._files.setdefault(span.trace, file)
            add_span(self._spans[span.trace], span)

    def runs(self, on_bad: OnBad) -> Iterator[tuple[str, Run]]:
        silent, unanswered, spoken, strange = Counter[str](), Counter[str](), set[str](), dict[str, str]()
        for trace, spans in self._spans.items():
            file = self._files[trace]
            with skippable(where := f"{file}, trace {trace}", on_bad):
                run, notes = run_of(trace, activities := activities_of(spans.values()))
                if any(step.as_text() for step in run.steps):
                    spoken.add(file)
                    notes.update(losses([run], [found.values for found in activities]))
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
