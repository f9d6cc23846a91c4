"""The metrics and the plot that compare the router with its rivals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from forewarn.base.errors import InputError
from forewarn.base.files.storage import drafted
from forewarn.evaluation.intervals import percent, wilson_interval
from forewarn.router.config import TIER_FOR, TIERS, Tier
from forewarn.router.debates import SIDES, Cost, Round
from forewarn.router.deliberation import Outcome
from forewarn.router.evaluation.rivals import Choice, best_rule_hits, rival_choices
from forewarn.router.evaluation.text_scores import bleu_4, rouge_l, spice
from forewarn.router.scenes import RISKS, Scene


class ExpertAnswer(NamedTuple):
    tier: Tier | None
    text: str | None
    """Empty if the expert failed, and None if none was run."""
    cost: Cost


@dataclass
class Asked:
    reference: str | None
    routed: ExpertAnswer
    direct: dict[Tier, ExpertAnswer]
    """Each expert's answer with no debate behind it, for the rivals."""


@dataclass
class RoutedScene:
    scene: Scene
    outcome: Outcome
    swapped: Outcome
    all_rounds: Sequence[Round]
    """Including any that were recorded after the judge had stopped."""
    reordered: Outcome | None = None
    asked: list[Asked] = field(default_factory=list)


def router_scores(cases: Sequence[RoutedScene], seed: int = 0) -> dict[str, Any]:
    outcomes, notes = [case.outcome for case in cases], list[str]()
    debated = [case for case in cases if case.outcome.sufficed_at != 0]
    own = [Choice(outcome.risk, outcome.cost) for outcome in outcomes]
    policies = {"router": _policy(cases, own, notes, routed=True)}
    for name, choices in rival_choices([case.scene for case in cases], outcomes, seed).items():
        policies[name] = _policy(cases, choices, notes)
    rulings = [ruling for outcome in outcomes for ruling in outcome.rulings]
    if failures := [ruling.reason for ruling in rulings if ruling.status == "unjudged"]:
        if len(failures) == len(rulings):
            raise InputError(
                f"the judge failed in every round ({failures[0]}); fix that and repeat the command"
            )
        notes.append(
            f"The judge failed in {len(failures)} of {len(rulings)} rounds, first because {failures[0]}."
        )
    for name, policy in policies.items():
        if lost := policy["unanswered"]:
            notes.append(f"{lost} questions got no answer under {name}, so its scores and cost are too low.")
    if "classifier" not in policies:
        notes.append("No box is measured, so the risk rule and the classifier are left out.")
    confusion = Counter((case.scene.risk, case.outcome.risk) for case in cases)
    said = [side for outcome in outcomes for held in outcome.rounds for side in held.sides]
    return {
        "risk_accuracy": policies["router"]["risk_accuracy"],
        "best_rule_accuracy": _best_rule(cases),
        "high_routed_low": policies["router"]["high_routed_low"],
        "swap_agreement": _agreement([(case.outcome, case.swapped) for case in debated]),
        "order_agreement": _agreement([(case.outcome, case.reordered) for case in cases if case.reordered]),
        "scenes": len(cases),
        "debates": len(debated),
        "questions": sum(len(case.asked) for case in cases),
        "confusion": {
            truth: {risk: confusion[truth, risk] for risk in RISKS}
            for truth in RISKS
            if any(case.scene.risk for case in cases)
        },
        "rounds": round(fmean([len(case.outcome.rounds) for case in debated] or [0]), 2),
        "follows": _follows(outcomes),
        "debaters_right": _debaters_right(cases),
        "assessments": len(said),
        "malformed": percent(sum(side.status == "malformed" for side in said), len(said)),
        "missing": percent(sum(side.status == "missing" for side in said), len(said)),
        "flags": dict(Counter(flag for outcome in outcomes for flag in outcome.flags)),
        "overruled": dict(Counter(ruling.reason for ruling in rulings if ruling.overruled)),
        "policies": policies,
        "notes": list(dict.fromkeys(notes)),
    }


def share_scores(name: str, hits: Sequence[bool]) -> dict[str, Any]:
    interval = wilson_interval(sum(hits), len(hits)) if hits else None
    return {name: percent(sum(hits), len(hits)), f"{name}_interval": interval}


def _policy(
    cases: Sequence[RoutedScene], choices: Sequence[Choice], notes: list[str], routed: bool = False
) -> dict[str, Any]:
    """The scores of one way to choose experts. A debate's cost is shared among its scene's questions."""
    pairs = list(zip(cases, choices, strict=True))
    answers = [
        (asked.reference, asked.routed if routed else asked.direct[TIER_FOR[choice.risk]])
        for case, choice in pairs
        for asked in case.asked
    ]
    hits = [choice.risk == case.scene.risk for case, choice in pairs if case.scene.risk]
    lows = [
        choice.risk == "Low" or (routed and any(asked.routed.tier == "small" for asked in case.asked))
        for case, choice in pairs
        if case.scene.risk == "High"
    ]
    debating = sum((choice.cost for choice in choices), Cost())
    total, count = sum((answer.cost for _, answer in answers), debating), len(answers)
    scored = [
        (answer.text, reference) for reference, answer in answers if reference and answer.text is not None
    ]
    return {
        **share_scores("risk_accuracy", hits),
        **share_scores("high_routed_low", lows),
        "experts": {
            tier: percent(sum(answer.tier == tier for _, answer in answers), count) for tier in TIERS
        },
        "unanswered": sum(answer.text == "" for _, answer in answers),
        "cost": round(total.units / count, 3),
        "debate_cost": round(debating.units / count, 3),
        "tokens": round(total.tokens / count),
        "seconds": round(total.seconds / count, 2),
        "debate_seconds": round(debating.seconds / len(cases), 2),
    } | _text_scores(scored, notes)


def _text_scores(scored: Sequence[tuple[str, str]], notes: list[str]) -> dict[str, float | None]:
    if not scored:
        return dict.fromkeys(("bleu_4", "rouge_l", "spice"))
    answers, references = zip(*scored, strict=True)
    score, cause = spice(answers, references)
    notes += [f"SPICE is unavailable: {cause}."] if cause else []
    return {"bleu_4": bleu_4(answers, references), "rouge_l": rouge_l(answers, references), "spice": score}


def _best_rule(cases: Sequence[RoutedScene]) -> float | None:
    """The accuracy of `best_rule_hits` at its best round, which may be the one where the judge stopped."""
    known = [case for case in cases if case.scene.risk and case.outcome.rounds]
    longest = max((len(case.all_rounds) for case in known), default=0)
    options = [[case.all_rounds[:count][-1] for case in known] for count in range(1, longest + 1)]
    options.append([case.outcome.rounds[-1] for case in known])
    truths = [case.scene.risk or "High" for case in known]
    return percent(max(best_rule_hits(rounds, truths) for rounds in options), len(known))


def _agreement(pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    same = [(one.risk, one.sufficed_at) == (other.risk, other.sufficed_at) for one, other in pairs]
    return percent(sum(same), len(same))


def _follows(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """How often the judge agreed with each side, in debates that ended with the two at odds."""
    ended = [(outcome.risk, outcome.rounds[-1]) for outcome in outcomes if outcome.sufficed_at]
    split = [(risk, held) for risk, held in ended if held.alpha.risk != held.beta.risk]
    followed = {side: sum(getattr(held, side).risk == risk for risk, held in split) for side in SIDES}
    followed["neither"] = len(split) - sum(followed.values())  # type: ignore[index]
    return {side: percent(count, len(split)) for side, count in followed.items()} | {"debates": len(split)}


def _debaters_right(cases: Sequence[RoutedScene]) -> dict[str, float | None]:
    heard = [(case.scene.risk, held) for case in cases if case.scene.risk for held in case.all_rounds]
    return {
        side: percent(sum(getattr(held, side).risk == truth for truth, held in heard), len(heard))
        for side in SIDES
    }


def plot_quality(policies: dict[str, dict[str, Any]], path: Path) -> bool:
    """False if there is no measure of quality."""
    from matplotlib.figure import Figure

    titles = {"rouge_l": "ROUGE-L", "risk_accuracy": "Risk accuracy (%)"}
    if not (measure := next((name for name in titles if policies["router"][name] is not None), None)):
        return False
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, policy), marker in zip(policies.items(), "*v^oPsD", strict=False):
        size = 220 if name == "router" else 60
        axes.scatter(policy["cost"], policy[measure], size, marker=marker, label=name.replace("_", " "))
    axes.set(
        xlabel="Cost of a question, with its share of the debate", ylabel=titles[measure], xlim=(0, None)
    )
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", fontsize="small")
    with drafted(path) as draft:
        figure.savefig(draft, format="png", dpi=120)
    return True
