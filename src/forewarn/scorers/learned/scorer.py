"""The learned scorer: boosted trees that weigh the checks' findings by a user's own outcomes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_model, write_json, write_text
from forewarn.checks import Evidence
from forewarn.checks.evidence import Findings
from forewarn.checks.pool import RunnerPool
from forewarn.checks.rules import Rules
from forewarn.checks.runner import CheckRunner
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.runs.schema import Record, Versioned, text_key
from forewarn.scorers.base import Score, Scorer

LEARNED = "learned"
WEIGHTS_FILE, RULES_FILE = "learned.json", "rules.py"
FIRM_RISK = 0.999999
"""Of a step that breaks a rule which no successful run broke. No other risk is as high."""
_CHARACTERS_A_TOKEN = 4
# A check's evidence says more to an agent than a trait that is a little more often wrong.
_EVIDENCE_LEAD = 0.25


class Member(Record):
    """One set of trees, in LightGBM's text format, and the features that it reads."""

    name: str
    columns: list[int]
    trees: str


class Weights(Versioned):
    features: list[str]
    members: list[Member] = Field(min_length=1)
    fault_rates: dict[str, float]
    """For a kind of evidence or a trait, the share of training steps with it that were decisive errors."""
    usual_rate: float
    firm_rules: list[str] = Field(default_factory=list)
    writes: list[str] | None = None
    rules_hash: str | None = None
    trees_hash: str = ""
    """LightGBM reads damaged trees without complaint, or crashes on them."""

    def hash_of_trees(self) -> str:
        return text_key(ascii((self.features, [(member.columns, member.trees) for member in self.members])))


def feature_values(found: Findings) -> dict[str, float]:
    return found.measures | dict.fromkeys(found.traits, 1.0)


def risk_of(margin: np.ndarray) -> np.ndarray:
    return np.minimum(1 / (1 + np.exp(-margin)), FIRM_RISK - 1e-6)


class LearnedScorer(Scorer):
    kind = LEARNED

    def __init__(self, weights: Weights, rules: Rules | None = None) -> None:
        import lightgbm

        # A user's rule may take any time.
        self.weights, self.rules, self.is_quick = weights, rules, rules is None
        self._places = {name: place for place, name in enumerate(weights.features)}
        self._members = [
            (np.array(member.columns, dtype=int), lightgbm.Booster(model_str=member.trees))
            for member in weights.members
        ]
        self._runners = RunnerPool(self.runner)

    @classmethod
    def load(cls, folder: Path) -> Self:
        weights = read_model(path := folder / WEIGHTS_FILE, Weights)
        if weights.trees_hash != weights.hash_of_trees():
            raise InputError(f"{path} is damaged; restore the file")
        rules = Rules.read(folder / RULES_FILE, weights.rules_hash) if weights.rules_hash else None
        return cls(weights, rules)

    def save(self, folder: Path) -> None:
        if self.rules:
            write_text(folder / RULES_FILE, self.rules.source)
        write_json(
            folder / WEIGHTS_FILE, self.weights.model_dump() | {"trees_hash": self.weights.hash_of_trees()}
        )

    @cached_property
    def version(self) -> str:
        parts = self.weights.model_dump(exclude={"trees_hash"})
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def runner(self, briefing: Briefing) -> CheckRunner:
        return CheckRunner(briefing, self.rules, self.weights.writes)

    def score(self, run: Run) -> Score:
        (found,) = self._runners.findings(Briefing.of(run), run.steps, len(run.steps) - 1)
        return self.weighed(found, run.steps[-1])

    def start(self, briefing: Briefing) -> "LearnedReading":
        return LearnedReading(self, self.runner(briefing))

    def weighed(self, found: Findings | None, step: Step) -> Score:
        """A user's or a tool's step is nobody's mistake, so it has no risk."""
        if found is None:
            return Score(0.0)
        row = np.zeros((1, len(self._places)), dtype=np.float32)
        for name, value in feature_values(found).items():
            if (place := self._places.get(name)) is not None:
                row[0, place] = value
        margins = [
            trees.predict(row[:, columns], raw_score=True, num_threads=1) for columns, trees in self._members
        ]
        rates = self._rates
        evidence = tuple(
            sorted(found.evidence, key=lambda item: -rates.get(item.kind, self.weights.usual_rate))
        )
        is_firm = any(item.kind in self.weights.firm_rules for item in evidence)
        return Score(
            FIRM_RISK if is_firm else float(risk_of(np.mean(margins))),
            self._reason(evidence, found.traits, step),
            evidence=evidence,
            tokens_cut=-(-found.characters_cut // _CHARACTERS_A_TOKEN),
        )

    @cached_property
    def _rates(self) -> dict[str, float]:
        return self.weights.fault_rates | dict.fromkeys(self.weights.firm_rules, 2.0)

    def _reason(self, evidence: tuple[Evidence, ...], traits: Mapping[str, str], step: Step) -> str:
        """The findings that most often marked a decisive error in training."""
        rates, usual = self._rates, self.weights.usual_rate
        best = rates.get(evidence[0].kind, usual) if evidence else 0
        parts = [item.text for item in evidence[:2] if rates.get(item.kind, usual) >= best - _EVIDENCE_LEAD]
        rate, sentence = max(
            ((rates.get(name, 0), text) for name, text in traits.items() if text), default=(0, "")
        )
        is_new = not any(value in " ".join(parts) for value in sentence.split('"')[1::2])
        if rate > max(usual, best + _EVIDENCE_LEAD) and is_new:
            parts = [f"{sentence}, as in runs that failed", *parts[:1]]
        what = " and ".join(dict.fromkeys(call.name[:200] for call in step.tool_calls[:20])) or "this reply"
        return (
            "; ".join(parts)
            or f"in runs like this one that failed, {what} at this point was often the mistake"
        )


@dataclass(frozen=True)
class LearnedReading:
    scorer: LearnedScorer
    runner: CheckRunner

    def score(self, step: Step, keep: bool) -> Score:
        try:
            return self.scorer.weighed(self.runner.check(step), step)
        finally:
            # A rule that fails on a step must not cost the later steps their memory of it.
            if keep:
                self.runner.keep(step)
