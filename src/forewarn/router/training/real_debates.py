"""Labelled debates from real debaters."""

import time
from collections.abc import Sequence
from functools import partial

from forewarn.base.errors import InputError
from forewarn.models import ModelFailure
from forewarn.router.config import TIER_FOR
from forewarn.router.debates import Debate, Round
from forewarn.router.deliberation import next_round
from forewarn.router.evaluation.text_scores import rouge_l
from forewarn.router.footage import Footage, load_footage
from forewarn.router.labels import with_truth
from forewarn.router.panel import Panel
from forewarn.router.scenes import RISKS, Risk, Scene


def recorded_debates(scenes: Sequence[Scene], panel: Panel, good_enough: float | None = None) -> list[Debate]:
    """With `good_enough`, the label is the smallest expert whose answers reach that ROUGE-L."""
    for scene in scenes:
        if good_enough is None and with_truth(scene).risk is None:
            raise InputError(f"{scene.id} has no risk or sure measurements; add them, or use --good-enough")
        if good_enough is not None and not any(question.answer for question in scene.questions):
            raise InputError(f"{scene.id} has no question with an answer, which --good-enough needs; add one")

    def record(scene: Scene) -> Debate:
        footage, rules, rounds = load_footage(scene), panel.config.debate, list[Round]()
        deadline = time.monotonic() + rules.deadline
        while len(rounds) < rules.rounds:
            rounds.append(held := next_round(footage.scene, partial(panel.assess, footage), rounds, deadline))
            if missing := next((side for side in held.sides if side.status == "missing"), None):
                raise ModelFailure(missing.reason)
        debate = Debate(key=footage.key, scene=scene, rounds=rounds, risk=with_truth(scene).risk)
        if good_enough is not None:
            debate.risk, debate.origin = _smallest_good_enough(footage, panel, good_enough), "experts"
        return debate

    debates = panel.loaded().models[panel.config.debaters].each(record, scenes, "debates")
    sides = [side for debate in debates for held in debate.rounds for side in held.sides]
    if sides and all(side.status == "malformed" for side in sides):
        raise InputError(f"every assessment is malformed ({sides[0].reason}); fix that and try again")
    return debates


def _smallest_good_enough(footage: Footage, panel: Panel, bar: float) -> Risk:
    known = [question for question in footage.scene.questions if question.answer]
    for risk in RISKS[:-1]:
        answers = [panel.answer(TIER_FOR[risk], footage, question.text, None)[0].text for question in known]
        if rouge_l(answers, [question.answer or "" for question in known]) >= bar:
            return risk
    return "High"
