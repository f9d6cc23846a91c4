"""DyLAN's debates, in which four agents solve a MATH problem."""

import json
import re
from collections.abc import Iterator

from building import Record, digest, make_run
from clones import Clone
from grading import final_number, majority_is_right, number_in

from forewarn.base.progress import log

_QUOTED = re.compile(
    r"One agent solution: ```(.*?)```(?=\n\n(?:One agent solution|Using the reasoning))", re.S
)


def files(clone: Clone) -> list[str]:
    return clone.find("exp/MATH/CoT", r"\.json$")


def runs_in(clone: Clone, path: str) -> Iterator[Record]:
    if not (text := clone.read(path)):
        log.warning(f"warning: left out {path}, which is empty in {clone}")
        return
    for prompt, (chats, answer, *_) in json.loads(text).items():
        truth, opening = number_in(answer), _opening_round(chats)
        if truth is None or not opening:
            continue
        said = [[message["content"] for message in chat if message["role"] == "assistant"] for chat in chats]
        success = majority_is_right([final_number(turns[-1]) for turns in said], truth)
        if success is None:
            continue
        task = prompt.split("Please solve the problem below.\nProblem:")[-1].removesuffix("Answer:")
        steps = _steps(opening, said)
        given = [final_number(step["content"]) for step in steps]
        yield make_run(
            f"dylan/{digest(task)}",
            group=f"q/{digest(task)}",
            domain="debate-math",
            task=task,
            steps=steps,
            success=success,
            answer=answer,
            system=chats[0][0]["content"],
            model="gpt-3.5-turbo",
            step_answer_is_right=[None if number is None else number == truth for number in given],
        )


def _opening_round(chats: list[list[Record]]) -> list[str] | None:
    """All the first answers, in order. None for debates cut down to two agents, whose logs lack turns."""
    own = [chat[2]["content"] for chat in chats]
    if len(chats[0]) == 3:
        return own
    whole = own[:1] + _QUOTED.findall(chats[0][3]["content"])
    return whole if len(own) > 2 and whole[: len(own)] == own else None


def _steps(opening: list[str], said: list[list[str]]) -> list[Record]:
    spoken = list(enumerate(opening, 1))
    for turn in range(1, max(map(len, said))):
        spoken += [(place, turns[turn]) for place, turns in enumerate(said, 1) if turn < len(turns)]
    return [{"agent": f"agent_{place}", "content": text} for place, text in spoken]
