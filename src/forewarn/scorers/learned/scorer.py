"""The learned scorer: boosted trees that weigh the checks' findings by a user's own outcomes."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_model, write_json, write_text
from forewarn.checks.evidence import Findings
from forewarn.checks.pool import RunnerPool
from forewarn.checks.rules import Rules
from forewarn.checks.runner import CheckRunner
from forewarn.checks.text import folded
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, Tool
from forewarn.runs.schema import Record, Versioned, text_key
from forewarn.scorers.base import Basis, Score, Scorer
from forewarn.scorers.learned.members import Member, Mix, Mixes, Predictor
from forewarn.scorers.learned.reasons import causes, forecast

LEARNED = "learned"
WEIGHTS_FILE, RULES_FILE = "learned.json", "rules.py"
FIRM_RISK = 0.999999
"""Of a step that breaks a rule which no successful run broke. No other risk is as high."""
_CHARACTERS_A_TOKEN = 4
_MISSING = (
    "a run has no {0}, unlike the runs that the auditor learned from, so it may miss errors; pass the {1}"
)
# A second finding is worth giving only if it marks an error nearly as often as the first.
_EVIDENCE_LEAD = 0.25


class UsualBriefing(Record):
    """What every training run had."""

    has_system: bool = False
    tools: list[Tool] = Field(default_factory=list)

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        briefings = list(map(Briefing.of, runs))
        tools = {tool["function"]["name"]: tool for briefing in briefings for tool in briefing.tools}
        return cls(
            has_system=all(briefing.system for briefing in briefings),
            tools=list(tools.values()) if all(briefing.tools for briefing in briefings) else [],
        )


class Weights(Versioned):
    format: int = 2
    features: list[str]
    members: list[Member] = Field(min_length=1)
    mixes: Mixes = Field(default_factory=dict)
    """The highest gives the risk. In version 1 there are none, and the members judge the step evenly."""
    fault_rates: dict[str, float]
    """For a kind of evidence or a trait, the share of training steps with it that were decisive errors."""
    usual_rate: float
    firm_rules: list[str] = Field(default_factory=list)
    writes: list[str] | None = None
    usual: UsualBriefing = Field(default_factory=UsualBriefing)
    cleared: list[str] = Field(default_factory=list)
    """The `situation` of each false alarm that a person reported, and that the trees would still give."""
    rules_hash: str | None = None
    trees_hash: str = ""
    """LightGBM reads damaged trees without complaint, or crashes on them."""

    def hash_of_trees(self) -> str:
        return text_key(ascii((self.features, [(member.columns, member.trees) for member in self.members])))


@lru_cache(8192)
def feature_name(trait: str) -> str:
    """The same however the tools in it are spelt."""
    place, equals, value = trait.partition("=")
    return folded(place) + equals + value


def feature_values(found: Findings) -> dict[str, float]:
    return found.measures | {feature_name(name): 1.0 for name in found.traits if name not in found.withheld}


def situation(step: Step, found: Findings) -> str:
    """The same only for the same words and calls, in which the checks find just the same."""
    values = sorted((name, round(value, 4)) for name, value in feature_values(found).items())
    return text_key(ascii((step.content, [call.as_text() for call in step.tool_calls], values)))


def risk_of(margin: np.ndarray) -> np.ndarray:
    return np.minimum(1 / (1 + np.exp(-margin)), FIRM_RISK - 1e-6)


class LearnedScorer(Scorer):
    kind = LEARNED

    def __init__(self, weights: Weights, rules: Rules | None = None) -> None:
        # A user's rule may take any time, and hold any state.
        self.weights, self.rules = weights, rules
        self.is_quick = self.may_fork = rules is None
        self._places = defaultdict[str, list[int]](list)
        for place, name in enumerate(weights.features):
            # A stored trait may have the tools' own spelling.
            for spelling in {name, feature_name(name)}:
                self._places[spelling].append(place)
        self._members = {member.name: Predictor(member) for member in weights.members}
        self._mixes = weights.mixes or {"step": Mix.evenly(self._members)}
        self._rates = weights.fault_rates | dict.fromkeys(weights.firm_rules, 2.0)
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
        parts = self.weights.model_dump(exclude={"trees_hash", *["cleared"] * (not self.weights.cleared)})
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def runner(self, briefing: Briefing) -> CheckRunner:
        usual = self.weights.usual
        missing = ["system prompt"] * (usual.has_system and not briefing.system)
        if missing := missing + ["tools"] * bool(usual.tools and not briefing.tools):
            warnings.warn(_MISSING.format(" or ".join(missing), " and ".join(missing)), stacklevel=1)
        return CheckRunner(briefing, self.rules, self.weights.writes, usual.tools)

    def score(self, run: Run) -> Score:
        (found,) = self._runners.findings(Briefing.of(run), run.steps, len(run.steps) - 1)
        return self.weighed(found, run.steps[-1])

    def start(self, briefing: Briefing) -> "LearnedReading":
        return LearnedReading(self, self.runner(briefing))

    def margins(self, rows: Any) -> dict[Basis, np.ndarray]:
        """For each question, of rows that have a column for each of the weights' features."""
        margins = {name: member.margins(rows) for name, member in self._members.items()}
        return {basis: mix.of(margins) for basis, mix in self._mixes.items()}

    def weighed(self, found: Findings | None, step: Step) -> Score:
        """A step is as risky as its worst call. A user's or a tool's is nobody's mistake."""
        if found is None or (self.weights.cleared and situation(step, found) in self.weights.cleared):
            return Score(0.0)
        parts = [found, *found.by_call]
        rows = np.zeros((len(parts), len(self.weights.features)), dtype=np.float32)
        for row, part in zip(rows, parts, strict=True):
            for name, value in feature_values(part).items():
                for place in self._places.get(name, ()):
                    row[place] = value
        mixed = self.margins(rows)
        basis = max(mixed, key=lambda own: mixed[own].max())
        worst, rates, usual = int(np.argmax(mixed[basis])), self._rates, self.weights.usual_rate
        evidence, own = (
            sorted(items, key=lambda item: -rates.get(item.kind, usual))
            for items in (found.all_evidence, parts[worst].evidence)
        )
        best = rates.get(own[0].kind, usual) if own else 0
        seen = [item.text for item in own[:2] if rates.get(item.kind, usual) >= best - _EVIDENCE_LEAD]
        is_firm = any(item.kind in self.weights.firm_rules for item in own)
        # Evidence that sound steps show as often does not account for an alarm.
        is_explained = is_firm or (basis == "step" and bool(own) and best >= usual)
        score = Score(
            FIRM_RISK if is_firm else float(risk_of(mixed[basis][worst])),
            "; ".join(seen if is_explained else [*seen[:1], forecast(parts[worst])]),
            evidence=tuple(evidence),
            tokens_cut=-(-found.characters_cut // _CHARACTERS_A_TOKEN),
            basis="step" if is_firm else basis,
        )
        if is_explained:
            return score
        return replace(score, explain=partial(self._explained, score, parts[worst], rows[worst]))

    def _explained(self, score: Score, found: Findings, row: np.ndarray, reasons: bool) -> Score:
        if not reasons:
            return score
        shares = np.zeros(len(row))
        for name, share in self._mixes[score.basis].shares.items():
            shares[self._members[name].columns] += share * self._members[name].contributions(row)
        features = {name: feature_name(name) for name in found.traits if name not in found.withheld}
        features |= {name: name for name in found.measures}
        by_name = {name: shares[self._places.get(own, [])].sum() for name, own in features.items()}
        why = "; ".join(cause for cause in causes(found, by_name) if cause not in score.reason)
        return (
            replace(score, reason=f"{score.reason}, mostly because of these facts: {why}") if why else score
        )


@dataclass(frozen=True)
class LearnedReading:
    scorer: LearnedScorer
    runner: CheckRunner

    def score(self, step: Step, keep: bool) -> Score:
        return self.scorer.weighed(self.runner.check(step, keep), step)
