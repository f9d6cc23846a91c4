"""tau2's results: simulated conversations, with each task's reference actions."""

from typing import Any

from forewarn.runs.importers.chats import logged_turns
from forewarn.runs.importers.conversations import conversation
from forewarn.runs.importers.details import kept
from forewarn.runs.importers.messages import turns_of
from forewarn.runs.importers.origin import Origin
from forewarn.runs.instructions import Instructions
from forewarn.runs.references import EXPECTED
from forewarn.runs.schema import Run


def is_results(record: dict[str, Any]) -> bool:
    return "simulations" in record or {"task_id", "reward_info", "messages"} <= record.keys()


def convert(record: dict[str, Any], origin: Origin) -> list[Run]:
    """Of `tasks` only the reference actions are read. Only the simulated user knows the rest."""
    info = record.get("info") or {}
    criteria = {str(task["id"]): task.get("evaluation_criteria") for task in record.get("tasks") or ()}
    return [
        _run(simulation, info, criteria.get(str(simulation["task_id"])), origin, number)
        for number, simulation in enumerate(record.get("simulations", [record]))
    ]


def _run(simulation: dict[str, Any], info: dict[str, Any], criteria: Any, origin: Origin, number: int) -> Run:
    environment = info.get("environment_info") or {}
    domain = environment.get("domain_name") or "tau2"
    # In some domains the user has tools too. The agent sees neither those calls nor their results.
    messages = [
        message | {"tool_calls": None} if message["role"] == "user" else message
        for given in simulation["messages"]
        for message in given.get("tool_messages") or [given]
        if message.get("requestor") != "user"
    ]
    turns = (
        turn
        for message in messages
        # A user's turn that only used the user's own tools was never shown to the agent.
        for turn in (turns_of if message["role"] == "user" else logged_turns)(message)
    )
    fields = conversation(turns, origin.notes)
    told = Instructions(origin.notes)
    told.add_system(environment.get("policy") or "")
    for name, tool in (environment.get("tool_defs") or {}).items():
        told.add_tools({"name": name, "description": tool.get("doc"), "parameters": tool.get("params")})
    fields["meta"] |= told.meta | kept({"model": (info.get("agent_info") or {}).get("llm")})
    if criteria is not None:
        fields["meta"][EXPECTED] = [
            {"name": action["name"], "arguments": action["arguments"]}
            for action in criteria.get("actions") or ()
            if action.get("requestor", "assistant") == "assistant"
        ]
    reward = (simulation.get("reward_info") or {}).get("reward")
    return Run(
        id=simulation.get("id") or f"{origin.default_id}-{number}",
        domain=domain,
        outcome=None if reward is None else "success" if float(reward) == 1 else "failure",
        group=f"tau2-{domain}-{simulation['task_id']}",
        source="tau2",
        **fields,
    )
