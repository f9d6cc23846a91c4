"""The judge's prompt and answer. Each round extends the prompt, and an answer starts with its verdict."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from forewarn.router.debates import Assessment, Round, cited, tally
from forewarn.router.scenes import RISKS, Box, Risk, Scene, possible_risks, rule_risk
from forewarn.runs import Run, Step
from forewarn.runs.schema import text_key
from forewarn.scorers.language.prompts import Limits, LineFormat, Prompt

INSTRUCTION = "Is the risk low, medium or high, and is the evidence enough?\n"
WORDS = (" low", " medium", " high", " more", " enough")
LINES_A_ROUND = 3
VERSION = 3

_LABEL_CHARACTERS = 40
_NUMBERS = re.compile(r"(?: [0-9]{1,4})*")


class Decision(NamedTuple):
    risk: Risk
    sufficient: bool


def facts_of(scene: Scene, rounds: Sequence[Round]) -> list[str]:
    """What the last round adds. Two letters are one token, which even a single layer can weigh."""
    said, known = [side for side in rounds[-1].sides if side.risk], cited(rounds)
    facts = [("C" if side.backing(scene) else "D" if side.boxes else "N", side.risk) for side in said]
    if not scene.in_doubt:
        facts.append(("A" if known == scene.numbers else "S", rule_risk(scene.among(known))))
    elif len(rounds) == 1:
        facts += [("G", rule_risk(scene.boxes)), *(("M", risk) for risk in possible_risks(scene.boxes))]
    return sorted(kind + (risk or "None")[0] for kind, risk in facts)


def transcript(scene: Scene, rounds: Sequence[Round], reverse: bool = False, version: int = VERSION) -> Run:
    """The debate as a run. Assessments are unnamed and ordered by hash, so nothing marks a side.

    It holds the measurements of cited boxes. Version 2 adds their risks, and in doubt the possible risks
    and their votes. From version 3, a round ends with `facts_of` in place of those counts.
    """
    steps, allowed = [], possible_risks(scene.boxes) if version > 1 and scene.in_doubt else ()
    for count, held in enumerate(rounds, 1):
        lines = sorted((_told(scene, side, version) for side in held.sides), key=text_key, reverse=reverse)
        steps += [Step(agent="says", content=line) for line in lines]
        unseen, stated = len(scene.numbers - cited(rounds[:count])), tally(rounds[:count])
        votes = [f"{risk.lower()} {stated[risk]}" for risk in allowed]
        counted = [f"{f'{unseen} not' if unseen else 'all'} cited", *votes]
        told = facts_of(scene, rounds[:count]) if version > 2 else counted
        steps.append(Step(agent="round", content=", ".join([str(count), *told])))
    doubt = f", measured {' or '.join(allowed).lower()}" if allowed else ""
    return Run(id=scene.id, task=f"{len(scene.boxes)} boxes{doubt}", steps=steps)


def _told(scene: Scene, said: Assessment, version: int) -> str:
    if said.risk is None:
        return "nothing"
    evidence = ", ".join(_evidence(box) + _rating(box) * (version > 1) for box in scene.among(said.boxes))
    # Quoted and last, so that a reason cannot pass for a measurement.
    line = f"{said.risk}, {evidence or 'no box'}, {json.dumps(said.reason, ensure_ascii=False)}"
    # Only facts have capitals, so that no reason or label can pass for one.
    return line.lower() if version > 2 else line


def _rating(box: Box) -> str:
    """The risk that the box's measurements give, which a small model is slow to learn by itself."""
    lowest, *higher = possible_risks([box])
    return f" {'unsure' if higher else lowest.lower()}"


def _evidence(box: Box) -> str:
    # Letters alone, so that a label cannot pass for a measurement.
    label = " ".join(re.findall(r"[^\W\d]+", box.label))[:_LABEL_CHARACTERS]
    named, seconds = f"box {box.number} {label}", box.seconds_to_collision
    if seconds is None:
        return named if box.distance is None else f"{named} {box.distance:.0f} m"
    if seconds > 1000:
        return f"{named} {'aside' if box.in_path is False else 'not closing'}"
    # Rounded down, so that the figure stays on its own side of each limit.
    return f"{named} {math.floor(seconds * 10) / 10} s"


class JudgeFormat(LineFormat):
    """An answer reads ` medium more` or ` high enough`. Before version 3, the boxes follow: ` 3 1`."""

    name = "judge"
    version = VERSION
    explains = False

    def __init__(self, tokenizer: Any, limits: Limits) -> None:
        self._instruction: list[int] = tokenizer.encode(INSTRUCTION)
        super().__init__(tokenizer, limits)
        self.verdict_tokens = self.single_tokens(WORDS, "use another model")
        self.risk_tokens, self.sufficiency_tokens = self.verdict_tokens[:3], self.verdict_tokens[3:]

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self._instruction + prompt.body

    def prompts(self, run: Run) -> list[Prompt]:
        """One after each round of a transcript."""
        return list(self.walk(run))[LINES_A_ROUND::LINES_A_ROUND]

    def decision_ids(self, decision: Decision) -> list[int]:
        return [self.risk_tokens[RISKS.index(decision.risk)], self.sufficiency_tokens[decision.sufficient]]

    def named_boxes(self, ids: Sequence[int]) -> list[int]:
        return list(map(int, text.split())) if _NUMBERS.fullmatch(text := self.decode(ids)) else []
