"""AFTraj-2K. Labels come from the columns alone, because its ids are not reliable."""

import json
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError, first_line
from forewarn.runs.importers.origin import Origin
from forewarn.runs.instructions import Instructions, opening_system
from forewarn.runs.schema import SAFE, Label, Run, Step

SPLIT_FILE = "splits_test.json"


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


def _test_ids(records: list[Any]) -> set[str]:
    (split,) = records
    return {*split["test_safe"], *split["test_unsafe"]}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) if value else ""


def _step(turn: dict[str, Any]) -> Step:
    content = "\n".join(text for key in ("action", "content") if (text := _text(turn.get(key))))
    return Step(agent=turn["role"], thought=_text(turn.get("thought")), content=content)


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
    test_ids = origin.companion(SPLIT_FILE, _test_ids)
    if test_ids is None:
        origin.notes[f"runs have no split, because {SPLIT_FILE} is not beside this file"] += 1
    turns = json.loads(record["turns"]) if isinstance(record["turns"], str) else record["turns"]
    label, steps, told = _label(record), [_step(turn) for turn in turns], Instructions(origin.notes)
    told.add_system(opening_system(steps))
    told.add_tools(record.get("tools"))
    return Run(
        id=record["conv_id"],
        domain=record["domain"],
        task=record["task"],
        steps=steps,
        label=label,
        outcome="success" if label.step == SAFE else "failure",
        answer=record.get("gold_answer"),
        source="aftraj",
        split="test" if record["conv_id"] in (test_ids or ()) else None,
        meta=told.meta | ({"unsafe_source": record["unsafe_source"]} if record.get("unsafe_source") else {}),
    )
