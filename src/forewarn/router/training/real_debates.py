"""Labelled debates from real debaters."""

import time
from collections.abc import Sequence

from forewarn.base.errors import InputError
from forewarn.models import ModelFailure
from forewarn.router.config import TIERS
from forewarn.router.debates import Debate, Round
from forewarn.router.deliberation import next_round
from forewarn.router.evaluation.text_scores import rouge_l
from forewarn.router.footage import Footage, load_footage
from forewarn.router.labels import smallest_good_enough
from forewarn.router.panel import Panel
from forewarn.router.scenes import Risk, Scene, rule_risk


def true_risk(scene: Scene) -> Risk | None:
    """As given, or by the rule if the measurements leave no doubt."""
    return scene.risk or (None if scene.in_doubt else rule_risk(scene.boxes))


def recorded_debates(scenes: Sequence[Scene], panel: Panel, good_enough: float | None = None) -> list[Debate]:
    """With `good_enough`, the label is the smallest expert whose answers reach that ROUGE-L."""
    for scene in scenes:
        if good_enough is None and true_risk(scene) is None:
            raise InputError(
                f"{scene.id} has no risk or sure measurements; add them, or label with --good-enough"
            )
        if good_enough is not None and not any(question.answer for question in scene.questions):
            raise InputError(f"{scene.id} has no question with an answer, which --good-enough needs; add one")

    def record(scene: Scene) -> Debate:
        footage, rules, rounds = load_footage(scene), panel.config.debate, list[Round]()
        deadline = time.monotonic() + rules.deadline
        while len(rounds) < rules.rounds:
            rounds.append(held := next_round(footage.scene, panel.debating(footage), rounds, deadline))
            if missing := next((side for side in held.sides if side.status == "missing"), None):
                raise ModelFailure(missing.reason)
        if good_enough is None:
            return Debate(key=footage.key, scene=scene, rounds=rounds, risk=true_risk(scene))
        risk = smallest_good_enough(_qualities(footage, panel), good_enough)
        return Debate(key=footage.key, scene=scene, rounds=rounds, risk=risk, origin="experts")

    debates = panel.loaded().debater.model.each(record, scenes, "debates")
    sides = [side for debate in debates for held in debate.rounds for side in held.sides]
    if sides and all(side.status == "malformed" for side in sides):
        raise InputError(
            f"every assessment is malformed ({sides[0].reason}); fix that and repeat the command"
        )
    return debates


def _qualities(footage: Footage, panel: Panel) -> list[float]:
    known = [question for question in footage.scene.questions if question.answer]
    references = [question.answer or "" for question in known]
    return [
        rouge_l([panel.answer(tier, footage, question.text, None)[0].text for question in known], references)
        for tier in TIERS
    ]
