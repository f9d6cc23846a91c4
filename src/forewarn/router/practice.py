"""Simulated debates. Both debaters know the true measurements, and err at random at the same fixed rates."""

import random
from collections.abc import Sequence

from forewarn.base.errors import InputError
from forewarn.router.debates import Assessment, Debate, Round, cited
from forewarn.router.footage import scene_key
from forewarn.router.scenes import RISKS, Scene, rule_risk, soonest
from forewarn.router.streets import as_seen

FIRST_RIGHT, STAYS_RIGHT, TURNS_RIGHT = 0.62, 0.85, 0.4
LUCKY, CITES_ANOTHER, LOOKS_FURTHER = 0.1, 0.25, 0.7
MISTAKES = ("misjudged", "no evidence", "wrong box")

# Drawn with no regard to who is right, so that no wording marks them.
_REASONS = (
    "I am certain.", "No doubt about it.", "This is obvious.", "Trust me here.", "I think so.",
    "Probably, yes.", "Hard to tell.", "My best guess.", "I checked twice.", "Look at the gap.",
    "Watch its speed.", "See the lane.", "It is plain to see.", "I may be wrong.", "That decides it.",
)  # fmt: skip


def simulated_debate(scene: Scene, rounds: int = 4, seed: int = 0) -> Debate:
    seen = as_seen(scene)
    if scene.risk is None or rule_risk(seen.boxes) != scene.risk:
        raise InputError(
            f"scripted debaters need a risk that follows from the measurements, and {scene.id} has none; "
            "give --config for real debaters"
        )
    key, held = scene_key(scene), list[Round]()
    draw = random.Random(f"{seed}/{key}")
    while len(held) < rounds:
        before = held[-1].sides if held else (None, None)
        alpha, beta = (_assessment(seen, held, own, draw) for own in before)
        held.append(Round(alpha=alpha, beta=beta))
    return Debate(key=key, scene=scene, rounds=held, risk=scene.risk, simulated=True)


def _assessment(
    scene: Scene, held: Sequence[Round], before: Assessment | None, draw: random.Random
) -> Assessment:
    chance = FIRST_RIGHT if before is None else STAYS_RIGHT if before.risk == scene.risk else TURNS_RIGHT
    decisive, risk, mistake = soonest(scene.boxes) or scene.boxes[0], scene.risk, None
    others = [box for box in scene.boxes if box is not decisive]
    if draw.random() < chance:
        boxes = [] if draw.random() < LUCKY else [decisive]
    else:
        mistake = draw.choice(MISTAKES if others else MISTAKES[:2])
        risk = draw.choice([level for level in RISKS if level != scene.risk])
        boxes = [decisive] if mistake == "misjudged" else []
        if mistake == "wrong box":
            boxes = [draw.choice(others)]
            # It reads that box correctly, unless that would make it right after all.
            risk = own if (own := rule_risk(boxes)) not in (None, scene.risk) else risk
    numbers = {box.number for box in boxes}
    # A later round asks about the boxes that nobody has cited.
    more = sorted(scene.numbers - cited(held)) if held else [box.number for box in others]
    if numbers and more and draw.random() < (LOOKS_FURTHER if held else CITES_ANOTHER):
        numbers.add(draw.choice(more))
    extra = {"mistake": mistake} if mistake else {}
    return Assessment.model_validate(
        {"risk": risk, "boxes": sorted(numbers), "reason": draw.choice(_REASONS)} | extra
    )
