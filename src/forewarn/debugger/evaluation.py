"""`forewarn eval debugger`: the debugger on failed practice runs whose labels it is not shown."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, get_args

from forewarn.base.progress import tracked
from forewarn.debugger import Debugger, Edit
from forewarn.debugger.practice import PracticeReplay
from forewarn.debugger.results import Branch, Hypothesis, Investigation, Verdict
from forewarn.debugger.verdicts import REPLAYS, verdict_of
from forewarn.evaluation.intervals import percent, wilson_interval
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.runs.summary import agents_steps

SIMULATED = (
    "These runs are simulated: scripted teams with one injected fault each. A step that is done again "
    "repeats its fault with probability 0.3."
)


def _won(branches: Sequence[Branch]) -> list[bool]:
    """Only the first three, because more are played just where those went well."""
    return [branch.outcome == "success" for branch in branches[:REPLAYS]]


def _mean(values: Sequence[float]) -> float | None:
    return round(100 * fmean(values), 2) if values else None


def recovery(hypotheses: Sequence[Hypothesis]) -> dict[str, float | None]:
    """A checkpoint's options are its first edit and the control. A second edit was chosen by its outcome."""
    checkpoints = [
        [_won(item.experiments[0].controls), _won(item.experiments[0].branches)] for item in hypotheses
    ]
    options = [option for checkpoint in checkpoints for option in checkpoint]
    held_out = []
    for checkpoint in checkpoints:
        for repeat in range(REPLAYS):
            scores = [sum(option) - option[repeat] for option in checkpoint]
            ranked = zip(checkpoint, scores, strict=True)
            held_out.append(fmean(option[repeat] for option, score in ranked if score == max(scores)))
    return {
        "agreement_between_repeats": _mean(
            [one == other for option in options for one, other in combinations(option, 2)]
        ),
        "all_fail_checkpoints": _mean([not any(map(any, checkpoint)) for checkpoint in checkpoints]),
        "held_out_success": _mean(held_out),
        "pooled_success": _mean([won for option in options for won in option]),
    }


def debugger_scores(
    found: Sequence[Investigation], true_steps: Sequence[int], final_only: Sequence[Sequence[Branch]]
) -> dict[str, Any]:
    pairs = list(zip(found, true_steps, strict=True))
    labels = [(item.label.step, step) for item, step in pairs if item.label]
    right = sum(labelled == step for labelled, step in labels)
    counts = {"true_step_validated": right, "wrong_step_validated": len(labels) - right}
    hypotheses = [hypothesis for item in found for hypothesis in item.hypotheses]
    firsts = [hypothesis.experiments[0] for hypothesis in hypotheses]
    verdicts = Counter(
        (hypothesis.step == step, verdict_of(hypothesis.experiments[0].branches))
        for item, step in pairs
        for hypothesis in item.hypotheses
    )
    gains = [branch.progress for experiment in firsts for branch in experiment.branches[:REPLAYS]]
    repaired = [
        any(any(_won(hypothesis.experiments[0].branches)) for hypothesis in item.hypotheses) for item in found
    ]
    return {
        **{name: percent(count, len(found)) for name, count in counts.items()},
        "intervals": {name: wilson_interval(count, len(found)) for name, count in counts.items()},
        "runs": len(found),
        "true_step_suspected": _mean(
            [any(hypothesis.step == step for hypothesis in item.hypotheses) for item, step in pairs]
        ),
        "trial_success": _mean([won for experiment in firsts for won in _won(experiment.branches)]),
        "progress": _mean([gain for gain in gains if gain is not None]),
        "verdicts": {
            name: {verdict: verdicts[is_true, verdict] for verdict in get_args(Verdict)}
            for name, is_true in (("true_step", True), ("other_steps", False))
        },
        "recovery": recovery(hypotheses),
        "runs_repaired": _mean(repaired),
        "final_answer_only": {
            "trial_success": _mean([won for branches in final_only for won in _won(branches)]),
            "runs_repaired": _mean([any(_won(branches)) for branches in final_only]),
        },
        "calls_per_run": round(fmean(item.calls for item in found), 1),
    }


def debugger_bench(debugger: Debugger, count: int) -> dict[str, Any]:
    # The recipes draw their tasks from seeds of 0 and above.
    failed = [
        run for run in simulate(practice_tasks(-1 - debugger.seed), count) if run.fault_step is not None
    ]
    team, found, final_only = PracticeReplay(), [], []
    for run in tracked(failed, "debug"):
        checkpoints = team.checkpoints(run.model_copy(update={"label": None, "meta": {}}))
        assert checkpoints, "a practice run can always be played again"
        found.append(debugger.debug(team, checkpoints))
        last = Edit(step=agents_steps(run)[-1], kind="redo")
        seeds = (f"{debugger.seed}/{run.id}/final/{repeat}" for repeat in range(REPLAYS))
        final_only.append([team.replay(checkpoints, last, seed) for seed in seeds])
    notes = sorted({note for item in found for note in item.notes})
    scores = debugger_scores(found, [run.fault_step or 0 for run in failed], final_only)
    return scores | {"simulated": True, "notes": [SIMULATED, *notes]}
