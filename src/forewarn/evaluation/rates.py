"""What an auditor does to runs, in plain counts, at its own false-alarm rate and at others."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forewarn.auditor.calibration import Risks, calibrated, tasks_needed
from forewarn.auditor.folder import Settings
from forewarn.base.errors import InputError
from forewarn.evaluation.predictions import Prediction, first_crossing
from forewarn.runs import SAFE, Run
from forewarn.runs.briefing import Briefing

RATES = tuple(percent / 100 for percent in range(1, 11))
_BY_RATE: Any = {
    "threshold": True,
    "calibration": {"far", "tasks_above", "fallback_threshold", "domains", "step_budget"},
    "traffic": {"lowest_rate", "highest_rate"},
}


def calibrated_with_rates(
    settings: Settings, runs: Sequence[Run], risks: Risks, far: float, *more: Any
) -> Settings:
    """Like `calibrated`. It also keeps what each other rate would change, so that `at_rate` needs no runs."""
    found = {far: calibrated(settings, runs, risks, far, *more)}
    for rate in set(RATES) - {far}:
        with suppress(InputError):
            found[rate] = calibrated(settings, runs, risks, rate, *more)
    if held := found[far].calibration:
        held.rates = [found[rate].model_dump(include=_BY_RATE) for rate in sorted(found)]
    return found[far]


def at_rate(settings: Settings, far: float) -> Settings | None:
    """The settings that the same calibration gave for another rate, if it could keep that one."""
    for own in settings.calibration.rates if settings.calibration else ():
        if own["calibration"]["far"] == far:
            parts = {name: getattr(settings, name) for name in ("calibration", "traffic")}
            changed = {
                name: part.model_validate(part.model_dump() | own[name]) for name, part in parts.items()
            }
            return settings.model_copy(update=own | changed)
    return None


def decided(runs: Sequence[Run], risks: Risks, settings: Settings) -> list[Prediction]:
    return [
        first_crossing(run, own, settings.threshold_of(Briefing.of(run)), risks=own)
        for run, own in zip(runs, risks, strict=True)
    ]


def plain_counts(predictions: Sequence[Prediction]) -> dict[str, int]:
    failed, good = [row for row in predictions if row.failed], [row for row in predictions if row.succeeded]
    labelled = [row for row in failed if row.gt_step not in (None, SAFE)]
    return {
        "failed": len(failed),
        "caught": sum(row.alarm for row in failed),
        "labelled": len(labelled),
        "in_time": sum(row.alarm and row.detection_step == row.gt_step for row in labelled),
        "good": len(good),
        "stopped": sum(row.alarm for row in good),
        "unjudged": sum(not row.alarm and (None in row.risks or not row.risks) for row in predictions),
    }


def in_words(counts: dict[str, int], subject: str = "It") -> str:
    timely = ", {in_time:,} of them in time" if counts["labelled"] else ""
    if 0 < counts["labelled"] < counts["failed"]:
        timely = ", and is in time in {in_time:,} of the {labelled:,} whose wrong step is known"
    caught = f"{subject} raises an alarm in {{caught:,}} of {{failed:,}} failed runs{timely}. It"
    return (
        (caught if counts["failed"] else subject)
        + " would stop {stopped:,} of {good:,} good runs."
        + " It could not judge {unjudged:,} runs, which count as having no alarm." * bool(counts["unjudged"])
    ).format(**counts)


def by_rate(
    settings: Settings, runs: Sequence[Run], predictions: Sequence[Prediction], command: str
) -> list[dict[str, Any]]:
    """A row for each rate, with its counts and its command, or else with why it cannot be set."""
    if not ((held := settings.calibration) and held.rates):
        return []
    rows, risks = list[dict[str, Any]](), [row.risks for row in predictions]
    for rate in sorted({held.far, *RATES}):
        rows.append({"far": rate, "is_set": rate == held.far})
        if own := at_rate(settings, rate):
            rows[-1] |= plain_counts(decided(runs, risks, own))
            rows[-1]["command"] = f"{command} --far {100 * rate:g}%"
        elif (needed := tasks_needed(rate, held.promise)) > held.tasks:
            rows[-1]["lacks"] = f"It needs good runs of {needed} tasks to calibrate on, and has {held.tasks}."
        else:
            rows[-1]["lacks"] = "No threshold below 1 keeps this rate."
    return rows
