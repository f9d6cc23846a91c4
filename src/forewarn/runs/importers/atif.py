"""Harbor's Agent Trajectory Interchange Format. Each of its steps is a message with its tools' results."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from forewarn.runs.importers.chats import logged_turns
from forewarn.runs.importers.conversations import conversation
from forewarn.runs.importers.details import kept
from forewarn.runs.importers.messages import Turn, turns_of
from forewarn.runs.importers.origin import Origin
from forewarn.runs.instructions import Instructions
from forewarn.runs.parts import text_of
from forewarn.runs.schema import Run


def _turns(
    record: dict[str, Any], origin: Origin, told: Instructions, delegated: bool = False
) -> Iterator[Turn]:
    agent = record.get("agent") or {}
    name = agent.get("name")
    opening = takewhile(lambda step: step["source"] != "agent", record["steps"])
    prompts = [text_of(step.get("message")) for step in opening if step["source"] == "system"]
    told.add_system("\n".join(dict.fromkeys(prompts)), str(name or "assistant"))
    told.add_tools(agent.get("tool_definitions"))
    embedded = {inner.get("trajectory_id"): inner for inner in record.get("subagent_trajectories") or ()}
    for step in record["steps"]:
        author = (
            {"role": "assistant", "name": name} if step["source"] == "agent" else {"role": step["source"]}
        )
        fields = {key: step.get(key) for key in ("tool_calls", "reasoning_content")}
        # A subagent's instructions are its caller's tool call.
        if not delegated or (step["source"] == "agent" and not step.get("is_copied_context")):
            message = author | fields | {"content": step.get("message"), "timestamp": step.get("timestamp")}
            yield from logged_turns(message)
        calls = step.get("tool_calls") or []
        for result in (step.get("observation") or {}).get("results") or ():
            for reference in result.get("subagent_trajectory_ref") or ():
                if inner := embedded.pop(reference.get("trajectory_id"), None):
                    yield from _turns(inner, origin, told, delegated=True)
                else:
                    origin.notes[
                        "subagents' steps are in other files, which import as runs of their own"
                    ] += 1
            call_id = result.get("source_call_id") or (
                calls[0].get("tool_call_id") if len(calls) == 1 else None
            )
            if result.get("content") is not None:
                source = {"tool_call_id": call_id} if call_id else {"name": "environment"}
                yield from turns_of({"role": "tool", "content": result["content"]} | source)


def convert(record: dict[str, Any], origin: Origin) -> Run:
    # Trajectories may share a session, so its id does not name one.
    run_id = record.get("trajectory_id") or origin.default_id
    told = Instructions(origin.notes)
    fields = conversation(_turns(record, origin, told), origin.notes)
    about = {"model": (record.get("agent") or {}).get("model_name"), "session_id": record.get("session_id")}
    fields["meta"] |= told.meta | kept(about | {"metadata": record.get("extra")})
    return Run(id=run_id, source="atif", **fields)
