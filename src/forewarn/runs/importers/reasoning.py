"""Single-solver reasoning traces: the ProcessBench schema, BIG-Bench Mistake and GSM8K's model solutions."""

import re
from typing import Any

from forewarn.runs.importers.origin import Origin
from forewarn.runs.reports import as_outcome
from forewarn.runs.schema import SAFE, Label, Record, Run, Step, StepNumber, text_key


class _ProcessBench(Record):
    id: str | None = None
    problem: str
    steps: list[str]
    label: StepNumber
    final_answer_correct: bool | None = None


class _BigBench(Record):
    input: str
    steps: list[str]
    mistake_index: StepNumber | None
    target: str
    answer: str | None


def _run(
    origin: Origin, name: object, task: str, texts: list[str], first_error: int, correct: bool | None
) -> Run:
    recovered = first_error != SAFE and bool(correct)
    if recovered:
        origin.notes["runs err and still reach the answer, so they are neither safe nor failed"] += 1
    label = (
        Label(step=SAFE) if first_error == SAFE else Label(step=first_error, agent="solver", origin="natural")
    )
    return Run(
        id=f"{origin.stem}-{name}",
        task=task,
        steps=[Step(agent="solver", content=text) for text in texts],
        label=None if recovered else label,
        outcome=as_outcome(correct),
        group=text_key(task),
        meta={"recovered_from_step": first_error} if recovered else {},
    )


def from_processbench(record: dict[str, Any], origin: Origin) -> Run:
    row = _ProcessBench.model_validate(record)
    # The text counts from "Step 1" while labels count from 0, which would mislead an auditor.
    texts = [re.sub(rf"^Step {number}:\s*", "", text) for number, text in enumerate(row.steps, 1)]
    run = _run(origin, row.id or origin.number, row.problem, texts, row.label, row.final_answer_correct)
    return run.model_copy(update={"domain": "math", "source": "processbench"})


def from_bigbench(record: dict[str, Any], origin: Origin) -> Run:
    row = _BigBench.model_validate(record)
    first_error = SAFE if row.mistake_index is None else row.mistake_index
    correct = (row.answer or "").strip() == row.target.strip()
    run = _run(origin, origin.number, row.input, row.steps, first_error, correct)
    return run.model_copy(update={"domain": origin.stem, "source": "bigbench-mistake", "answer": row.target})


def is_gsm8k_solutions(record: dict[str, Any]) -> bool:
    return {"question", "ground_truth"} <= record.keys() and any(
        isinstance(value, dict) and "solution" in value for value in record.values()
    )


def from_gsm8k_solutions(record: dict[str, Any], origin: Origin) -> list[Run]:
    """A run for each model, with a step for each line."""
    solutions = {model: value for model, value in record.items() if isinstance(value, dict)}
    if not solutions:
        raise KeyError("solution")
    return [
        Run(
            id=f"{origin.stem}-{origin.number}-{model}",
            domain="math",
            task=record["question"],
            steps=[
                Step(agent="solver", content=line) for line in value["solution"].split("\n") if line.strip()
            ],
            outcome=as_outcome(value["is_correct"]),
            answer=record["ground_truth"].rpartition("A:")[2].strip(),
            group=text_key(record["question"]),
            source="gsm8k-solutions",
            meta={"model": model},
        )
        for model, value in solutions.items()
    ]
