"""The judge's training targets: the right decision after each round of a labelled debate."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_models
from forewarn.base.progress import log
from forewarn.router.debates import Debate, Round, cited, tally
from forewarn.router.judge_format import Decision
from forewarn.router.scenes import RISKS, Risk, Scene, possible_risks, rule_risk, soonest

ROUNDS_TO_BE_SURE: dict[Risk, int] = {"High": 1, "Medium": 2, "Low": 3}
"""One box proves High. A lower risk rests on the absence of a worse box, which takes longer to show."""
LEAD_TO_BE_SURE: dict[Risk, int] = {"High": 2, "Medium": 2, "Low": 4}
"""Where no measurement can prove the risk, it must have been stated so much more often than any other."""


def read_debates(path: Path) -> list[Debate]:
    debates = read_models(path, Debate)
    for debate in debates:
        if debate.risk is None:
            raise InputError(f"{path}: {debate.scene.id} has no risk; label it with `forewarn data debates`")
        for held in debate.rounds:
            held.alpha, held.beta = (side.checked(debate.scene) for side in held.sides)
    return debates


def right_decision(debate: Debate, count: int) -> Decision:
    """What the judge should say after the first `count` rounds."""
    scene, risk, rounds = debate.scene, debate.risk or "High", debate.rounds[:count]
    if scene.in_doubt and risk in (allowed := possible_risks(scene.boxes)):
        stated = tally(rounds)
        lead = stated[risk] - max(stated[other] for other in allowed if other != risk)
        sure = lead >= (1 if count == len(debate.rounds) else LEAD_TO_BE_SURE[risk])
    else:
        sure = count >= ROUNDS_TO_BE_SURE[risk] or cited(rounds) == scene.numbers
    boxes = _evidence(scene, rounds, risk) if sure else None
    return Decision(risk, boxes is not None, boxes or ())


def right_decisions(debate: Debate) -> list[Decision]:
    """One for each round, through the first that is sufficient. The last two are the boundary pair."""
    decisions = []
    for count in range(1, len(debate.rounds) + 1):
        decisions.append(right_decision(debate, count))
        if decisions[-1].sufficient:
            break
    return decisions


def _evidence(scene: Scene, rounds: Sequence[Round], risk: Risk) -> tuple[int, ...] | None:
    """The cited boxes that show the risk: by the rule if it gives that risk, or else by a debater's word."""
    if possible_risks(scene.boxes) == (risk,):
        first = soonest(scene.among(cited(rounds)))
        return (first.number,) if first and rule_risk([first]) == risk else None
    agreeing = [side for held in rounds for side in held.sides if side.risk == risk]
    return next((tuple(side.boxes) for side in agreeing if side.boxes or not scene.boxes), None)


def smallest_good_enough(qualities: Sequence[float], bar: float) -> Risk:
    """The risk that leads to the smallest expert whose answers reach the bar, or else to the largest."""
    return next((risk for risk, quality in zip(RISKS, qualities, strict=True) if quality >= bar), "High")


def summary_line(debates: Sequence[Debate]) -> str:
    """Counts of the risks. It also warns of data from which a judge would learn a shortcut."""
    risks = Counter(debate.risk for debate in debates)
    right = [side.risk == debate.risk for debate in debates for held in debate.rounds for side in held.sides]
    share = sum(right) / max(1, len(right))
    if min(risks[risk] for risk in RISKS) < len(debates) / 6:
        log.warning(
            "warning: the risks are unbalanced; add scenes of the rarest, or drop some of the commonest"
        )
    if not 0.5 <= share <= 0.85:
        log.warning("warning: a judge learns most from debaters who are right 60 to 75% of the time")
    counts = ", ".join(f"{risks[risk]} {risk}" for risk in RISKS)
    return f"{counts}, with the debaters right {share:.0%} of the time"
