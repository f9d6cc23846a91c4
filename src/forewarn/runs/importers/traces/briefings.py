"""The system prompts and tools that a trace's spans recorded."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.briefing import UNREADABLE_TOOLS
from forewarn.runs.importers.traces.conventions import ADK, Activity, indexed
from forewarn.runs.importers.traces.tree import ancestors, speaker
from forewarn.runs.instructions import Instructions, system_of
from forewarn.runs.parts import text_of

_TOOL_LISTS = ("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "gen_ai.agent.tools")
_REQUESTS = ("llm.invocation_parameters", f"{ADK}llm_request")


def instructions_in(activities: list[Activity]) -> Instructions:
    """A tool's own span is not read, since a list of only the tools that ran would foretell the run."""
    told, by_id = Instructions(), {found.span.id: found for found in activities}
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
        told.add_system(next(filter(None, prompts), ""), speaker(found, ancestors(found, by_id)))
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
