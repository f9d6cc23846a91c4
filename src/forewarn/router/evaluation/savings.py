"""What routing saves when only the scenes in doubt are debated. The streets and debaters are simulated."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from forewarn.base.progress import tracked
from forewarn.evaluation.intervals import paired_hits, percent
from forewarn.router.config import TIER_FOR, DebateLimits, RouterConfig, load_router_config
from forewarn.router.debates import Debate
from forewarn.router.deliberation import Outcome, measured_outcome, replay
from forewarn.router.evaluation.benchmark import nominal_cost, priced
from forewarn.router.evaluation.rivals import doubt_rivals
from forewarn.router.evaluation.scores import share_scores
from forewarn.router.judges import Judge
from forewarn.router.practice import simulated_debate
from forewarn.router.scenes import Risk, Scene
from forewarn.router.streets import street_scenes

POORLY_MEASURED, PRICES = 0.2, "gpu"


def routing_savings(judge: Judge, count: int, limits: DebateLimits, seed: int = 0) -> dict[str, Any]:
    prices = load_router_config(PRICES)
    scenes = street_scenes(count, f"savings{seed}", poorly_measured=POORLY_MEASURED)
    settled = [(scene, outcome) for scene in scenes if (outcome := measured_outcome(scene, scene.id))]
    debates = [
        priced(simulated_debate(scene, limits.rounds, seed), prices) for scene in scenes if scene.in_doubt
    ]
    outcomes = [replay(debate, judge, limits) for debate in tracked(debates, "debates in doubt")]
    debated = [(debate.scene, outcome) for debate, outcome in zip(debates, outcomes, strict=True)]
    largest = nominal_cost(prices, "large").units
    cost, without, within = (
        fmean(_question_cost(*case, prices) for case in cases) if cases else None
        for cases in (settled + debated, settled, debated)
    )
    assert cost is not None
    even = (largest - without) / (within - without) if without and within and within > largest else None
    return {
        "scenes": len(scenes),
        "prices": PRICES,
        "poorly_measured": percent(sum(bool(scene.images[0].actual) for scene in scenes), len(scenes)),
        "debated": percent(len(debates), len(scenes)),
        "cost": round(cost, 3),
        "always_largest": largest,
        "saving": percent(largest - cost, largest),
        "cost_if_debated": within and round(within, 3),
        "cost_if_not_debated": without and round(without, 3),
        "stops_paying_at": even and percent(even, 1),
        **_risk_scores([scene for scene, _ in settled + debated], [own.risk for _, own in settled + debated]),
        "in_doubt": _in_doubt(debates, outcomes) if debates else None,
    }


def _question_cost(scene: Scene, outcome: Outcome, prices: RouterConfig) -> float:
    """The judge's own tokens are counted, at the price of the config's judge."""
    judged = sum(ruling.cost.tokens for ruling in outcome.rulings) * prices.judge.price / 1000
    debating = sum(held.debaters_cost.units for held in outcome.rounds) + judged
    return nominal_cost(prices, TIER_FOR[outcome.risk]).units + debating / len(scene.questions)


def _hits(scenes: Sequence[Scene], risks: Sequence[Risk]) -> list[bool]:
    return [scene.risk == risk for scene, risk in zip(scenes, risks, strict=True)]


def _risk_scores(scenes: Sequence[Scene], risks: Sequence[Risk]) -> dict[str, Any]:
    lows = [risk == "Low" for scene, risk in zip(scenes, risks, strict=True) if scene.risk == "High"]
    accuracy = share_scores("risk_accuracy", _hits(scenes, risks))
    return {"high_scenes": len(lows)} | accuracy | share_scores("high_routed_low", lows)


def _in_doubt(debates: Sequence[Debate], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    scenes, own = [debate.scene for debate in debates], [outcome.risk for outcome in outcomes]
    own_hits = _hits(scenes, own)
    rivals = {
        name: _risk_scores(scenes, risks) | {"judge_leads_by": paired_hits(own_hits, _hits(scenes, risks))}
        for name, risks in doubt_rivals(debates, outcomes).items()
    }
    return {
        "scenes": len(scenes),
        "rounds": round(fmean(len(outcome.rounds) for outcome in outcomes), 2),
        "unresolved": percent(sum(outcome.sufficed_at is None for outcome in outcomes), len(outcomes)),
        "policies": {"judge": _risk_scores(scenes, own)} | rivals,
    }
