"""A trace's spans as a tree: who speaks in each, and which of them record the same call."""

import re
from collections import defaultdict
from itertools import takewhile
from operator import attrgetter

from forewarn.runs.importers.traces.conventions import Activity
from forewarn.runs.parts import first_of

NOBODY = "assistant"
_STOCK_NAME = re.compile(
    r"(?i)(openai|strands|default|unnamed|unknown|code|toolcalling)?[ _]?agents?(executor|\.run| workflow)?"
    r"|assistant|default|unnamed|unknown|langgraph"
)
_TWINS_TRIED = 8
_START = attrgetter("span.start")


def ancestors(found: Activity, by_id: dict[str, Activity]) -> list[Activity]:
    chain, seen = [], {found.span.id}
    while (parent := by_id.get(found.span.parent)) and parent.span.id not in seen:
        chain.append(found := parent)
        seen.add(parent.span.id)
    return chain


def drop_stock_names(activities: list[Activity]) -> None:
    """A library's default name yields to the agent around it, as does one on every call of several agents."""
    pairs = []
    for found in (found for found in activities if found.agent):
        names = (other.agent for other in takewhile(lambda other: not other.call, found.above))
        if outer := next((name for name in names if name and not _STOCK_NAME.fullmatch(name)), None):
            pairs.append((found, outer))
    calls = {(found.agent, outer) for found, outer in pairs if found.kind == "model"}
    is_shared = len(calls) > 1 == len({name for name, _ in calls})
    for found, outer in pairs:
        if _STOCK_NAME.fullmatch(found.agent or "") or (is_shared and found.kind != "agent"):
            found.agent = outer


def speaker(found: Activity) -> str:
    chain = (found, *found.above)
    for place, own in enumerate(chain):
        if not own.agent:
            continue
        # A subagent may be recorded under the name of the tool that started it.
        call = next((other.call for other in chain[place + 1 :] if other.call), None)
        if call and call.name == own.agent and isinstance(call.arguments, dict):
            return str(first_of(call.arguments, "subagent_type", "agent_name", "agent") or own.agent)
        return own.agent
    return NOBODY


def failed_attempts(activities: list[Activity]) -> set[str]:
    """Model calls that failed. The last stays, since its prompt may hold what nothing else does."""
    calls = sorted((found for found in activities if found.kind == "model" and found.has_text), key=_START)
    for found in (found for found in calls if found.span.failed):
        found.outputs = []
    return {found.span.id for found in calls[:-1] if found.span.failed}


def repeats(activities: list[Activity]) -> set[str]:
    """The spans of calls that another span records too, as a framework and its model's client both may."""
    calls = [found for found in activities if found.has_text and found.kind != "agent"]
    gone = set[str]()
    for found in calls:
        outer = next((other for other in found.above if other.has_text or other.kind == "agent"), None)
        if outer and len({(own.kind, own.call and own.call.name) for own in (outer, found)}) == 1:
            gone.add(outer.span.id)
            found.inputs, found.outputs = found.inputs or outer.inputs, found.outputs or outer.outputs
    alike: dict[tuple[str, ...], list[Activity]] = defaultdict(list)
    for found in sorted((found for found in calls if found.span.id not in gone), key=_START):
        said = (turn.step.content.strip() for turn in found.outputs if not found.call)
        asked = (
            [found.call] if found.call else [call for turn in found.outputs for call in turn.step.tool_calls]
        )
        earlier = alike[found.kind, *filter(None, said), *(call.as_text() for call in asked)]
        twins = (other for other in earlier[-_TWINS_TRIED:] if _is_twin(other, found))
        if not (twin := next(twins, None)):
            earlier.append(found)
            continue
        gone.add(found.span.id)
        if speaker(twin) == NOBODY:
            twin.agent = speaker(found)
        twin.inputs, twin.outputs = max(twin.inputs, found.inputs, key=len), twin.outputs or found.outputs
    return gone


def _is_twin(first: Activity, second: Activity) -> bool:
    """Two agents, or one instrumentor twice, may well get the same reply at the same time."""
    if second.span.start >= first.span.end:
        return False
    ids = [found.call.id for found in (first, second) if found.call and found.call.id]
    if len(ids) == 2:
        return ids[0] == ids[1]
    speakers = {speaker(found) for found in (first, second)} - {NOBODY}
    return len(speakers) < 2 and first.span.name != second.span.name
