"""Generated street scenes, whose true risk follows from time to collision."""

import random
from typing import TYPE_CHECKING

from forewarn.router.scenes import (
    HIGH_SECONDS,
    MEDIUM_SECONDS,
    RISKS,
    Box,
    Picture,
    Question,
    Risk,
    Scene,
    rule_risk,
    soonest,
)

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

SOURCE = "simulated/streets"
WIDTH, HEIGHT = 640, 360

_HORIZON, _FOCAL_PIXELS, _CAMERA_METRES, _LANE_METRES = 150, 520, 1.5, 3.6
_SIZES = {
    "car": (1.8, 1.5),
    "van": (2.0, 2.2),
    "truck": (2.5, 3.2),
    "cyclist": (0.7, 1.7),
    "pedestrian": (0.6, 1.7),
}
_COLOURS = ("firebrick", "steelblue", "goldenrod", "seagreen", "whitesmoke", "darkorange", "slateblue")
_SECONDS: dict[Risk, tuple[float, float]] = {
    "High": (0.6, HIGH_SECONDS),
    "Medium": (HIGH_SECONDS, MEDIUM_SECONDS),
    "Low": (MEDIUM_SECONDS, 14),
}
_ACTIONS = {
    "Low": "Keep going at the same speed.",
    "Medium": "Slow down and keep a gap.",
    "High": "Brake hard now.",
}


def street_scenes(count: int, seed: str | int = 0, risk: Risk | None = None) -> list[Scene]:
    """The risks take turns, unless one is given."""
    return [_scene(f"street-{seed}-{number}", risk or RISKS[number % 3]) for number in range(count)]


def _scene(name: str, risk: Risk) -> Scene:
    draw = random.Random(name)
    first, *others = draw.sample(range(1, (count := draw.randint(2, 5)) + 1), count)
    boxes = [_box(first, risk, draw)]
    for number in others:
        level = draw.choice(RISKS[: RISKS.index(risk) + 1])
        boxes.append(_box(number, level if draw.random() < 0.35 else None, draw))
    lead = soonest(boxes) or boxes[0]
    questions = [
        Question(category="perception", text=f"What is box {lead.number}?", answer=f"It is a {lead.label}."),
        Question(
            category="prediction",
            text="Which box would we reach first?",
            answer=f"The {lead.label} in box {lead.number}.",
        ),
        Question(category="planning", text="What should the driver do next?", answer=_ACTIONS[risk]),
    ]
    boxes.sort(key=lambda box: box.number)
    return Scene(
        id=name, images=[Picture(drawn=True)], boxes=boxes, questions=questions, risk=risk, source=SOURCE
    )


def _box(number: int, risk: Risk | None, draw: random.Random) -> Box:
    """Without a risk it is harmless: beside our path, or moving away."""
    label, distance = draw.choice(list(_SIZES)), round(draw.uniform(8, 45), 1)
    in_path = risk is not None or draw.random() < 0.2
    if risk:
        speed = distance / draw.uniform(*_SECONDS[risk])
    else:
        speed = -draw.uniform(0, 4) if in_path else draw.uniform(-4, 16)
    aside = draw.uniform(-1.2, 1.2) if in_path else draw.choice((-1, 1)) * draw.uniform(2.9, 4.2)
    (wide, tall), scale = _SIZES[label], _FOCAL_PIXELS / distance
    middle, bottom = WIDTH / 2 + aside * scale, _HORIZON + _CAMERA_METRES * scale
    left, top, right = middle - wide * scale / 2, bottom - tall * scale, middle + wide * scale / 2
    corners = (round(left, 1), round(top, 1), round(right, 1), round(bottom, 1))
    box = Box(
        number=number, corners=corners, label=label, distance=distance, speed=round(speed, 1), in_path=in_path
    )
    # Rounding can carry a time over its limit.
    return box if speed < 30 and rule_risk([box]) == (risk or "Low") else _box(number, risk, draw)


def drawn_street(scene: Scene) -> "Image":
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (WIDTH, HEIGHT), "lightskyblue")
    pen, vanishing = ImageDraw.Draw(image), (WIDTH / 2, _HORIZON)

    def near(lanes: float) -> tuple[float, float]:
        return WIDTH / 2 + lanes * _LANE_METRES * (HEIGHT - _HORIZON) / _CAMERA_METRES, HEIGHT

    pen.rectangle((0, _HORIZON, WIDTH, HEIGHT), "darkseagreen")
    pen.polygon((vanishing, near(-1.5), near(1.5)), "dimgrey")
    for side in (-0.5, 0.5):
        pen.line((vanishing, near(side)), "white", 2)
    for box in sorted(scene.boxes, key=lambda box: box.corners[3]):
        _draw_object(pen, box)
    return image


def _draw_object(pen: "ImageDraw", box: Box) -> None:
    left, top, right, bottom = box.corners
    wide, tall, colour = right - left, bottom - top, _COLOURS[box.number % len(_COLOURS)]

    def part(x1: float, y1: float, x2: float, y2: float) -> tuple[float, ...]:
        return left + x1 * wide, top + y1 * tall, left + x2 * wide, top + y2 * tall

    if box.label in ("pedestrian", "cyclist"):
        pen.ellipse(part(0.28, 0, 0.72, 0.17), "peachpuff")
        pen.rectangle(part(0.1, 0.17, 0.9, 0.58), colour)
        for start, end in [(0.4, 0.6)] if box.label == "cyclist" else [(0.15, 0.42), (0.58, 0.85)]:
            pen.rectangle(part(start, 0.58, end, 1), "black")
        return
    for start in (0.05, 0.75):
        pen.rectangle(part(start, 0.8, start + 0.2, 1), "black")
    pen.rectangle(part(0, 0, 1, 0.87), colour)
    pen.rectangle(part(0.14, 0.1, 0.86, 0.4), "darkslategrey")
    for start in (0.06, 0.78):
        pen.rectangle(part(start, 0.55, start + 0.16, 0.66), "red")
