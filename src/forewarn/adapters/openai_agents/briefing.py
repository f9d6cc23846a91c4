"""The tools of an agent of the OpenAI Agents SDK."""

from contextlib import suppress
from typing import Any

from agents import Handoff, handoff


async def tools_of(agent: Any, context: Any) -> list[dict[str, Any]]:
    """Includes those that are switched off for now, since they may be on by the next call."""
    served: list[Any] = []
    # The SDK has just asked the same servers, and a failure now must not end the run.
    with suppress(Exception):
        served = await agent.get_mcp_tools(context)
    handoffs = [item if isinstance(item, Handoff) else handoff(item) for item in agent.handoffs]
    return [*map(_schema, [*served, *agent.tools]), *map(_handoff_schema, handoffs)]


def _schema(tool: Any) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": getattr(tool, "description", None),
        "parameters": getattr(tool, "params_json_schema", None),
        "annotations": getattr(tool, "_mcp_annotations", None),
    }


def _handoff_schema(item: Handoff[Any, Any]) -> dict[str, Any]:
    return {
        "name": item.tool_name,
        "description": item.tool_description,
        "parameters": item.input_json_schema,
    }
