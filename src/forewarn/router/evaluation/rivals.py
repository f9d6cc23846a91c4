"""Cheap ways to choose an expert, with which the judge is compared."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from forewarn.router.debates import Cost, Round, cited, debaters_cost, tally
from forewarn.router.deliberation import Outcome, measured_outcome
from forewarn.router.scenes import RISKS, Box, Risk, Scene, possible_risks, rule_risk
from forewarn.router.streets import doubtful_scenes, street_scenes

_BOXES_SEEN, _TRAINING_SCENES, _NEVER = 5, 3000, 1000.0


class Choice(NamedTuple):
    risk: Risk
    cost: Cost = Cost()
    """The cost of the debate that the choice needed."""


def rival_choices(
    scenes: Sequence[Scene], outcomes: Sequence[Outcome], seed: int = 0
) -> dict[str, list[Choice]]:
    draw = random.Random(seed)
    choices = {
        "always_smallest": [Choice("Low") for _ in scenes],
        "always_largest": [Choice("High") for _ in scenes],
        "random": [Choice(draw.choice(RISKS)) for _ in scenes],
        "higher_risk": [_higher(outcome) for outcome in outcomes],
    }
    if any(rule_risk(scene.boxes) for scene in scenes):
        choices["rule_on_cited_boxes"] = [_ruled(*both) for both in zip(scenes, outcomes, strict=True)]
        choices["classifier"] = [Choice(risk) for risk in _classified(scenes)]
    return choices


def _higher(outcome: Outcome) -> Choice:
    """The higher risk stated in the first round, or the measured risk if there was no debate."""
    first = outcome.rounds[:1]
    risk: Risk = max(tally(first), key=RISKS.index, default="High") if first else outcome.risk
    return Choice(risk, debaters_cost(first))


def _ruled(scene: Scene, outcome: Outcome) -> Choice:
    """The risk rule on the boxes cited before the judge stopped, or on all if there was no debate."""
    boxes = scene.among(cited(outcome.rounds)) if outcome.rounds else scene.boxes
    return Choice(rule_risk(boxes) or "High", debaters_cost(outcome.rounds))


def doubt_rivals(scenes: Sequence[Scene], outcomes: Sequence[Outcome]) -> dict[str, list[Risk]]:
    """For scenes in doubt. The vote hears the rounds that the judge asked for."""

    def voted(scene: Scene, outcome: Outcome) -> Risk:
        return max(possible_risks(scene.boxes)[::-1], key=tally(outcome.rounds).__getitem__)

    return {
        "rule": [rule_risk(scene.boxes) or "High" for scene in scenes],
        "rule_at_its_worst": [possible_risks(scene.boxes)[-1] for scene in scenes],
        "debate_skipped": [measured_outcome(scene, scene.id).risk for scene in scenes],
        "rule_on_cited_boxes": [_ruled(*both).risk for both in zip(scenes, outcomes, strict=True)],
        "classifier": _classified(scenes),
        "debaters_vote": [voted(*both) for both in zip(scenes, outcomes, strict=True)],
    }


def _features(scene: Scene) -> list[float]:
    """The boxes that would be hit soonest come first."""

    def seconds(box: Box) -> float:
        return _NEVER if box.seconds_to_collision is None else min(box.seconds_to_collision, _NEVER)

    def row(box: Box) -> tuple[float | None, ...]:
        ends = (min(end, _NEVER) for end in box.seconds_range)
        return seconds(box), *ends, box.distance, box.speed, box.in_path, *box.corners

    boxes = sorted(scene.boxes, key=lambda box: (box.seconds_range[0], seconds(box)))[:_BOXES_SEEN]
    values = [value for box in boxes for value in row(box)] + [None] * 10 * (_BOXES_SEEN - len(boxes))
    allowed = possible_risks(scene.boxes)
    whole = [min(map(seconds, boxes), default=None), RISKS.index(allowed[0]), RISKS.index(allowed[-1])]
    return [math.nan if value is None else float(value) for value in (*whole, *values)]


def _classified(scenes: Sequence[Scene]) -> list[Risk]:
    """Boosted trees on the boxes alone, trained on other generated scenes that are as well measured."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    known = street_scenes(_TRAINING_SCENES, "classifier")
    if any(scene.in_doubt for scene in scenes):
        known += doubtful_scenes(2 * _TRAINING_SCENES, "classifier in doubt")
    model = HistGradientBoostingClassifier(random_state=0, early_stopping=True)
    model.fit([_features(scene) for scene in known], [scene.risk for scene in known])
    return model.predict([_features(scene) for scene in scenes]).tolist()


def best_rule_hits(rounds: Sequence[Round], truths: Sequence[Risk]) -> int:
    """The most of these debates that any table from the two stated risks to a risk could get right."""
    cells: defaultdict[object, Counter[Risk]] = defaultdict(Counter)
    for held, truth in zip(rounds, truths, strict=True):
        cells[held.alpha.risk, held.beta.risk][truth] += 1
    return sum(max(cell.values()) for cell in cells.values())
