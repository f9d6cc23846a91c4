"""Scores of a set of predictions, with bootstrap intervals over tasks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forewarn.base.errors import InputError
from forewarn.evaluation.predictions import Prediction
from forewarn.runs import SAFE

RESAMPLES = 1000
PAPER_DOMAINS = {"math": "Math", "maths": "Math", "gsm8k": "Math", "coding": "Coding"}

Scores = dict[str, Any]


def _tally(prediction: Prediction) -> dict[str, float]:
    truth, named, raised = prediction.gt_step, prediction.pred_step, prediction.detection_step
    failed, alarm = truth not in (None, SAFE), prediction.alarm and truth is not None
    caught = failed and alarm
    hit, timed = caught and named == truth, raised is not None
    real = prediction.outcome if prediction.origin != "injected" and prediction.status != "unjudged" else None
    return {
        "successes": real == "success",
        "failures": real == "failure",
        "alarmed_successes": real == "success" and prediction.alarm,
        "alarmed_failures": real == "failure" and prediction.alarm,
        "failed": failed,
        "alarms": alarm,
        "caught": caught,
        "hits": hit,
        "on_time": hit and raised == truth,
        # Left in, a model that judged nothing would score a perfect false-alarm rate.
        "judged_safe": truth == SAFE and prediction.status != "unjudged",
        "false_alarms": truth == SAFE and alarm,
        "distance": abs((named or 0) - (truth or 0)) if caught else 0,
        "timed_hits": hit and timed,
        "delay": (raised or 0) - (truth or 0) if hit and timed else 0,
        "with_agent": failed and prediction.gt_agent is not None,
        "agent_hits": caught
        and (prediction.pred_agent or "").casefold() == (prediction.gt_agent or "\0").casefold(),
    }


def _ratios(total: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with np.errstate(divide="ignore", invalid="ignore"):
        f1_scale = np.where(total["failed"] > 0, 200 / (total["alarms"] + total["failed"]), np.nan)
        return {
            "exact_f1": f1_scale * total["hits"],
            "on_time_f1": f1_scale * total["on_time"],
            "far": 100 * total["false_alarms"] / total["judged_safe"],
            "step_accuracy": 100 * total["hits"] / total["failed"],
            "ass": total["distance"] / total["caught"],
            "precision": 100 * total["hits"] / total["alarms"],
            "agent_accuracy": 100 * total["agent_hits"] / total["with_agent"],
            "delay": total["delay"] / total["timed_hits"],
            "alarms_on_successes": 100 * total["alarmed_successes"] / total["successes"],
            "alarms_on_failures": 100 * total["alarmed_failures"] / total["failures"],
        }


def _resampled(predictions: Sequence[Prediction], resamples: int) -> dict[str, np.ndarray]:
    """Each metric, and then its value in each draw of tasks. The same tasks always get the same draws."""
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
        for _ in range(resamples)
    )
    return _ratios(dict(zip(names, np.array([tasks.sum(0), *resampled]).T, strict=True)))


def _with_intervals(ratios: dict[str, np.ndarray]) -> Scores:
    scores: Scores = {
        name: None if np.isnan(values[0]) else round(float(values[0]), 2) for name, values in ratios.items()
    }
    scores["intervals"] = {
        name: np.nanpercentile(values[1:], [2.5, 97.5]).round(2).tolist()
        for name, values in ratios.items()
        if not np.isnan(values[1:]).all()
    }
    return scores


def difference(predictions: Sequence[Prediction], others: Sequence[Prediction]) -> Scores:
    """Each metric less that of `others`, on the same runs. The intervals are paired."""
    own_runs, other_runs = (
        {(row.conv_id, row.group, row.gt_step) for row in side} for side in (predictions, others)
    )
    if unshared := own_runs ^ other_runs:
        raise InputError(
            f"the two predictions differ in their runs or labels, as at {min(unshared, key=str)[0]!r}; "
            "audit the same file with both"
        )
    own, other = (_resampled(side, RESAMPLES) for side in (predictions, others))
    return _with_intervals({name: own[name] - other[name] for name in own})


def summarise(predictions: Sequence[Prediction], resamples: int = RESAMPLES) -> Scores:
    """A metric is None where it is undefined, such as FAR with no safe run."""
    scores = _with_intervals(_resampled(predictions, resamples))
    scores["counts"] = {
        "runs": len(predictions),
        "safe": sum(prediction.gt_step == SAFE for prediction in predictions),
        "failed": sum(prediction.gt_step not in (None, SAFE) for prediction in predictions),
        "unlabelled": sum(prediction.gt_step is None for prediction in predictions),
        "alarms": sum(prediction.alarm for prediction in predictions),
        "unjudged": sum(prediction.status == "unjudged" for prediction in predictions),
        "unjudged_steps": sum(prediction.risks.count(None) for prediction in predictions),
        "left_out": sum(prediction.left_out for prediction in predictions),
    }
    return scores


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


def by_fault(predictions: Sequence[Prediction]) -> dict[str, list[Prediction]]:
    """Each kind of failure, with every safe run."""
    safe = [prediction for prediction in predictions if prediction.gt_step == SAFE]
    failed = [prediction for prediction in predictions if prediction.fault]
    return {kind: group + safe for kind, group in _grouped(failed, lambda row: row.fault or "").items()}


def score(predictions: Sequence[Prediction]) -> Scores:
    safe = [prediction for prediction in predictions if prediction.gt_step == SAFE]
    failed = [prediction for prediction in predictions if prediction.gt_step not in (None, SAFE)]

    def by_kind(key: Callable[[Prediction], str]) -> dict[str, list[Prediction]]:
        return {kind: _with_safe_runs(group, safe) for kind, group in _grouped(failed, key).items()}

    slices = {
        "by_domain": _grouped(predictions, lambda row: row.domain),
        "by_paper_domain": _grouped(predictions, lambda row: PAPER_DOMAINS.get(row.domain, "Agentic")),
        "by_fault": by_kind(lambda row: row.fault or "unknown"),
        "by_origin": by_kind(lambda row: row.origin or "unknown"),
    }
    return summarise(predictions) | {
        title: {name: summarise(group) for name, group in groups.items()} for title, groups in slices.items()
    }
