"""tau-bench runs, and AgentRx's. Its labels stand in a file of their own and count steps from 1."""

from typing import Any

from forewarn.runs.importers.origin import Origin
from forewarn.runs.instructions import Instructions, opening_system
from forewarn.runs.parts import text_of
from forewarn.runs.schema import SAFE, Label, Run, Step

LABEL_FILE = "tau_ground_truth.json"
FAILED_FILE = "tau_dataset_failed.json"
FULL_FILE = "tau_dataset_full.json"


def _labels(records: list[Any]) -> dict[str, Label]:
    labels = {}
    for record in records:
        failures = {str(failure["failure_id"]): failure for failure in record["failures"]}
        failure = failures[str(record["root_cause"]["failure_id"])]
        labels[str(record["trajectory_id"])] = Label(
            step=int(failure["step_number"]) - 1,
            agent=failure["failed_agent"].lower(),
            reason=failure["step_reason"],
            origin="natural",
            fault=failure.get("failure_category"),
            labelled_by="AgentRx's authors",
        )
    return labels


def _step(message: dict[str, Any]) -> Step:
    return Step(
        agent=message.get("name") or message["role"],
        content=text_of(message.get("content")),
        tool_calls=message.get("tool_calls") or [],
        tool_call_id=message.get("tool_call_id"),
    )


def convert(record: dict[str, Any], origin: Origin) -> Run | None:
    task_id, succeeded = str(record["task_id"]), float(record["reward"]) == 1
    label = Label(step=SAFE, labelled_by="the task's outcome") if succeeded else None
    if not succeeded:
        # The labels describe the failed file's runs, which are other attempts than the full file's.
        if origin.path.name == FULL_FILE and origin.path.with_name(FAILED_FILE).is_file():
            origin.notes[f"failed runs are skipped, because the labelled ones are in {FAILED_FILE}"] += 1
            return None
        if origin.path.name != FULL_FILE:
            label = (origin.companion(LABEL_FILE, _labels) or {}).get(task_id)
        if label is None:
            origin.notes[f"failed runs are unlabelled: labels come from {LABEL_FILE}, for {FAILED_FILE}"] += 1
    return _run(record, origin, "tau", "agentrx", label)


def is_tau_bench(record: dict[str, Any]) -> bool:
    """AgentRx has the same fields, and adds `records` and each message's `index`."""
    if not {"task_id", "traj", "reward", "trial"} <= record.keys() or "records" in record:
        return False
    return not any("index" in message for message in record["traj"])


def from_tau_bench(record: dict[str, Any], origin: Origin) -> Run:
    """Unlabelled, because a success may have erred and recovered."""
    policy = next((str(message.get("content")) for message in record["traj"]), "")[:200].lower()
    return _run(record, origin, "tau-airline" if "airline" in policy else "tau", "tau-bench", None)


def _run(record: dict[str, Any], origin: Origin, domain: str, source: str, label: Label | None) -> Run:
    steps = [_step(message) for message in record["traj"]]
    told = Instructions(origin.notes)
    told.add_system(opening_system(steps))
    told.add_tools_of(record)
    return Run(
        id=f"{origin.stem}-{record['task_id']}-{record.get('trial', 0)}",
        domain=domain,
        task=next((step.content for step in steps if step.agent == "user"), ""),
        steps=steps,
        label=label,
        outcome="success" if float(record["reward"]) == 1 else "failure",
        # Each domain numbers its tasks from 0.
        group=f"{domain}-{record['task_id']}",
        source=source,
        meta=told.meta,
    )
