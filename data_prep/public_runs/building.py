"""Runs, steps and tool schemas in Forewarn's format, as every source builds them."""

import hashlib
import re
from typing import Any

Record = dict[str, Any]


def digest(text: str) -> str:
    """The same for one question in any source, so that a split by group holds across sets."""
    return hashlib.sha256(re.sub(r"\s+", "", text).lower().encode()).hexdigest()[:12]


def make_run(
    name: str,
    *,
    group: str,
    domain: str,
    task: str,
    steps: list[Record],
    success: bool,
    answer: object = None,
    **meta: object,
) -> Record:
    """A reference answer goes only in `answer`, which no auditor reads."""
    run = {"format": 1, "id": name, "group": group, "domain": domain, "task": task.strip(), "steps": steps}
    run["outcome"] = "success" if success else "failure"
    if answer is not None:
        run["answer"] = str(answer)
    return run | {"meta": {key: value for key, value in meta.items() if value is not None}}


def add_message(steps: list[Record], content: str, agent: str = "assistant") -> None:
    steps.append({"agent": agent, "content": content.strip()})


def add_call(
    steps: list[Record],
    content: str,
    name: str,
    arguments: dict[str, str],
    result: str | None = None,
    failed: bool = False,
) -> None:
    """Add a call and, if the agent saw one, its result."""
    call = {"id": f"call_{len(steps)}", "name": name, "arguments": arguments}
    steps.append({"agent": "assistant", "content": content.strip(), "tool_calls": [call]})
    if result is not None:
        error = {"error": True} if failed else {}
        steps.append({"agent": name, "content": result.strip(), "tool_call_id": call["id"], **error})


def tool(name: str, description: str, **arguments: str) -> Record:
    """A schema worded here, for an agent that wrote its actions as text and was given none."""
    properties = {key: {"type": "string", "description": text} for key, text in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"name": name, "description": description, "parameters": parameters}
