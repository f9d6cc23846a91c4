"""Checks for a call or a reply that the agent has already made."""

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory


def check_loops(draft: Draft, memory: Memory, found: Findings) -> None:
    for place, call in enumerate(draft.calls):
        times = memory.calls_made[call.signature]
        times += sum(other.signature == call.signature for other in draft.calls[:place])
        found.measure("earlier calls of this tool", memory.tools_used[call.name])
        if not times:
            continue
        earlier = memory.outcomes.get(call.signature)
        found.measure("repeats", times)
        # After another write, a test or a read may well come out differently.
        if earlier and earlier.step < memory.last_write and not memory.writes.known(call.name):
            continue
        if earlier and earlier.refused:
            found.flag("repeated failure", f"{call.name} repeats the call that failed at step {earlier.step}")
        elif call.writes:
            found.flag("repeated write", f"{call.name} repeats a write that was already made")
        else:
            found.flag("loop", f"{call.name} is called with the same arguments {times + 1} times")
    if not draft.calls and len(draft.said) > 20 and memory.calls_made[draft.said]:
        found.flag("loop", "the reply repeats an earlier one word for word")
