"""The records of a debate: assessments, rulings and costs, and the JSON in which a model states a risk."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from forewarn.models import Usage
from forewarn.router.scenes import RISKS, Risk, Scene, StatedRisk, possible_risks
from forewarn.runs.schema import Record, Versioned

Side = Literal["alpha", "beta"]
SIDES: tuple[Side, Side] = ("alpha", "beta")
MOST_CITED = 4


def _box_number(given: Any) -> Any:
    named = isinstance(given, str) and re.fullmatch(r"\s*(?:box)?\s*#?(\d{1,9})\s*", given, re.IGNORECASE)
    return int(named[1]) if named else given


class RiskReply(BaseModel):
    """What is read from both a debater's and a prompted judge's JSON reply."""

    risk: StatedRisk
    boxes: list[Annotated[int, Field(strict=True), BeforeValidator(_box_number)]] = Field([], max_length=1000)


def reply_schema(numbers: set[int], **more: Any) -> dict[str, Any]:
    """The JSON schema of a reply. A server may ignore it, so replies are checked all the same."""
    boxes = {"type": "array", "items": {"type": "integer", "enum": sorted(numbers)}, "maxItems": MOST_CITED}
    fields = {"risk": {"type": "string", "enum": list(RISKS)}} | ({"boxes": boxes} if numbers else {}) | more
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


class Cost(Record):
    calls: int = 0
    tokens: int = 0
    units: float = 0
    """Thousands of tokens, times each model's price."""
    seconds: float = 0

    @classmethod
    def of(cls, usage: Usage, price: float) -> "Cost":
        tokens = usage.prompt_tokens + usage.generated_tokens
        return cls(calls=usage.calls, tokens=tokens, units=tokens * price / 1000, seconds=usage.model_seconds)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: getattr(self, name) + getattr(other, name) for name in Cost.model_fields})


class Assessment(Record):
    status: Literal["valid", "malformed", "missing"] = "valid"
    risk: StatedRisk | None = None
    boxes: list[int] = Field(default_factory=list)
    reason: str = ""
    """The debater's reason, or why the assessment is not valid."""
    dropped: list[int] = Field(default_factory=list)
    """Cited numbers that the scene does not have."""
    cost: Cost = Cost()

    def checked(self, scene: Scene) -> "Assessment":
        if self.status != "valid" or self.risk is None:
            status = "malformed" if self.status == "valid" else self.status
            return self.model_copy(update={"status": status, "risk": None, "boxes": []})
        given, known = set(self.boxes), scene.numbers
        dropped = sorted((given - known) | set(self.dropped))
        return self.model_copy(update={"boxes": sorted(given & known), "dropped": dropped})

    def backing(self, scene: Scene) -> list[int]:
        """Its cited boxes that may be coming closer, if their measurements allow its risk."""
        closing = [box for box in scene.among(self.boxes) if math.isfinite(box.seconds_range[0])]
        return [box.number for box in closing] if self.risk in possible_risks(closing) else []


class Ruling(Record):
    status: Literal["sufficient", "insufficient", "unjudged"]
    risk: Risk | None = None
    boxes: list[int] = Field(default_factory=list)
    low_chance: float | None = None
    """A trained judge's probability of Low."""
    left_out: bool = False
    """Early rounds, or the middle of a long assessment, did not fit the judge's context."""
    reason: str = ""
    """Why it is unjudged, or was overruled."""
    overruled: bool = False
    dropped: list[int] = Field(default_factory=list)
    """Boxes that the judge named and no debater had."""
    cost: Cost = Cost()


class Round(Record):
    alpha: Assessment
    beta: Assessment
    ruling: Ruling | None = None

    @property
    def sides(self) -> tuple[Assessment, Assessment]:
        return self.alpha, self.beta


def debaters_cost(rounds: Sequence[Round]) -> Cost:
    """The debaters run in parallel, so a round's seconds are those of the slower one."""
    total = sum((side.cost for held in rounds for side in held.sides), Cost())
    total.seconds = sum(max(side.cost.seconds for side in held.sides) for held in rounds)
    return total


def cited(rounds: Sequence[Round]) -> set[int]:
    return {number for held in rounds for side in held.sides for number in side.boxes}


def evidence_for(risk: Risk, scene: Scene, rounds: Sequence[Round]) -> list[int]:
    agreeing = [side for held in rounds for side in held.sides if side.risk == risk]
    return sorted({number for side in agreeing for number in side.backing(scene)})


def tally(rounds: Sequence[Round]) -> Counter[Risk]:
    return Counter(side.risk for held in rounds for side in held.sides if side.risk)


class Debate(Versioned):
    """A debate that ran to its limit with no judge, to train or test one on."""

    key: str
    scene: Scene
    rounds: list[Round] = Field(min_length=1)
    risk: StatedRisk | None = None
    origin: Literal["truth", "experts"] = "truth"
    """Where the risk comes from. `experts` is model-labelled."""
    simulated: bool = False

    def swapped(self) -> "Debate":
        rounds = [Round(alpha=held.beta, beta=held.alpha) for held in self.rounds]
        return self.model_copy(update={"rounds": rounds})
