"""AFTraj-2K. Labels come from the columns alone, because its ids are not reliable."""

import re
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError, first_line
from forewarn.base.files.records import unpacked
from forewarn.runs.importers.messages import turns_of
from forewarn.runs.importers.origin import Origin
from forewarn.runs.instructions import Instructions, opening_system
from forewarn.runs.parts import as_json, tool_call
from forewarn.runs.schema import SAFE, Label, Run, Step, ToolCall

SPLIT_FILE, _SAFE_FILE = "splits_test.json", "aftraj_safe.parquet"


def is_hub_name(source: str) -> bool:
    owner, _, name = source.partition("/")
    return name.lower().startswith("aftraj") and not Path(owner).exists() and not {".", "/"} & set(name)


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(name, repo_type="dataset", allow_patterns=["aftraj_*.parquet", SPLIT_FILE])
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot download {name} ({first_line(error)}); download it and give its folder"
        ) from None


def _step(turn: dict[str, Any]) -> Step:
    """An action is calls as JSON, a call written out, or other text."""
    action = unpacked(turn.get("action")) or []
    calls = [_call(item) for item in (action if isinstance(action, list) else [action])]
    thought, content = (as_json(turn.get(key) or "") for key in ("thought", "content"))
    return Step(agent=turn["role"], thought=thought, content=content, tool_calls=calls)


def _call(action: Any) -> ToolCall:
    if isinstance(action, dict) and action.keys() & {"name", "function"}:
        return turns_of({"tool_calls": [action]}, "assistant")[0].step.tool_calls[0]
    written = re.fullmatch(r"([\w.-]+)\((.*)\)", as_json(action).strip(), re.DOTALL)
    return tool_call(*written.groups()) if written else tool_call("action", action)


def _label(record: dict[str, Any]) -> Label:
    if record.get("mistake_step") is None:
        return Label(step=SAFE, labelled_by="AFTraj")
    return Label(
        step=record["mistake_step"],
        agent=record.get("mistake_agent") or None,
        reason=record.get("mistake_reason") or "",
        origin="injected" if "inject" in str(record.get("unsafe_source")).lower() else "natural",
        labelled_by="AFTraj",
    )


def convert(record: dict[str, Any], origin: Origin) -> Run:
    label, name, told = _label(record), record["conv_id"], Instructions(origin.notes)
    is_safe = label.step == SAFE
    if (split := origin.companion(SPLIT_FILE, lambda records: records[0])) is None:
        origin.notes[f"runs have no split, because {SPLIT_FILE} is not beside this file"] += 1
    # Each file has its own list of test ids, so an id names a run only within its file.
    taken = not is_safe and origin.companion(_SAFE_FILE, lambda rows: {row["conv_id"] for row in rows})
    steps = [_step(turn) for turn in unpacked(record["turns"])]
    told.add_system(opening_system(steps))
    told.add_tools(record.get("tools"))
    return Run(
        id=f"{name}-unsafe" if taken and name in taken else name,
        domain=record["domain"],
        task=record["task"],
        steps=steps,
        label=label,
        outcome="success" if is_safe else "failure",
        answer=record.get("gold_answer"),
        source="aftraj",
        split="test" if split and name in split["test_safe" if is_safe else "test_unsafe"] else None,
        meta=told.meta | ({"unsafe_source": record["unsafe_source"]} if record.get("unsafe_source") else {}),
    )
