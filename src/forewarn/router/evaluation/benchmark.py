"""Evaluating the router on recorded, scripted or real debates, and its savings on simulated streets."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.journals import remove_journal
from forewarn.base.files.storage import write_json
from forewarn.base.progress import tracked
from forewarn.evaluation.intervals import paired_hits, percent
from forewarn.models import ModelFailure, Usage
from forewarn.router import Router
from forewarn.router.config import TIER_FOR, TIERS, DebateLimits, RouterConfig, Tier, load_router_config
from forewarn.router.counting import Count
from forewarn.router.debates import Cost, Debate, debaters_cost
from forewarn.router.deliberation import Outcome, measured_outcome, replay
from forewarn.router.evaluation.rivals import doubt_rivals
from forewarn.router.evaluation.scores import (
    Asked,
    ExpertAnswer,
    RoutedScene,
    plot_quality,
    router_scores,
    share_scores,
)
from forewarn.router.footage import Footage, load_footage
from forewarn.router.judges import Judge, TrainedJudge
from forewarn.router.panel import Panel
from forewarn.router.practice import simulated_debate
from forewarn.router.scenes import Risk, Scene
from forewarn.router.streets import street_scenes

NOMINAL_TOKENS = 1000
TRACES_FILE = "evaluation-traces.jsonl"
_REORDERED = 100
POORLY_MEASURED, PRICES = 0.2, "gpu"


def _case(debate: Debate, outcome: Outcome, judge: Judge, rules: DebateLimits, reorder: bool) -> RoutedScene:
    swapped, reordered = replay(debate.swapped(), judge, rules), None
    if reorder and isinstance(backwards := copy.copy(judge), TrainedJudge):
        backwards.reverse = True
        reordered = replay(debate, backwards, rules)
    scene = debate.scene.model_copy(update={"risk": debate.risk})
    return RoutedScene(scene, outcome, swapped, debate.rounds, reordered)


def nominal_cost(config: RouterConfig, tier: Tier) -> Cost:
    """Where no vision model runs, each call that one would get is priced at a nominal size."""
    return Cost.of(Usage(1, NOMINAL_TOKENS), config.expert(tier).price)


def priced(debate: Debate, config: RouterConfig) -> Debate:
    debate = debate.model_copy(deep=True)
    for side in (side for held in debate.rounds for side in held.sides):
        side.cost = nominal_cost(config, config.debaters)
    return debate


def recorded_cases(debates: Sequence[Debate], judge: Judge, config: RouterConfig) -> list[RoutedScene]:
    """The judge rules on each, whatever its measurements say."""
    cases, direct = [], {tier: ExpertAnswer(tier, None, nominal_cost(config, tier)) for tier in TIERS}
    for number, debate in enumerate(tracked([priced(debate, config) for debate in debates], "debates")):
        case = _case(debate, replay(debate, judge, config.debate), judge, config.debate, number < _REORDERED)
        routed = direct[TIER_FOR[case.outcome.risk]]
        case.asked = [Asked(None, routed, direct)] * max(1, len(debate.scene.questions))
        cases.append(case)
    return cases


def live_cases(scenes: Sequence[Scene], panel: Panel, judge: Judge, out: Path) -> list[RoutedScene]:
    """A resumed evaluation asks every question again, from the saved replies."""
    # The same stem, so that both files name the same folder of images.
    remove_journal(partial := (out / TRACES_FILE).with_suffix(".partial"))
    router = Router(panel.loaded(), judge, partial)
    numbered = enumerate(tracked(scenes, "scenes"))
    cases = [_live_case(router, scene, number < _REORDERED) for number, scene in numbered]
    partial.replace(out / TRACES_FILE)
    remove_journal(partial)
    return cases


def _live_case(router: Router, scene: Scene, reorder: bool) -> RoutedScene:
    # A case is one debate, which every policy is scored on.
    footage, asked, traces = load_footage(scene), [], list(router.route_all(scene, redebates=0))
    for trace in traces:
        is_silent = all(side.status == "missing" for held in trace.rounds for side in held.sides)
        if trace.question is None or (is_silent and trace.t_s != 0):
            cause = trace.rounds[0].alpha.reason if trace.rounds else trace.error
            raise InputError(f"the debaters failed ({cause}); fix that and repeat the command to go on")
        routed = ExpertAnswer(trace.e_k, trace.answer or "", trace.costs.get("expert", Cost()))
        direct = {tier: _direct(router.panel, tier, footage, trace.question.text) for tier in TIERS}
        asked.append(Asked(trace.question.answer, routed, direct))
    outcome = traces[0].outcome()
    if outcome.sufficed_at == 0:
        return RoutedScene(scene, outcome, outcome, [], asked=asked)
    debate = Debate(key=footage.key, scene=scene, rounds=outcome.rounds, risk=scene.risk)
    return replace(_case(debate, outcome, router.judge, router.config.debate, reorder), asked=asked)


def _direct(panel: Panel, tier: Tier, footage: Footage, question: str) -> ExpertAnswer:
    try:
        reply, cost = panel.answer(tier, footage, question, None)
    except ModelFailure:
        return ExpertAnswer(None, "", Cost())
    return ExpertAnswer(tier, reply.text.strip(), cost)


def report(
    cases: Sequence[RoutedScene], judge: Judge, out: Path, notes: Sequence[str], seed: int, **more: Any
) -> dict[str, Any]:
    scores = router_scores(cases, seed) | more
    scores["notes"] = [*notes, *scores["notes"], *_judge_notes(cases, judge)]
    if not plot_quality(scores["policies"], out / "quality.png"):
        (out / "quality.png").unlink(missing_ok=True)
    write_json(out / "metrics.json", scores)
    return scores


def _judge_notes(cases: Sequence[RoutedScene], judge: Judge) -> Iterator[str]:
    if not isinstance(judge, TrainedJudge):
        yield "The judge is not calibrated, so nothing limits High scenes sent to the smallest expert."
        return
    if judge.settings.decider != "judge" or not judge.settings.calibration:
        yield f"The judge's card says: {judge.settings.statement}"
    held, rounds = judge.settings.calibration, max(len(case.outcome.rounds) for case in cases)
    used = {*judge.settings.training_tasks, *(held.scene_keys if held else ())}
    if seen := sum(case.outcome.scene_key in used for case in cases):
        yield f"{seen} of these scenes trained or calibrated the judge, so the scores are too good."
    sources = {case.scene.source for case in cases if case.outcome.rounds}
    for cause in sorted({cause for source in sources for cause in judge.settings.uncovered(source, rounds)}):
        yield f"The limit on High scenes does not cover {cause}."


def routing_savings(judge: Judge, count: int, limits: DebateLimits, seed: int = 0) -> dict[str, Any]:
    prices = load_router_config(PRICES)
    scenes = street_scenes(count, f"savings{seed}", poorly_measured=POORLY_MEASURED)
    settled = [(scene, measured_outcome(scene, scene.id)) for scene in scenes if not scene.in_doubt]
    doubtful = [scene for scene in scenes if scene.in_doubt]
    debates = [priced(simulated_debate(scene, limits.rounds, seed), prices) for scene in doubtful]
    outcomes = [replay(debate, judge, limits) for debate in tracked(debates, "debates in doubt")]
    count_of_votes = judge.settings.count if isinstance(judge, TrainedJudge) else Count()
    counted = [replay(debate, count_of_votes, limits) for debate in debates]
    debated = list(zip(doubtful, outcomes, strict=True))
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
        "in_doubt": _in_doubt(doubtful, outcomes, counted) if debates else None,
    }


def _question_cost(scene: Scene, outcome: Outcome, prices: RouterConfig) -> float:
    """The judge's own tokens are counted, at the price of the config's judge."""
    judged = sum(ruling.cost.tokens for ruling in outcome.rulings) * prices.judge.price / 1000
    debating = debaters_cost(outcome.rounds).units + judged
    return nominal_cost(prices, TIER_FOR[outcome.risk]).units + debating / len(scene.questions)


def _hits(scenes: Sequence[Scene], risks: Sequence[Risk]) -> list[bool]:
    return [scene.risk == risk for scene, risk in zip(scenes, risks, strict=True)]


def _risk_scores(scenes: Sequence[Scene], risks: Sequence[Risk]) -> dict[str, Any]:
    lows = [risk == "Low" for scene, risk in zip(scenes, risks, strict=True) if scene.risk == "High"]
    accuracy = share_scores("risk_accuracy", _hits(scenes, risks))
    return {"high_scenes": len(lows)} | accuracy | share_scores("high_routed_low", lows)


def _length(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "rounds": round(fmean(len(outcome.rounds) for outcome in outcomes), 2),
        "unresolved": percent(sum(outcome.sufficed_at is None for outcome in outcomes), len(outcomes)),
    }


def _in_doubt(scenes: list[Scene], outcomes: list[Outcome], counted: list[Outcome]) -> dict[str, Any]:
    own, choices = [outcome.risk for outcome in outcomes], {"count": [outcome.risk for outcome in counted]}
    own_hits = _hits(scenes, own)
    rivals = {
        name: _risk_scores(scenes, risks) | {"judge_leads_by": paired_hits(own_hits, _hits(scenes, risks))}
        for name, risks in (choices | doubt_rivals(scenes, outcomes)).items()
    }
    rivals["count"] |= _length(counted)
    policies = {"judge": _risk_scores(scenes, own) | _length(outcomes)} | rivals
    return {"scenes": len(scenes), **_length(outcomes), "policies": policies}
