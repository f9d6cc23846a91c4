"""The Responses API's items that are calls or results under another name."""

from collections.abc import Mapping
from typing import Any

from forewarn.runs.parts import first_of

_RENAMED = {
    "mcp_approval_request": "function_call",
    "program": "function_call",
    "program_output": "function_call_output",
    "tool_search_output": "function_call_output",
}


def matches(item: Mapping[str, Any]) -> bool:
    return str(item.get("type")) in _RENAMED or bool(item.get("approval_request_id"))


def messages(item: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if not (asked := item.get("approval_request_id")):
        fields = {"name": item["type"], "call_id": item.get("id"), "output": item.get("tools")}
        return [{**fields, **item, "type": _RENAMED[item["type"]]}]
    # The request was the call. What answers it is the refusal, or else the call's own result.
    error = first_of(item, "error", "reason") or ("not approved" if "approve" in item else None)
    result = {"type": "function_call_output", "call_id": asked, "output": error or item.get("output")}
    return [] if item.get("approve") else [result | {"name": item.get("name"), "is_error": bool(error)}]
