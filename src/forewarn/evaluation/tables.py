"""Scores as rows of text, for the terminal and the report alike."""

from collections.abc import Mapping

from forewarn.auditor.calibration import is_far_above
from forewarn.auditor.folder import Calibration
from forewarn.evaluation.metrics import Scores
from forewarn.evaluation.rates import in_words

COLUMNS = {
    "exact_f1": "Exact-F1",
    "on_time_f1": "On-time F1",
    "far": "FAR",
    "step_accuracy": "Step accuracy",
    "ass": "ASS",
    "agent_accuracy": "Agent accuracy",
    "delay": "Delay",
    "alarms_on_failures": "Failures caught",
    "alarms_on_successes": "FAR by outcome",
    "steps_saved": "Steps saved",
}
MEANINGS = {
    "exact_f1": "How well alarms name the wrong step, from 0 to 100. A miss or any other alarm lowers it.",
    "on_time_f1": "The same, if the alarm must also come at that step. It is not the share of runs caught.",
    "far": "The false-alarm rate: the percentage of good runs that get an alarm.",
    "step_accuracy": "Of the failed runs whose wrong step is known, the percentage where the alarm names it.",
    "ass": "The average step shift: how many steps lie between the one that is named and the wrong one.",
    "agent_accuracy": "Like step accuracy, for naming the agent that erred.",
    "delay": "How many steps late an alarm comes, on average, when it names the right step.",
    "alarms_on_failures": "The percentage of failed runs with an alarm at any step, without injected faults.",
    "alarms_on_successes": "The percentage of successful runs that get an alarm, with or without a label.",
    "steps_saved": "The percentage of a failed run's steps that come after the alarm, on average.",
    "budget": "Alarms once a run has more steps than a limit, which is set for the same rate.",
    "constant": "Alarms at the step that most often went wrong in training.",
    "tfidf": "Learns which words of a step go with errors, and is set for the same rate.",
    "new_value": "Alarms when an agent states a number or a name that is new to the run.",
    "any_write": "Alarms at the first call of a tool that changes something.",
}
ABOUT_RATES = (
    "The rate is the share of good runs that you let it stop. Each threshold was set without the test runs, "
    "so the share stopped here can be higher or lower."
)
ABOUT_METRICS = "The research metrics, for the auditor and for cheap rules that it should beat."
_SHOWN_RATES = (0.01, 0.02, 0.05, 0.1)
_BY_OUTCOME = ("alarms_on_failures", "alarms_on_successes", "steps_saved")
RIVAL_TITLES = {
    "budget": "Budget of steps",
    "constant": "Constant step",
    "tfidf": "TF-IDF",
    "new_value": "New-value rule",
    "any_write": "Any write",
}
SLICE_TITLES = {"by_domain": "Domain", "by_fault": "Fault kind", "by_origin": "Origin"}


def columns(scores: Scores) -> dict[str, str]:
    """Those that these runs can fill. Without a failure's step, only outcomes can judge the alarms."""
    counts, unused = scores["counts"], set[str]()
    if not counts["failed_at_a_step"] and (counts["failed"] or counts["unlabelled"]):
        unused = set(COLUMNS) - set(_BY_OUTCOME)
    elif scores["alarms_on_successes"] == scores["far"]:
        unused = {"alarms_on_successes"}
    return {metric: title for metric, title in COLUMNS.items() if metric not in unused}


def figure(scores: Scores, metric: str) -> str:
    return "n/a" if scores[metric] is None else f"{scores[metric]:.2f}"


def interval(scores: Scores, metric: str) -> str:
    bounds = scores["intervals"].get(metric)
    return f"{bounds[0]:.1f} to {bounds[1]:.1f}" if bounds else ""


def contenders(scores: Scores) -> dict[str, Scores]:
    return {"Auditor": scores} | {
        RIVAL_TITLES[name]: rival for name, rival in scores.get("rivals", {}).items()
    }


def headline(scores: Scores) -> list[str]:
    terms = "The test has {runs:,} runs of {tasks:,} tasks.".format(**scores["counts"])
    if scores["plain"]["labelled"]:
        terms += " In time means at the very step that went wrong, when blocking can still prevent it."
    return [in_words(scores["plain"]), terms]


def rate_table(scores: Scores) -> tuple[list[str], dict[str, list[str]]]:
    """The titles, and each rate's cells."""
    counts = {"Failed runs with an alarm": "{caught:,} of {failed:,}"}
    counts |= {"In time": "{in_time:,}"} if scores["plain"]["labelled"] else {}
    counts |= {"Good runs stopped": "{stopped:,} of {good:,}"}
    return [*counts, "To set it"], {
        f"{100 * row['far']:g}%{' (set)' * row['is_set']}": [
            *(cell.format(**row) if "command" in row else "" for cell in counts.values()),
            row.get("command") or row["lacks"],
        ]
        for row in scores["by_rate"]
        if row["is_set"] or row["far"] in _SHOWN_RATES
    }


def promise_lines(scores: Scores) -> list[str]:
    """What the auditor's threshold promises, if it is calibrated."""
    if not (stored := scores.get("calibration")):
        return []
    held = Calibration.model_validate(stored)
    return [f"Calibrated on {held.tasks} tasks. {held.statement}"]


def domain_warnings(scores: Scores, far: float) -> list[str]:
    return [
        f"In the domain {name!r}, {rate:.0f}% of the successful runs of {tasks} tasks get an alarm, "
        f"where {100 * far:g}% was asked. Calibrate on more runs of it, with their tools "
        "and system prompt, or give it an auditor of its own."
        for name, own in scores["by_domain"].items()
        if (rate := own["alarms_on_successes"])
        and is_far_above(rate / 100, tasks := own["counts"]["safe_tasks"], far)
    ]


def rival_warnings(scores: Scores, leads: Mapping[str, Scores], far: float) -> list[str]:
    """`leads` are the auditor's differences from each rival. One with many more false alarms is no match."""
    counts, rivals = scores["counts"], scores["rivals"]
    most = max(200 * far, scores["alarms_on_successes"] or 0)
    has_labels = 2 * counts["failed_at_a_step"] >= counts["failed"]
    fair = [name for name in leads if counts["safe"] and (rivals[name]["alarms_on_successes"] or 0) <= most]
    matches = [
        (lead[metric], metric, name)
        for name in fair
        for metric in ("alarms_on_failures", "on_time_f1")[: 1 + has_labels]
        if (lead := leads[name])[metric] is not None and lead["intervals"][metric][0] <= 0
    ]
    if not matches:
        return []
    gain, metric, name = min(matches)
    verdict = "does as well as this auditor" if gain <= 0 else "may do as well, for all that this test shows"
    remedies = [
        "runs of more tasks",
        *["labels of the step that went wrong"] * (not has_labels),
        "checks for the mistakes that you know of (`forewarn learn --rules`)",
        "or a language model (`forewarn learn --model`)",
    ]
    return [
        f"A cheap rival {verdict}. {COLUMNS[metric]}: {RIVAL_TITLES[name]} {rivals[name][metric]:.1f}, the "
        f"auditor {scores[metric]:.1f} (a lead of {interval(leads[name], metric)}). "
        f"What would help: {', '.join(remedies)}."
    ]


def difference_line(gains: Scores) -> str:
    return "; ".join(
        f"{COLUMNS[metric]} {gains[metric]:+.2f} ({interval(gains, metric)})"
        for metric in ("exact_f1", "on_time_f1", "far", *_BY_OUTCOME)
        if gains[metric] is not None and (metric != "alarms_on_successes" or gains[metric] != gains["far"])
    )


def counts_line(scores: Scores) -> str:
    counts = scores["counts"]
    line = (
        "{runs} runs of {tasks} tasks: {safe} succeeded, {failed} failed ({failed_at_a_step} with a step "
        "label), {unknown} with no outcome. {alarms} with an alarm, {unjudged} unjudged "
        "({unjudged_steps} unjudged steps), {left_out} with text left out."
    ).format(**counts, unknown=counts["runs"] - counts["safe"] - counts["failed"])
    rates = [
        f"{scores[key]:.1f}% of real {outcomes} ({interval(scores, key)})"
        for outcomes, key in (("failures", "alarms_on_failures"), ("successes", "alarms_on_successes"))
        if counts["unlabelled"] and scores.get(key) is not None
    ]
    return line + (f" By outcome, {' and '.join(rates)} raise an alarm." if rates else "")
