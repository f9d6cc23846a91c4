"""A driving scene: camera images, numbered boxes, and the rule that gives a risk from measurements."""

import math
import random
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from forewarn.base.configs import Section
from forewarn.runs.schema import Versioned

Risk = Literal["Low", "Medium", "High"]
RISKS: tuple[Risk, ...] = get_args(Risk)
StatedRisk = Annotated[
    Risk, BeforeValidator(lambda word: word.strip().title() if isinstance(word, str) else word)
]
CATEGORIES = ("perception", "prediction", "planning")

HIGH_SECONDS, MEDIUM_SECONDS = 2, 5
RISK_GUIDE = (
    f"High means a collision within {HIGH_SECONDS} seconds if nobody reacts, Medium one within "
    f"{MEDIUM_SECONDS}, and Low neither."
)
MAX_IMAGES, MAX_BOXES = 12, 200


class Picture(Section):
    """A file's `path`, its bytes as base64 `data`, or a street that is `drawn` from the boxes."""

    name: str = Field("camera", min_length=1, max_length=60)
    path: str | None = None
    data: str | None = Field(None, repr=False)
    drawn: bool = False
    actual: dict[int, tuple[float, float]] | None = Field(None, repr=False)
    """For a drawn street that is poorly measured, each box's true distance and speed. They are only drawn."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.path) + bool(self.data) + self.drawn != 1:
            raise ValueError("give an image's path or its base64 data, and not both")
        if self.actual and not (self.drawn and all(distance > 0 for distance, _ in self.actual.values())):
            raise ValueError("`actual` is for a drawn street, and its distances are above 0")
        return self


class Box(Section):
    number: int = Field(ge=0, le=9999)
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom, in the image's own pixels."""
    image: str | None = None
    """Needed only if the scene has several."""
    label: str = Field("object", max_length=200)
    distance: float | None = Field(None, ge=0, description="Metres.")
    speed: float | None = Field(None, description="Metres a second towards us.")
    in_path: bool | None = None
    distance_error: float | None = Field(None, ge=0, description="How far out the distance may be.")
    speed_error: float | None = Field(None, ge=0, description="How far out the speed may be.")

    @model_validator(mode="after")
    def _has_area(self) -> Self:
        left, top, right, bottom = self.corners
        if right <= left or bottom <= top:
            raise ValueError("corners are left, top, right and bottom, so the last two must be the larger")
        if max(self.corners) <= 1:
            raise ValueError("corners are pixels, not fractions of the image")
        return self

    @property
    def seconds_to_collision(self) -> float | None:
        """Infinite if there will be none, and None if it was not measured."""
        if self.in_path is False or (self.speed is not None and self.speed <= 0):
            return math.inf
        return None if self.distance is None or self.speed is None else self.distance / self.speed

    @property
    def seconds_range(self) -> tuple[float, float]:
        """The soonest and the latest collision that its measurements allow."""
        if self.in_path is False:
            return math.inf, math.inf
        nearest, farthest = _between(self.distance, self.distance_error)
        slowest, fastest = _between(self.speed, self.speed_error)
        return (
            max(nearest, 0) / fastest if fastest > 0 else math.inf,
            farthest / slowest if slowest > 0 else math.inf,
        )


def _between(value: float | None, error: float | None) -> tuple[float, float]:
    return (-math.inf, math.inf) if value is None else (value - (error or 0), value + (error or 0))


class Question(Section):
    text: str = Field(pattern=r"\S", max_length=4000)
    category: str | None = Field(None, max_length=60)
    answer: str | None = None
    """A reference, which no model is shown."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given


class Scene(Versioned, extra="forbid"):
    id: str = Field("scene", max_length=200)
    images: list[Picture] = Field(min_length=1, max_length=MAX_IMAGES)
    boxes: list[Box] = Field(default_factory=list, max_length=MAX_BOXES)
    questions: list[Question] = Field(default_factory=list)
    risk: StatedRisk | None = None
    """The truth, if it is known. No model is shown it."""
    source: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _numbered(cls, given: Any) -> Any:
        boxes = given.get("boxes") if isinstance(given, dict) else None
        if isinstance(boxes, list) and all(isinstance(box, dict) and "number" not in box for box in boxes):
            return given | {"boxes": [box | {"number": number} for number, box in enumerate(boxes, 1)]}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [picture.name for picture in self.images]
        for noun, values in (("image name", names), ("box number", [box.number for box in self.boxes])):
            if repeated := [value for value, count in Counter[object](values).items() if count > 1]:
                raise ValueError(f"the {noun} {repeated[0]!r} is repeated")
        for box in self.boxes:
            if box.image not in names and (box.image is not None or len(names) > 1):
                raise ValueError(f"box {box.number} must name its image, one of {', '.join(names)}")
        return self

    @property
    def numbers(self) -> set[int]:
        return {box.number for box in self.boxes}

    @property
    def in_doubt(self) -> bool:
        """Whether the measurements allow more than one risk."""
        return len(possible_risks(self.boxes)) > 1

    def image_of(self, box: Box) -> str:
        return box.image or self.images[0].name

    def with_sample(self, count: int, seed: int = 0) -> "Scene":
        """With only so many of its questions, from each category in turn."""
        seen, turns = Counter[str | None](), []
        for question in random.Random(f"{seed}/{self.id}").sample(self.questions, len(self.questions)):
            seen[question.category] += 1
            turns.append((seen[question.category], question))
        turns.sort(key=lambda turn: turn[0])
        return self.model_copy(update={"questions": [question for _, question in turns[:count]]})

    def among(self, numbers: Iterable[int]) -> list[Box]:
        wanted = set(numbers)
        return [box for box in self.boxes if box.number in wanted]


def soonest(boxes: Iterable[Box]) -> Box | None:
    """The measured box that would be hit first."""
    measured = [box for box in boxes if box.seconds_to_collision is not None]
    return min(measured, key=lambda box: box.seconds_to_collision or 0, default=None)


def rule_risk(boxes: Iterable[Box]) -> Risk | None:
    """None if no box was measured."""
    if (first := soonest(boxes)) is None:
        return None
    return _risk_at(first.seconds_to_collision or 0)


def possible_risks(boxes: Iterable[Box]) -> tuple[Risk, ...]:
    """From the lowest to the highest that the measurements allow. With no box, that is any."""
    if not (ranges := [box.seconds_range for box in boxes]):
        return RISKS
    highest, lowest = (RISKS.index(_risk_at(min(ends))) for ends in zip(*ranges, strict=True))
    return RISKS[lowest : highest + 1]


def _risk_at(seconds: float) -> Risk:
    return "High" if seconds < HIGH_SECONDS else "Medium" if seconds < MEDIUM_SECONDS else "Low"
