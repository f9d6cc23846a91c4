"""Generated street scenes, whose true risk follows from time to collision."""

import itertools
import random
from collections.abc import Iterator
from itertools import islice, zip_longest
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
_LOSES_SPEED, _LOSES_DISTANCE_TOO = 0.7, 0.5
_DISTANCE_NOISE, _SPEED_NOISE = 0.15, 2.0
_TRAIL_SECONDS = 0.5
_ACTIONS = {
    "Low": "Keep going at the same speed.",
    "Medium": "Slow down and keep a gap.",
    "High": "Brake hard now.",
}


def street_scenes(
    count: int, seed: str | int = 0, risk: Risk | None = None, poorly_measured: float = 0
) -> list[Scene]:
    """The risks take turns, unless one is given. `poorly_measured` is a share of each risk's scenes."""
    return list(islice(_streets(seed, risk, poorly_measured), count))


def doubtful_scenes(count: int, seed: str | int = 0, risk: Risk | None = None) -> list[Scene]:
    """Poorly measured streets that the router would debate."""
    return list(islice((scene for scene in _streets(seed, risk, 1) if scene.in_doubt), count))


def _streets(seed: str | int, risk: Risk | None, poorly_measured: float) -> Iterator[Scene]:
    for number in itertools.count():
        scene, turn = _scene(f"street-{seed}-{number}", risk or RISKS[number % 3]), number // 3
        is_poor = int((turn + 1) * poorly_measured) > int(turn * poorly_measured)
        yield _poorly_measured(scene) if is_poor else scene


def _poorly_measured(scene: Scene) -> Scene:
    """Half lose some measurements, and half have noisy ones. The image still shows how each object moves."""
    draw = random.Random(f"{scene.id}/measured")
    actual = {box.number: (box.distance or 0, box.speed or 0) for box in scene.boxes}

    def with_gaps(distance: float, speed: float) -> dict[str, float | None]:
        if draw.random() >= _LOSES_SPEED:
            return {}
        return {"speed": None, "distance": None if draw.random() < _LOSES_DISTANCE_TOO else distance}

    def with_noise(distance: float, speed: float) -> dict[str, float | None]:
        # The stated error is two standard deviations, so the truth sometimes lies outside it.
        guess = round(distance * draw.lognormvariate(0, _DISTANCE_NOISE), 1)
        return {
            "distance": guess,
            "distance_error": round(2 * _DISTANCE_NOISE * guess, 1),
            "speed": round(draw.gauss(speed, _SPEED_NOISE), 1),
            "speed_error": 2 * _SPEED_NOISE,
        }

    spoil = draw.choice((with_gaps, with_noise))
    boxes = [box.model_copy(update=spoil(*actual[box.number])) for box in scene.boxes]
    return scene.model_copy(update={"boxes": boxes, "images": [Picture(drawn=True, actual=actual)]})


def as_seen(scene: Scene) -> Scene:
    """The scene with the true measurements, which a drawn street's image shows."""
    actual = scene.images[0].actual or {}
    names = ("distance", "speed", "distance_error", "speed_error")
    boxes = [
        box.model_copy(update=dict(zip_longest(names, actual[box.number]))) if box.number in actual else box
        for box in scene.boxes
    ]
    return scene.model_copy(update={"boxes": boxes})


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
    for box in scene.boxes:
        if motion := (scene.images[0].actual or {}).get(box.number):
            _draw_trail(pen, box, *motion)
    return image


def _draw_trail(pen: "ImageDraw", box: Box, distance: float, speed: float) -> None:
    """An outline of where the object was a moment ago. The sooner it arrives, the more it has grown."""
    scale = distance / max(distance + speed * _TRAIL_SECONDS, 1)
    ends = zip(box.corners, (WIDTH / 2, _HORIZON) * 2, strict=True)
    pen.rectangle([vanishing + (end - vanishing) * scale for end, vanishing in ends], outline="magenta")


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
