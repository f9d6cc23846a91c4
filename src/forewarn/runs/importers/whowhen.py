"""Who&When: failed runs of multi-agent systems, in an algorithm-generated and a hand-crafted half."""

import re
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.importers.origin import Origin
from forewarn.runs.instructions import Instructions
from forewarn.runs.parts import text_of
from forewarn.runs.schema import Label, Run, Step


def _speaker(message: dict[str, Any]) -> str:
    """One half gives a `name`. The other gives a role such as "Orchestrator (-> WebSurfer)"."""
    return message.get("name") or re.sub(r"\s*\(.*\)$", "", message["role"])


def matches(record: dict[str, Any]) -> bool:
    return {"question", "history"} <= record.keys() and any(key.startswith("mistake_") for key in record)


def convert(record: dict[str, Any], origin: Origin) -> Run:
    history = record["history"]
    half = "algorithm-generated" if any(message.get("name") for message in history) else "hand-crafted"
    told, prompts = Instructions(), unpacked(record.get("system_prompt"))
    for agent, prompt in prompts.items() if isinstance(prompts, dict) else [(None, prompts)]:
        told.add_system(text_of(prompt), agent)
    return Run(
        id=f"{half}-{origin.stem}" + (f"-{origin.number}" if origin.number else ""),
        domain=half,
        task=record["question"],
        steps=[Step(agent=_speaker(message), content=message["content"]) for message in history],
        label=Label(
            step=record["mistake_step"],
            agent=record.get("mistake_agent"),
            reason=record.get("mistake_reason") or "",
            origin="natural",
            labelled_by="Who&When's annotators",
        ),
        outcome="failure",
        answer=record.get("ground_truth"),
        source="who-and-when",
        meta=told.meta,
    )
