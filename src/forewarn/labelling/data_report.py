"""The report of `data check`: the balance, duplicates, leaks and shortcuts in a set of runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from forewarn.auditor.calibration import tasks_needed
from forewarn.labelling.shortcuts import FEWEST_TASKS, SHORTCUT_AUC, find_shortcuts
from forewarn.runs import Run
from forewarn.runs.schema import text_key
from forewarn.runs.summary import Tally

_SHORTCUTS = {
    "position": "a step's position",
    "length": "a step's length",
    "agent": "a step's agent",
    "tfidf": "a step's own words",
    "task": "the task's wording",
}


def check_runs(runs: Sequence[Run]) -> dict[str, Any]:
    copies, splits = defaultdict(list), defaultdict(set)
    for run in runs:
        copies[text_key(ascii([run.task, *((step.agent, step.as_text()) for step in run.steps)]))].append(run)
        if run.split:
            splits[run.task_key].add(run.split)
    duplicates = [group for group in copies.values() if len(group) > 1]
    report = Tally(runs).summary() | {
        "outcomes": Counter(run.outcome or "unknown" for run in runs),
        "unverified": sum(getattr(run.label, "verified", None) is False for run in runs),
        "calibration_tasks": len({run.task_key for run in runs if run.succeeded and run.steps}),
        "error_positions": dict(
            sorted(Counter(run.fault_step for run in runs if run.fault_step is not None).items())
        ),
        "duplicates": [[run.id for run in group] for group in duplicates],
        "conflicting_duplicates": sum(
            len({run.true_step for run in group} - {None}) > 1 for group in duplicates
        ),
        "shared_tasks": {task: sorted(names) for task, names in splits.items() if len(names) > 1},
    }
    notes = []
    try:
        report["shortcuts"] = find_shortcuts(runs)
        if not report["shortcuts"]:
            notes.append(f"Shortcuts were not tested: that needs faults in {FEWEST_TASKS} tasks.")
    except ModuleNotFoundError:
        report["shortcuts"] = None
        notes.append("Shortcuts were not tested: that needs the `learn` extra.")
    if report["unverified"]:
        notes.append(
            f"{report['unverified']} labels are unverified: no replay showed that the fault fails the task."
        )
    return report | {"warnings": _warnings(report), "notes": notes}


def _warnings(report: dict[str, Any]) -> list[str]:
    safe, failed, tasks = report["safe"], report["failed"], report["calibration_tasks"]
    needed, copies, shared = tasks_needed(0.05), len(report["duplicates"]), len(report["shared_tasks"])
    is_lopsided, conflicts = 0 < 20 * min(safe, failed) < max(safe, failed), report["conflicting_duplicates"]
    conditions = {
        "No run has a labelled error; see `data inject` and `data label`.": not failed,
        "No run is labelled safe; see `data filter`.": not safe,
        f"There are {safe} safe runs to {failed} failed ones.": is_lopsided,
        f"Only {tasks} tasks have a success, and a FAR of 5% needs {needed} held out.": tasks < needed,
        f"{copies} runs appear more than once, {conflicts} of them with different labels.": copies,
        f"{shared} tasks are in more than one split; see `data split`.": shared,
    }
    found = [warning for warning, applies in conditions.items() if applies]
    if shortcuts := report["shortcuts"]:
        found += [
            f"Shortcut: the label can be told from {_SHORTCUTS[name]} alone (AUC {auc:.2f})."
            for name, auc in shortcuts["auc"].items()
            if auc and auc >= SHORTCUT_AUC
        ]
        if tokens := [row["token"] for row in shortcuts["tokens"] + shortcuts["task_tokens"]]:
            found.append(f"Shortcut: these tokens give a fault away: {', '.join(map(repr, tokens))}.")
    return found
