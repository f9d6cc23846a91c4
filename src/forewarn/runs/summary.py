"""What a set of runs holds."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from forewarn.runs.schema import SAFE, Run


def summarise_runs(runs: Sequence[Run]) -> dict[str, Any]:
    return {
        "runs": len(runs),
        "tasks": len({run.task_key for run in runs}),
        "safe": sum(run.true_step == SAFE for run in runs),
        "failed": sum(run.fault_step is not None for run in runs),
        "unlabelled": sum(run.true_step is None for run in runs),
        "median_steps": median(len(run.steps) for run in runs) if runs else 0,
        "domains": Counter(run.domain for run in runs),
        "faults": Counter(run.label.fault for run in runs if run.label and run.label.fault),
        "label_problems": {run.id: problem for run in runs if (problem := run.label_problem())},
    }


def summary_line(runs: Sequence[Run]) -> str:
    summary = summarise_runs(runs)
    line = (
        "{runs} runs of {tasks} tasks ({safe} safe, {failed} failed, {unlabelled} unlabelled), "
        "median {median_steps:g} steps"
    )
    doubtful = len(summary["label_problems"])
    return line.format(**summary) + (f", {doubtful} labels that do not fit" if doubtful else "")
