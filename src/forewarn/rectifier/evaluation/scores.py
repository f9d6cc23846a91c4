"""Figures for a set of gated runs, and their comparison with the same tasks run without a gate."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.evaluation.intervals import paired_hits, percent, wilson_interval
from forewarn.live.attempts import TOO_FEW, attempts_of, reasons_for
from forewarn.rectifier.fitness import contradictions
from forewarn.runs import Run


def paired(runs: Sequence[Run], others: Sequence[Run]) -> dict[str, Any]:
    return paired_hits(*([run.outcome == "success" for run in own] for own in (runs, others)))


def activity(runs: Sequence[Run]) -> dict[str, Any]:
    """The gate's costs and decisions, counted by message. A message is a first draft with its retries."""
    attempts = [attempt for run in runs for attempt in attempts_of(run)]
    if not (last := [attempt for attempt in attempts if attempt.outcome != "retry"]):
        return {"messages": 0}
    depths = Counter(attempt.retries for attempt in last)
    return {
        "messages": len(last),
        **{
            f"{cost}_per_message": round(sum(getattr(attempt, cost) for attempt in attempts) / len(last), 2)
            for cost in ("calls", "prompt_tokens", "generated_tokens")
        },
        "retry_depth": round(fmean(attempt.retries for attempt in last), 4),
        "messages_by_retries": [depths[depth] for depth in range(max(depths) + 1)],
        "rejection_rate": percent(sum(attempt.outcome == "reject" for attempt in last), len(last)),
        "unjudged_messages": sum(attempt.outcome == "unjudged" for attempt in last),
        "contradictions": sum(len(contradictions(attempt)) for attempt in attempts),
        "restarts": sum(run.meta.get("restarts", 0) for run in runs),
        "runs_silenced": sum(run.meta.get("ended") == TOO_FEW for run in runs),
    }


def summary(runs: Sequence[Run]) -> dict[str, Any]:
    graded = [run.outcome == "success" for run in runs if run.outcome]
    return {
        "runs": len(runs),
        "ungraded": len(runs) - len(graded),
        "errors": sum(run.meta.get("ended") == "error" or "error" in run.meta for run in runs),
        "cut_replies": sum(run.meta.get("team", {}).get("cut_replies", 0) for run in runs),
        "success": percent(sum(graded), len(graded)),
        "success_interval": wilson_interval(sum(graded), len(graded)) if graded else None,
        **activity(runs),
        **({"collaboration": figures} if (figures := _collaboration(runs)) else {}),
    }


def _collaboration(runs: Sequence[Run]) -> dict[str, Any] | None:
    graded = [run for run in runs if run.outcome and "proposals" in run.meta]
    best = [any(proposal["solved"] for proposal in run.meta["proposals"]) for run in graded]
    return collaboration([run.outcome == "success" for run in graded], best) if graded else None


def collaboration(team: Sequence[bool], best_proposal: Sequence[bool]) -> dict[str, Any]:
    """For each task, whether the team was right, and whether any of its first proposals was."""
    change, total = paired_hits(team, best_proposal), len(team)
    return {
        "best_proposal": percent(sum(best_proposal), total),
        "gain": change["points"],
        "gain_interval": change["interval"],
        "kept": percent(sum(team) - change["saved"], total),
        "improved": percent(change["saved"], total),
        "lost": percent(change["harmed"], total),
    }


def compared(runs: Sequence[Run], ungated: Sequence[Run]) -> dict[str, Any]:
    change, good = paired(runs, ungated), sum(run.outcome == "success" for run in ungated)
    groups: dict[str, list[Run]] = {}
    for run, twin in zip(runs, ungated, strict=True):
        for name in (run.domain, "solved ungated" if twin.outcome == "success" else "failed ungated"):
            groups.setdefault(name, []).append(run)
    hardness = {name: activity(own) for name, own in sorted(groups.items())}
    kept = ("messages", "calls_per_message", "retry_depth", "rejection_rate")
    return summary(runs) | {
        "against_ungated": change,
        "failures_removed": percent(change["saved"], len(runs) - good),
        "harmed": percent(change["harmed"], good),
        "difficulty": {
            name: {key: row.get(key) for key in kept} for name, row in hardness.items() if row["messages"]
        },
    }


def report_unjudged(runs: Sequence[Run], where: str) -> None:
    """A gate that checked nothing must not pass for one that found nothing."""
    drafts = [attempt for run in runs for attempt in attempts_of(run)]
    if missed := [item.screen for item in drafts if item.screen and item.screen.status == "unjudged"]:
        log.warning(
            f"warning: the auditor could not screen {len(missed)} of {len(drafts)} drafts in {where}, which "
            f"went to the indicators; the first because {missed[0].rationale}"
        )
    causes = (cause for item in drafts if item.outcome == "unjudged" for cause in reasons_for(item))
    if (cause := next(causes, None)) is None:
        return
    figures = activity(runs)
    if figures["unjudged_messages"] == figures["messages"]:
        raise InputError(f"no message in {where} could be checked ({cause}); fix that and repeat the command")
    log.warning(
        f"warning: {figures['unjudged_messages']} messages in {where} are unjudged, the first because {cause}"
    )


def report_cut(runs: Sequence[Run], where: str) -> None:
    """A team that had no room to answer must not pass for one that answered wrongly."""
    if not (cut := summary(runs)["cut_replies"]):
        return
    remedy = "raise --max-answer-tokens, or turn the model's reasoning off"
    if not any(step.content.strip() for run in runs for step in run.steps):
        raise InputError(f"the agents in {where} reached their token limit before they said a word; {remedy}")
    log.warning(f"warning: {cut} of the agents' replies in {where} were cut at their token limit; {remedy}")
