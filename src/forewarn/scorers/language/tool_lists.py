"""An agent's tools as a line of a prompt."""

from collections.abc import Sequence

from forewarn.runs.briefing import Tool
from forewarn.runs.effects import Writes


def tool_lists(tools: Sequence[Tool]) -> list[str]:
    """From the fullest to the shortest, for a prompt to take the first that fits."""
    writes, functions = Writes(tools), [tool["function"] for tool in tools]
    groups = {
        title: [function for function in functions if writes(function["name"]) == writing]
        for title, writing in (("These write:", True), ("These read:", False))
    }
    return [
        " ".join(
            f"{title} {'; '.join(_spelt(function, detail) for function in group)}."
            for title, group in groups.items()
            if group
        )
        for detail in (2, 1, 0)
    ]


def _spelt(function: Tool, detail: int) -> str:
    properties = function.get("parameters", {}).get("properties")
    parameters = f"({', '.join(properties if isinstance(properties, dict) else ())})"
    summary = function.get("description", "").strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return "".join([function["name"], parameters, f" {summary}"][: detail + 1]).strip()
