"""Cheap ways to choose an expert, to stand beside the judge."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from forewarn.router.debates import Cost, Round, cited
from forewarn.router.deliberation import Outcome
from forewarn.router.scenes import RISKS, Box, Risk, Scene, rule_risk
from forewarn.router.streets import street_scenes

_BOXES_SEEN, _TRAINING_SCENES, _NEVER = 5, 3000, 1000.0


class Choice(NamedTuple):
    risk: Risk
    cost: Cost = Cost()
    """Of the debate that it needed."""


def rival_choices(
    scenes: Sequence[Scene], outcomes: Sequence[Outcome], seed: int = 0
) -> dict[str, list[Choice]]:
    draw = random.Random(seed)
    choices = {
        "always_smallest": [Choice("Low") for _ in scenes],
        "always_largest": [Choice("High") for _ in scenes],
        "random": [Choice(draw.choice(RISKS)) for _ in scenes],
        "higher_risk": [_higher(outcome.rounds[:1]) for outcome in outcomes],
    }
    if any(rule_risk(scene.boxes) for scene in scenes):
        choices["rule_on_cited_boxes"] = [_ruled(*both) for both in zip(scenes, outcomes, strict=True)]
        choices["classifier"] = [Choice(risk) for risk in _classified(scenes)]
    return choices


def _debaters_cost(rounds: Sequence[Round]) -> Cost:
    return sum((held.debaters_cost for held in rounds), Cost())


def _higher(rounds: Sequence[Round]) -> Choice:
    stated = [side.risk for held in rounds for side in held.sides if side.risk]
    return Choice(max(stated, key=RISKS.index, default="High"), _debaters_cost(rounds))


def _ruled(scene: Scene, outcome: Outcome) -> Choice:
    """It gets every round that the judge asked for."""
    return Choice(rule_risk(scene.among(cited(outcome.rounds))) or "High", _debaters_cost(outcome.rounds))


def _features(scene: Scene) -> list[float]:
    """The boxes that would be hit soonest come first."""

    def seconds(box: Box) -> float:
        return _NEVER if box.seconds_to_collision is None else min(box.seconds_to_collision, _NEVER)

    boxes = sorted(scene.boxes, key=seconds)[:_BOXES_SEEN]
    rows = [(seconds(box), box.distance, box.speed, box.in_path, *box.corners) for box in boxes]
    values = [value for row in rows for value in row] + [None] * 8 * (_BOXES_SEEN - len(rows))
    return [math.nan if value is None else float(value) for value in values]


def _classified(scenes: Sequence[Scene]) -> list[Risk]:
    """Boosted trees on the boxes alone, trained on other generated scenes."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    known = street_scenes(_TRAINING_SCENES, "classifier")
    model = HistGradientBoostingClassifier(random_state=0)
    model.fit([_features(scene) for scene in known], [scene.risk for scene in known])
    return model.predict([_features(scene) for scene in scenes]).tolist()


def best_rule_hits(rounds: Sequence[Round], truths: Sequence[Risk]) -> int:
    """No table from the two stated risks to a risk gets more of these very debates right."""
    cells: defaultdict[object, Counter[Risk]] = defaultdict(Counter)
    for held, truth in zip(rounds, truths, strict=True):
        cells[held.alpha.risk, held.beta.risk][truth] += 1
    return sum(max(cell.values()) for cell in cells.values())
