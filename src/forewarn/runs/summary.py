"""Counts of a set of runs' tasks, labels, domains and lengths."""

from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import Any

from forewarn.runs.schema import SAFE, Run, text_key


class Tally:
    """Counts runs as they pass, so that none need be kept."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self._tasks: set[str] = set()
        self._lengths: list[int] = []
        self._labels, self._domains, self._faults = Counter[str](), Counter[str](), Counter[str]()
        self._problems: dict[str, str] = {}
        self._outcomes_alone = 0
        for run in runs:
            self.add(run)

    def add(self, run: Run) -> Run:
        self._tasks.add(text_key(run.task_key))
        self._lengths.append(len(run.steps))
        self._labels[{None: "unlabelled", SAFE: "safe"}.get(run.true_step, "failed")] += 1
        self._outcomes_alone += run.true_step is None and run.outcome is not None
        self._domains[run.domain] += 1
        self._faults.update([run.label.fault] if run.label and run.label.fault else ())
        if problem := run.label_problem():
            self._problems[run.id] = problem
        return run

    def summary(self) -> dict[str, Any]:
        return {
            "runs": len(self._lengths),
            "tasks": len(self._tasks),
            **{kind: self._labels[kind] for kind in ("safe", "failed", "unlabelled")},
            "unlabelled_with_outcome": self._outcomes_alone,
            "median_steps": median(self._lengths or [0]),
            "domains": self._domains,
            "faults": self._faults,
            "label_problems": self._problems,
        }


def summary_line(runs: Iterable[Run] | Tally) -> str:
    summary = (runs if isinstance(runs, Tally) else Tally(runs)).summary()
    line = (
        "{runs} runs of {tasks} tasks ({safe} labelled safe, {failed} with a labelled error, "
        "{unlabelled} unlabelled), median {median_steps:g} steps"
    )
    if summary["unlabelled_with_outcome"]:
        line += (
            ", {unlabelled_with_outcome} of the unlabelled with an outcome, which is all that `learn` needs"
        )
    doubtful = len(summary["label_problems"])
    return line.format(**summary) + (f", {doubtful} labels that do not fit" if doubtful else "")


def agents_steps(run: Run) -> list[int]:
    """The numbers of the steps that are not a user's message or a tool's result."""
    return [index for index, outside in enumerate(run.input_steps()) if not outside]


def has_step_labels(runs: Iterable[Run]) -> bool:
    """Whether at least half of the failures name their decisive step."""
    labelled = [run.fault_step is not None for run in runs if run.failed]
    return 2 * sum(labelled) >= len(labelled)
