"""Running a debate to its outcome, with the rules that overrule a judge who stops too early."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from pydantic import Field

from forewarn.base.background import in_thread
from forewarn.base.errors import with_kind
from forewarn.models import ModelFailure
from forewarn.router.config import DebateLimits
from forewarn.router.debates import SIDES, Assessment, Cost, Debate, Round, Ruling, Side, cited, debaters_cost
from forewarn.router.judges import Judge
from forewarn.router.scenes import Risk, Scene, possible_risks, rule_risk
from forewarn.runs.schema import Record

Debater = Callable[[Side, Sequence[Round]], Assessment]
Result = TypeVar("Result")

DOUBTED = "the judge is not sure enough of Low"
_LATE = "the debate's deadline passed"


class Outcome(Record):
    scene_key: str
    rounds: list[Round] = Field(default_factory=list)
    sufficed_at: int | None = None
    """The round, from 1, or 0 if the measurements sufficed. None if unresolved, which counts as High."""
    risk: Risk = "High"
    boxes: list[int] = Field(default_factory=list)
    flags: list[str] = Field(default_factory=list)

    @property
    def rulings(self) -> list[Ruling]:
        return [held.ruling for held in self.rounds if held.ruling]

    @property
    def cost(self) -> Cost:
        return sum((ruling.cost for ruling in self.rulings), debaters_cost(self.rounds))


def measured_outcome(scene: Scene, key: str) -> Outcome:
    """The outcome with no debate. In doubt it is the risk of the figures as given, but no unsafe Low."""
    given, highest = rule_risk(scene.boxes), possible_risks(scene.boxes)[-1]
    risk = highest if given is None or (given, highest) == ("Low", "High") else given
    first = min(scene.boxes, key=lambda box: box.seconds_range[::-1], default=None)
    boxes = [first.number] if first and math.isfinite(first.seconds_range[1]) else []
    flags = ["debate_skipped"] if scene.in_doubt else []
    return Outcome(scene_key=key, sufficed_at=0, risk=risk, boxes=boxes, flags=flags)


def _awaited(pending: Future[Result], deadline: float, failed: Callable[[str], Result]) -> Result:
    try:
        return pending.result(max(0, deadline - time.monotonic()))
    except Exception as error:
        own = str(error) if isinstance(error, ModelFailure) else with_kind(error)
        return failed(own if pending.done() else _LATE)


def next_round(scene: Scene, debater: Debater, rounds: Sequence[Round], deadline: float) -> Round:
    """Asks both debaters in parallel, so neither sees what the other says in this round."""
    alpha, beta = (
        _awaited(pending, deadline, lambda cause: Assessment(status="missing", reason=cause)).checked(scene)
        for pending in [in_thread(debater, side, list(rounds)) for side in SIDES]
    )
    return Round(alpha=alpha, beta=beta)


def deliberate(scene: Scene, key: str, debater: Debater, judge: Judge, rules: DebateLimits) -> Outcome:
    deadline, rounds = time.monotonic() + rules.deadline, list[Round]()
    while len(rounds) < rules.rounds and time.monotonic() < deadline:
        rounds.append(held := next_round(scene, debater, rounds, deadline))
        if time.monotonic() >= deadline or all(side.status == "missing" for side in held.sides):
            break
        pending = in_thread(judge.rule, scene, list(rounds))
        ruling = _awaited(pending, deadline, lambda cause: Ruling(status="unjudged", reason=cause))
        held.ruling = ruling = _guarded(ruling, scene, rounds, judge.threshold, rules)
        if ruling.status == "sufficient" and ruling.risk:
            flags = _flags(rounds) + ["contradiction"] * (ruling.risk != "High" and _contradictory(held))
            outcome = Outcome(scene_key=key, rounds=rounds, flags=flags)
            outcome.sufficed_at, outcome.risk, outcome.boxes = len(rounds), ruling.risk, ruling.boxes
            return outcome
    flags = _flags(rounds) + ["deadline"] * (time.monotonic() >= deadline) + ["unresolved"]
    return Outcome(scene_key=key, rounds=rounds, boxes=sorted(cited(rounds)), flags=flags)


def replay(debate: Debate, judge: Judge, rules: DebateLimits) -> Outcome:
    """What the judge makes of a recorded debate. Debaters never hear the judge, so it is as if live."""
    limit = rules.model_copy(update={"rounds": min(rules.rounds, len(debate.rounds))})
    return deliberate(
        debate.scene, debate.key, lambda side, so_far: getattr(debate.rounds[len(so_far)], side), judge, limit
    )


def _contradictory(held: Round) -> bool:
    return {side.risk for side in held.sides} == {"Low", "High"}


def _bars_low(held: Round) -> bool:
    """Whether this round forbids a ruling of Low in any later one."""
    ruling = held.ruling
    return ruling is None or ruling.status == "unjudged" or (ruling.overruled and ruling.risk != "Low")


def _guarded(
    ruling: Ruling, scene: Scene, rounds: Sequence[Round], threshold: float, rules: DebateLimits
) -> Ruling:
    if ruling.risk is None:
        return ruling.model_copy(update={"status": "unjudged", "boxes": []})
    known, named, last = cited(rounds), set(ruling.boxes), rounds[-1]
    ruling = ruling.model_copy(update={"boxes": sorted(named & known), "dropped": sorted(named - known)})
    if ruling.status != "sufficient":
        return ruling
    lower, doubted = ruling.risk != "High", ruling.low_chance is not None and ruling.low_chance <= threshold
    low = ruling.risk == "Low"
    both_say_high = all(side.risk == "High" for side in last.sides)
    cited_is_high = possible_risks(scene.among(known)) == ("High",)
    objections = {
        f"a debate lasts at least {rules.min_rounds} rounds": len(rounds) < rules.min_rounds,
        "no box has been cited": bool(scene.boxes) and not known,
        "an assessment is missing or malformed": lower and any(side.risk is None for side in last.sides),
        "the debaters contradict each other": lower and len(rounds) == 1 and _contradictory(last),
        "part of the debate did not fit the judge's context": lower and ruling.left_out,
        "no box that the judge named had been cited": lower and bool(named) and not ruling.boxes,
        "both debaters, or a cited box, say High": low and (both_say_high or cited_is_high),
        "the measurements rule out Low": low and scene.in_doubt and "Low" not in possible_risks(scene.boxes),
        # Calibration follows a debate no further than a higher ruling, so a later Low would escape its limit.
        "an earlier round would have ended higher, or had no ruling": low
        and any(map(_bars_low, rounds[:-1])),
        # Last, so that calibration can tell the rulings which only the threshold would stop.
        DOUBTED: low and doubted,
    }
    if objection := next((cause for cause, holds in objections.items() if holds), None):
        return ruling.model_copy(update={"status": "insufficient", "overruled": True, "reason": objection})
    # A judge that names no box still hands on the evidence.
    return ruling.model_copy(update={"boxes": ruling.boxes or sorted(known)})


def _flags(rounds: Sequence[Round]) -> list[str]:
    said = [side for held in rounds for side in held.sides]
    rulings = [held.ruling for held in rounds if held.ruling]
    raised = {
        "missing_assessment": any(side.status == "missing" for side in said),
        "malformed_assessment": any(side.status == "malformed" for side in said),
        "unknown_box": any(side.dropped for side in said),
        "invented_evidence": any(ruling.dropped for ruling in rulings),
        "early_stop": any(ruling.overruled for ruling in rulings),
        "judge_context_cut": any(ruling.left_out for ruling in rulings),
        "judge_failed": any(ruling.status == "unjudged" for ruling in rulings),
    }
    return [flag for flag, holds in raised.items() if holds]
