"""ProcessBench's solutions to hard maths problems, with its experts' first-error labels."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from building import Record, digest, make_run
from clones import Clone


def files(clone: Clone) -> list[str]:
    return [f"data/ProcessBench/{part}.json" for part in ("math", "olympiadbench", "omnimath")]


def runs_in(clone: Clone, path: str) -> Iterator[Record]:
    for log in json.loads(clone.read(path)):
        erred = log["label"] >= 0
        run = make_run(
            f"processbench/{log['id']}",
            group=f"q/{digest(log['problem'])}",
            domain=f"processbench-{PurePosixPath(path).stem}",
            task=log["problem"],
            steps=[{"agent": "solver", "content": text} for text in log["steps"]],
            success=not erred,  # even if the final answer is right
            model=log["generator"],
            final_answer_correct=log["final_answer_correct"],
        )
        blame = {"agent": "solver", "origin": "natural"} if erred else {}
        yield run | {"label": {"step": log["label"], **blame}}
