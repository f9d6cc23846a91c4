"""Scores of a set of predictions, with bootstrap intervals over tasks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forewarn.base.errors import InputError
from forewarn.evaluation.intervals import wilson
from forewarn.evaluation.predictions import Prediction
from forewarn.runs import SAFE

RESAMPLES = 1000
_PAPER_DOMAINS = {"math": "Math", "maths": "Math", "gsm8k": "Math", "coding": "Coding"}

Scores = dict[str, Any]

_RATIOS = {
    "exact_f1": ("hits", "failed"),
    "on_time_f1": ("on_time", "failed"),
    "far": ("false_alarms", "judged_safe"),
    "step_accuracy": ("hits", "failed"),
    "ass": ("distance", "caught"),
    "precision": ("hits", "alarms"),
    "agent_accuracy": ("agent_hits", "with_agent"),
    "delay": ("delay", "timed_hits"),
    "alarms_on_successes": ("alarmed_successes", "successes"),
    "alarms_on_failures": ("alarmed_failures", "failures"),
    "steps_saved": ("saved", "measured_failures"),
}
_IN_STEPS = ("ass", "delay")


class Draws(NamedTuple):
    values: np.ndarray
    """A metric, and then its value in each draw of tasks."""
    tasks: int
    """How many tasks it rests on."""


def _tally(prediction: Prediction) -> dict[str, float]:
    truth, named, raised = prediction.gt_step, prediction.pred_step, prediction.detection_step
    failed, alarm = truth not in (None, SAFE), prediction.alarm and truth is not None
    caught = failed and alarm
    hit, timed = caught and named == truth, raised is not None
    # Left in, a model that judged nothing would score a perfect false-alarm rate.
    is_judged = prediction.status != "unjudged"
    success = prediction.succeeded and is_judged
    failure = prediction.failed and prediction.origin != "injected"
    length = prediction.step_count if prediction.failed else None
    return {
        "successes": success,
        "failures": failure,
        "alarmed_successes": success and prediction.alarm,
        "alarmed_failures": failure and prediction.alarm,
        "measured_failures": bool(length),
        "saved": 1 - (raised + 1) / length if length and prediction.alarm and raised is not None else 0,
        "failed": failed,
        "alarms": alarm,
        "caught": caught,
        "hits": hit,
        "on_time": hit and raised == truth,
        "judged_safe": truth == SAFE and is_judged,
        "false_alarms": truth == SAFE and alarm,
        "distance": abs((named or 0) - (truth or 0)) if caught else 0,
        "timed_hits": hit and timed,
        "delay": (raised or 0) - (truth or 0) if hit and timed else 0,
        "with_agent": failed and prediction.gt_agent is not None,
        "agent_hits": caught
        and (prediction.pred_agent or "").casefold() == (prediction.gt_agent or "\0").casefold(),
    }


def _ratio(name: str, total: dict[str, np.ndarray]) -> np.ndarray:
    part, whole = (total[key] for key in _RATIOS[name])
    if name.endswith("f1"):
        whole = (whole > 0) * (whole + total["alarms"]) / 2
    return (1 if name in _IN_STEPS else 100) * part / np.where(whole > 0, whole, np.nan)


def metric_draws(predictions: Sequence[Prediction]) -> dict[str, Draws]:
    """The same tasks always get the same draws."""
    if not predictions:
        raise ValueError("there is no prediction to score")
    _, task_of = np.unique(
        [prediction.group or prediction.conv_id for prediction in predictions], return_inverse=True
    )
    names = list(_tally(predictions[0]))
    tasks = np.zeros((task_of.max() + 1, len(names)))
    tallies = (tuple(_tally(prediction).values()) for prediction in predictions)
    np.add.at(tasks, task_of, np.fromiter(tallies, np.dtype((float, len(names))), len(predictions)))
    draw = np.random.default_rng(0)
    resampled = (
        np.bincount(draw.integers(len(tasks), size=len(tasks)), minlength=len(tasks)) @ tasks
        for _ in range(RESAMPLES)
    )
    total = dict(zip(names, np.array([tasks.sum(0), *resampled]).T, strict=True))
    return {
        name: Draws(_ratio(name, total), int(np.count_nonzero(tasks[:, names.index(whole)])))
        for name, (_, whole) in _RATIOS.items()
    }


def with_intervals(metrics: dict[str, Draws], least: float = 0) -> Scores:
    """`least` is the lowest that a percentage can be."""
    scores: Scores = dict.fromkeys(metrics) | {"intervals": {}}
    for name, (values, tasks) in metrics.items():
        if np.isnan(value := values[0]):
            continue
        scores[name] = round(float(value), 2)
        low, high = np.nanpercentile(values[1:], [2.5, 97.5]) if tasks > 1 else (value, value)
        if name not in _IN_STEPS:
            # No draw holds what the sample lacks, so allow for as much as so few tasks could have missed.
            unseen = 100 * wilson(0, tasks)[1]
            low, high = max(least, min(low, value - unseen)), min(100, max(high, value + unseen))
        if low < high:
            scores["intervals"][name] = [round(float(low), 2), round(float(high), 2)]
    return scores


def paired_draws(predictions: Sequence[Prediction], others: Sequence[Prediction]) -> dict[str, Draws]:
    own_runs, other_runs = (
        {(row.conv_id, row.group, row.gt_step) for row in side} for side in (predictions, others)
    )
    if unshared := own_runs ^ other_runs:
        raise InputError(
            f"the two predictions differ in their runs or labels, as at {min(unshared, key=str)[0]!r}; "
            "audit the same file with both"
        )
    own, other = (metric_draws(side) for side in (predictions, others))
    return {name: own[name]._replace(values=own[name].values - other[name].values) for name in own}


def difference(predictions: Sequence[Prediction], others: Sequence[Prediction]) -> Scores:
    """Each metric less that of `others`, on the same runs. The intervals are paired."""
    return mean_difference([(predictions, others)])


def mean_difference(pairs: Sequence[tuple[Sequence[Prediction], Sequence[Prediction]]]) -> Scores:
    """The mean of `difference` over several data sets, of those that have the metric."""
    parts, means = [paired_draws(*pair) for pair in pairs], {}
    for name in _RATIOS:
        own = [part[name] for part in parts if not np.isnan(part[name].values[0])] or [parts[0][name]]
        means[name] = Draws(np.mean([values for values, _ in own], axis=0), sum(tasks for _, tasks in own))
    return with_intervals(means, least=-100)


def summarise(predictions: Sequence[Prediction]) -> Scores:
    """A metric is None where it is undefined, such as FAR with no safe run."""
    scores = with_intervals(metric_draws(predictions))
    scores["counts"] = {
        "runs": len(predictions),
        "tasks": len({row.group or row.conv_id for row in predictions}),
        "safe": sum(prediction.succeeded for prediction in predictions),
        "safe_tasks": len({row.group or row.conv_id for row in predictions if row.succeeded}),
        "failed": sum(prediction.failed for prediction in predictions),
        "failed_at_a_step": sum(prediction.gt_step not in (None, SAFE) for prediction in predictions),
        "unlabelled": sum(prediction.gt_step is None for prediction in predictions),
        "alarms": sum(prediction.alarm for prediction in predictions),
        "unjudged": sum(prediction.status == "unjudged" for prediction in predictions),
        "unjudged_steps": sum(prediction.risks.count(None) for prediction in predictions),
        "left_out": sum(prediction.left_out for prediction in predictions),
    }
    return scores


def paper_domain(prediction: Prediction) -> str:
    return _PAPER_DOMAINS.get(prediction.domain, "Agentic")


def _grouped(
    predictions: Sequence[Prediction], key: Callable[[Prediction], str]
) -> dict[str, list[Prediction]]:
    groups = defaultdict(list)
    for prediction in predictions:
        groups[key(prediction)].append(prediction)
    return dict(sorted(groups.items()))


def _with_safe_runs(failed: list[Prediction], safe: list[Prediction]) -> list[Prediction]:
    """A kind of failure is scored with its safe twins if each has one, and else with every safe run."""
    tasks = {prediction.group for prediction in failed}
    twins = [prediction for prediction in safe if prediction.group and prediction.group in tasks]
    return failed + (twins if {twin.group for twin in twins} == tasks else safe)


def score(predictions: Sequence[Prediction]) -> Scores:
    safe = [prediction for prediction in predictions if prediction.gt_step == SAFE]
    failed = [prediction for prediction in predictions if prediction.gt_step not in (None, SAFE)]

    def by_kind(key: Callable[[Prediction], str]) -> dict[str, list[Prediction]]:
        return {kind: _with_safe_runs(group, safe) for kind, group in _grouped(failed, key).items()}

    slices = {
        "by_domain": _grouped(predictions, lambda row: row.domain),
        "by_paper_domain": _grouped(predictions, paper_domain),
        "by_fault": by_kind(lambda row: row.fault or "unknown"),
        "by_origin": by_kind(lambda row: row.origin or "unknown"),
    }
    return summarise(predictions) | {
        title: {name: summarise(group) for name, group in groups.items()} for title, groups in slices.items()
    }
