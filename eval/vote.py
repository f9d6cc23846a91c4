"""Ways to choose among several solutions of each task.

    python eval/vote.py FILE

Manual: docs/results.md
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, Any

from forewarn.auditor import Auditor
from forewarn.auditor.resolving import resolve_auditor
from forewarn.auditor.votes import solution_risk, vote
from forewarn.auditor.watching import AnyAuditor
from forewarn.base.errors import InputError
from forewarn.base.progress import log, tracked
from forewarn.cli import run_script
from forewarn.cli.common import print_result, print_table
from forewarn.cli.options import AsJson, FileFormat, Seed, Sources, Timeout, option
from forewarn.evaluation.intervals import paired_hits, percent, told_change, wilson_interval
from forewarn.labelling.splits import by_task, shuffled_tasks
from forewarn.rectifier.evaluation.scores import collaboration
from forewarn.runs import Run, read_runs
from forewarn.runs.briefing import Briefing
from forewarn.teams.graders import answer_key, final_answer

TEST_SHARE = 0.4
_FEWEST_TASKS = 50


def vote_bench(runs: Sequence[Run], auditor: AnyAuditor | None = None, seed: int = 0) -> dict[str, Any]:
    """The tasks that are not the test's choose the best model, and train the auditor if none is given."""
    tasks = {
        key: own
        for key, own in by_task([run for run in runs if run.outcome and run.steps]).items()
        if len(own) > 1
    }
    if len(tasks) < _FEWEST_TASKS:
        raise InputError(
            f"a vote is tested on at least {_FEWEST_TASKS} tasks that each have several runs with outcomes, "
            f"and there are {len(tasks)}; a task's runs share their `group`, or else their request"
        )
    order = shuffled_tasks(tasks, seed)
    size, draw = round(TEST_SHARE * len(order)), random.Random(seed)
    train = [run for key in order[size:] for run in tasks[key]]
    # Shuffled, so that a tie does not go to whichever model the file lists first.
    test = [draw.sample(tasks[key], len(tasks[key])) for key in order[:size]]
    notes = _overlap(auditor, test)
    auditor, standing = auditor or _learned(train), _standing(train)
    picks = defaultdict[str, list[bool]](list)
    for group in tracked(test, "votes"):
        risks = [solution_risk(auditor, run.task, run.steps, **Briefing.of(run).keywords) for run in group]
        ranked = sorted(group, key=lambda run: -standing.get(str(run.meta.get("model")), 0))
        chosen = {"risk_vote": group[vote(_answers(group), risks)], "majority": group[vote(_answers(group))]}
        chosen["least_risk"] = group[vote([None] * len(group), risks)]
        if len(standing) > 1:
            chosen |= {"best_model": ranked[0], "majority_then_best_model": ranked[vote(_answers(ranked))]}
        for name, run in chosen.items():
            picks[name].append(run.outcome == "success")
        picks["best_proposal"].append(any(run.outcome == "success" for run in group))
        picks["unjudged"] += [risk is None for risk in risks]
    if all(unjudged := picks.pop("unjudged")):
        raise InputError("the auditor could judge no solution; check it with `forewarn audit`")
    if any(unjudged):
        notes.append(
            f"{sum(unjudged)} solutions are unjudged, and weigh as much as the others of their task."
        )
    return {
        "tasks": len(test),
        "best_model": max(standing, key=standing.__getitem__) if len(standing) > 1 else None,
        "arms": {
            name: {
                "success": percent(sum(hits), len(hits)),
                "success_interval": wilson_interval(sum(hits), len(hits)),
                "risk_vote_leads_by": paired_hits(picks["risk_vote"], hits),
                "collaboration": collaboration(hits, picks["best_proposal"]),
            }
            for name, hits in picks.items()
        },
        "notes": notes,
    }


def _answers(group: Sequence[Run]) -> list[str]:
    return [answer_key(final_answer(run)) for run in group]


def _standing(train: Sequence[Run]) -> dict[str, float]:
    """The share of its tasks that each model solved."""
    solved = defaultdict[str, list[bool]](list)
    for run in (run for run in train if run.meta.get("model")):
        solved[str(run.meta["model"])].append(run.outcome == "success")
    return {model: fmean(own) for model, own in solved.items()}


def _overlap(auditor: AnyAuditor | None, test: Sequence[Sequence[Run]]) -> list[str]:
    trained = set(auditor.settings.training_tasks) if isinstance(auditor, Auditor) else set()
    seen = sum(any(run.task_hash in trained for run in group) for group in test)
    return [f"The auditor trained on {seen} of these tasks, so its scores are too good."] * bool(seen)


def _learned(train: Sequence[Run]) -> Auditor:
    from forewarn.training.trees.examples import Examples
    from forewarn.training.trees.fitting import fit_learned

    if len({run.outcome for run in train}) < 2:
        raise InputError(
            "there are not both right and wrong solutions to learn from; add some, or give --model"
        )
    log.info(f"Learning from {len(train)} solutions of other tasks")
    return Auditor(fit_learned(Examples.of(train), range(len(train))).scorer)


def main(
    sources: Sources,
    model: Annotated[str | None, option("An auditor. Default: learn one from the other tasks.")] = None,
    timeout: Timeout = 120,
    seed: Seed = 0,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Compare a vote weighted by the auditor's risk with a plain one, on several solutions of each task."""
    runs = read_runs(*sources, file_format=file_format)
    print_result(
        vote_bench(runs, resolve_auditor(model, timeout) if model else None, seed), as_json, _print_votes
    )


def _print_votes(result: dict[str, Any]) -> None:
    rows = {
        name.replace("_", " "): [
            f"{arm['success']:.1f}",
            "" if name == "risk_vote" else told_change(arm["risk_vote_leads_by"]),
            f"{arm['collaboration']['lost']:.1f}",
        ]
        for name, arm in result["arms"].items()
    }
    print_table(["Success", "The risk vote's lead (95%)", "Lost a right answer"], rows)
    print(f"{result['tasks']} test tasks. The figures are percent.", *result["notes"], sep="\n")


if __name__ == "__main__":
    run_script(main)
