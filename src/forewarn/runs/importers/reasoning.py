"""Single-solver reasoning traces: the ProcessBench schema and BIG-Bench Mistake."""

import re
from typing import Any

from pydantic import TypeAdapter

from forewarn.runs.importers.origin import Origin, text_key
from forewarn.runs.schema import SAFE, Label, Run, Step

_TEXTS = TypeAdapter(list[str])
_FLAG: TypeAdapter[bool | None] = TypeAdapter(bool | None)


def _run(
    origin: Origin, name: object, task: str, texts: list[str], mistake: Any, correct: bool | None
) -> Run:
    first_error = Label(step=mistake).step
    recovered = first_error != SAFE and bool(correct)
    if recovered:
        origin.notes["runs err and still reach the answer, so they are neither safe nor failed"] += 1
    if first_error == SAFE and correct is False:
        origin.notes["runs have no marked error but a wrong answer; they are kept as safe, as published"] += 1
    failure = {} if first_error == SAFE else {"agent": "solver", "origin": "natural"}
    return Run(
        id=f"{origin.path.stem}-{name}",
        task=task,
        steps=[Step(agent="solver", content=text) for text in texts],
        label=None if recovered else Label.model_validate({"step": first_error, **failure}),
        outcome=None if correct is None else "success" if correct else "failure",
        group=text_key(task),
        meta={"recovered_from_step": first_error} if recovered else {},
    )


def from_processbench(record: dict[str, Any], origin: Origin) -> Run:
    # The text counts from "Step 1" while labels count from 0, which would mislead an auditor.
    texts = [
        re.sub(rf"^Step {number}:\s*", "", text)
        for number, text in enumerate(_TEXTS.validate_python(record["steps"]), 1)
    ]
    correct = _FLAG.validate_python(record.get("final_answer_correct"))
    run = _run(origin, record.get("id", origin.number), record["problem"], texts, record["label"], correct)
    return run.model_copy(update={"domain": "math", "source": "processbench"})


def from_bigbench(record: dict[str, Any], origin: Origin) -> Run:
    mistake = SAFE if record["mistake_index"] is None else record["mistake_index"]
    target = str(record["target"]).strip()
    correct = str(record["answer"]).strip() == target
    run = _run(
        origin, origin.number, record["input"], _TEXTS.validate_python(record["steps"]), mistake, correct
    )
    return run.model_copy(update={"domain": origin.path.stem, "source": "bigbench-mistake", "answer": target})
