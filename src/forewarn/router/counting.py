"""A count of the debaters' votes, with its own rule for when to stop. It rules as a judge does."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from forewarn.router.debates import Debate, Round, Ruling, evidence_for, tally
from forewarn.router.scenes import RISKS, Risk, Scene, possible_risks
from forewarn.runs.schema import Record

COUNT = "count"
SURE = 0.8
"""On validation scenes, waiting for more costs the count rounds and gains it no accuracy."""
_PLAIN: dict[str, dict[Risk, float]] = {risk: {risk: 1} for risk in RISKS}
_PLAIN |= {f"maybe {risk}": {risk: 100} for risk in RISKS}


class Count(Record):
    weights: dict[str, dict[Risk, float]] = _PLAIN
    """What a fact adds to each risk's log-odds. Unfitted, it counts the votes for possible risks alike."""
    rounds: int = 4
    threshold: float = Field(0.95, ge=0, le=1)

    @staticmethod
    def facts(scene: Scene, rounds: Sequence[Round]) -> list[str]:
        allowed = possible_risks(scene.boxes) if scene.in_doubt else RISKS
        return [*(f"maybe {risk}" for risk in allowed), *tally(rounds).elements()]

    @classmethod
    def fitted(cls, debates: Sequence[Debate]) -> Self:
        from sklearn.feature_extraction import DictVectorizer
        from sklearn.linear_model import LogisticRegression

        cuts = [(debate, count + 1) for debate in debates for count in range(len(debate.rounds))]
        facts = [Counter(cls.facts(debate.scene, debate.rounds[:count])) for debate, count in cuts]
        # One example of each risk with no facts, in case the debates lack it.
        table = (names := DictVectorizer()).fit_transform([*facts, *[{}] * len(RISKS)])
        model = LogisticRegression(C=10, fit_intercept=False, max_iter=1000)
        model.fit(table, [*(debate.risk for debate, _ in cuts), *RISKS])
        rows = [dict(zip(model.classes_, row, strict=True)) for row in model.coef_.T.round(4)]
        return cls(weights=dict(zip(names.feature_names_, rows, strict=True)), rounds=max(n for _, n in cuts))

    def chances(self, scene: Scene, rounds: Sequence[Round]) -> dict[Risk, float]:
        known = [self.weights.get(fact, {}) for fact in self.facts(scene, rounds)]
        scores = {risk: sum(weight.get(risk, 0) for weight in known) for risk in RISKS}
        odds = {risk: math.exp(score - max(scores.values())) for risk, score in scores.items()}
        return {risk: own / sum(odds.values()) for risk, own in odds.items()}

    def rule(self, scene: Scene, rounds: Sequence[Round]) -> Ruling:
        chances = self.chances(scene, rounds)
        risk = max(reversed(RISKS), key=chances.__getitem__)
        # A scene that its measurements settle is debated only for extra care.
        stops = chances[risk] >= (SURE if scene.in_doubt else 0.99) or len(rounds) >= self.rounds
        status, boxes = "sufficient" if stops else "insufficient", evidence_for(risk, scene, rounds)
        return Ruling(status=status, risk=risk, boxes=boxes, low_chance=chances["Low"])
