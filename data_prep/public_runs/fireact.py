"""FireAct's search runs on HotpotQA."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from building import Record, add_call, add_message, digest, make_run, tool
from clones import Clone

_TOOLS = [tool("search", "Search the web.", query="The question to look up.")]
_PART = re.compile(
    r"^(Thought|Action|Observation)(?: \d+)?:(.*?)(?=^(?:Thought|Action|Observation)(?: \d+)?:|\Z)",
    re.S | re.M,
)


def files(clone: Clone) -> list[str]:
    return clone.find("trajs", r"\.json$")


def runs_in(clone: Clone, path: str) -> Iterator[Record]:
    if not (base := re.search(r"gpt-3.5-turbo|llama-2-\d+b", path)):
        raise ValueError("the file's name has no known model")
    model = f"fireact-{base[0]}"
    for name, log in json.loads(clone.read(path)).items():
        task, text = _task_and_text(log["traj"])
        # The grade is an exact match, so a miss that shares a word with the answer is doubtful.
        near_miss = not log.get("em") and log.get("f1")
        if (steps := _steps(text)) and not near_miss:
            yield make_run(
                f"fireact/{name}/{model}",
                group=f"q/{digest(task)}",
                domain="hotpotqa",
                task=task,
                steps=steps,
                success=bool(log.get("em")),
                answer=log.get("gt"),
                tools=_TOOLS,
                model=model,
            )


def _task_and_text(trace: str | list[Record]) -> tuple[str, str]:
    if not isinstance(trace, str):
        return trace[0]["content"], "\n".join(message["content"] for message in trace[1:])
    if not (parts := re.search(r"### Instruction:\n(.*?)\n\n### Response:\n(.*)", trace, re.S)):
        raise ValueError("a run has no instruction and response")
    return parts[1], parts[2]


def _steps(text: str) -> list[Record]:
    """Thought, Action and Observation lines. The reply to `finish` is the grader's, and is dropped."""
    steps: list[Record] = []
    thought = ""
    for (kind, said), (next_kind, reply) in pairwise([*_PART.findall(text), ("", "")]):
        if kind == "Observation":
            continue
        action = re.fullmatch(r"(\w+)\[(.*?)\]?", said.strip(), re.S)
        name, argument = (action[1].lower(), action[2]) if action else (None, "")
        seen = reply.strip() if next_kind == "Observation" and "Episode finished" not in reply else None
        if kind == "Thought" or name == "think":
            thought += (argument if name == "think" else said) + "\n"
            continue
        if name == "finish":
            add_message(steps, f"{thought.strip()}\nFinal answer: {argument}")
            break
        if name:
            failed = bool(seen and seen.startswith("Invalid action"))
            add_call(steps, thought, name, {"target" if name == "click" else "query": argument}, seen, failed)
        else:
            add_message(steps, thought + said)
            if seen:
                add_message(steps, seen, "environment")
        thought = ""
    return steps
