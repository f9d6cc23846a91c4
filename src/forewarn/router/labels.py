"""Labelled debates: reading them, and what their labels say of the debaters."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_models
from forewarn.base.progress import log
from forewarn.router.debates import Debate
from forewarn.router.scenes import RISKS, Scene, rule_risk


def read_debates(path: Path) -> list[Debate]:
    if not (debates := read_models(path, Debate)):
        raise InputError(f"{path} holds no debate; make some with `forewarn data debates`")
    for debate in debates:
        if debate.risk is None:
            raise InputError(f"{path}: {debate.scene.id} has no risk; label it with `forewarn data debates`")
        for held in debate.rounds:
            held.alpha, held.beta = (side.checked(debate.scene) for side in held.sides)
    return debates


def with_truth(scene: Scene) -> Scene:
    """Its risk is as given, or by the rule if the measurements leave no doubt."""
    measured = None if scene.in_doubt else rule_risk(scene.boxes)
    return scene.model_copy(update={"risk": scene.risk or measured})


def summary_line(debates: Sequence[Debate]) -> str:
    """Counts of the risks. It also warns of data from which a judge would learn a shortcut."""
    risks = Counter(debate.risk for debate in debates)
    right = [side.risk == debate.risk for debate in debates for held in debate.rounds for side in held.sides]
    share = sum(right) / max(1, len(right))
    if min(risks[risk] for risk in RISKS) < len(debates) / 6:
        log.warning("warning: the risks are unbalanced; add scenes of the rarest, or drop the commonest")
    if not 0.5 <= share <= 0.85:
        log.warning("warning: a judge learns most from debaters who are right 60 to 75% of the time")
    counts = ", ".join(f"{risks[risk]} {risk}" for risk in RISKS)
    return f"{counts}, with the debaters right {share:.0%} of the time"
