"""The models inside the learned scorer, and how they are mixed to answer each of its two questions."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field

from forewarn.runs.schema import Record
from forewarn.scorers.base import Basis


class Member(Record):
    """A set of trees in LightGBM's text format, or else a linear model, and the features that it reads."""

    name: str
    columns: list[int]
    trees: str = ""
    slopes: list[float] = Field(default_factory=list)
    """On each feature's inverse hyperbolic sine, which tames a large count as a logarithm would."""
    usual_terms: list[float] = Field(default_factory=list)
    """What each feature added to the margin in training, on average."""
    bias: float = 0


class Mix(Record):
    """One question's margin, from those of the members."""

    shares: dict[str, float]
    bias: float = 0

    @classmethod
    def evenly(cls, names: Collection[str], total: float = 1) -> Self:
        return cls(shares=dict.fromkeys(names, total / len(names)))

    def of(self, margins: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.asarray(sum(share * margins[name] for name, share in self.shares.items()) + self.bias)


Mixes = dict[Basis, Mix]


class Predictor:
    def __init__(self, member: Member) -> None:
        import lightgbm

        self._member, self._slopes = member, np.array(member.slopes)
        self.columns = np.array(member.columns, dtype=int)
        self._trees = lightgbm.Booster(model_str=member.trees) if member.trees else None

    def margins(self, rows: Any) -> np.ndarray:
        """`rows` have every feature, and may be sparse."""
        if self._trees:
            return np.asarray(self._trees.predict(rows[:, self.columns], raw_score=True, num_threads=1))
        return np.asarray(np.arcsinh(rows[:, self.columns]) @ self._slopes + self._member.bias)

    def contributions(self, row: np.ndarray) -> np.ndarray:
        """How far each of its columns moves the margin from the usual one."""
        own = row[None, self.columns]
        if self._trees:
            return np.asarray(self._trees.predict(own, pred_contrib=True, num_threads=1))[0, :-1]
        return np.asarray(np.arcsinh(own[0]) * self._slopes - self._member.usual_terms)
