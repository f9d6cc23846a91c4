"""What an auditor does to runs, in plain counts, at its own false-alarm rate and at others."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forewarn.auditor.calibration import Risks, calibrated, tasks_needed
from forewarn.auditor.folder import Calibration, Promise, Settings
from forewarn.base.errors import InputError
from forewarn.evaluation.predictions import Prediction, first_crossing
from forewarn.runs import SAFE, Run
from forewarn.runs.briefing import Briefing

RATES = tuple(percent / 100 for percent in range(1, 11))


def calibrated_with_rates(
    settings: Settings,
    runs: Sequence[Run],
    risks: Risks,
    far: float,
    promise: Promise,
    fallback_risks: Risks | None = None,
) -> Settings:
    """Like `calibrated`. It also keeps what each other rate would change, so that `at_rate` needs no runs."""
    asked, found = calibrated(settings, runs, risks, far, promise, fallback_risks), []
    for rate in sorted({far, *RATES}):
        with suppress(InputError):
            own = calibrated(settings, runs, risks, rate, promise, fallback_risks)
            found.append(own.model_dump()["calibration"] | {"threshold": own.threshold})
    varied = {name for own in found for name in own if own[name] != found[0][name]} | {"far", "threshold"}
    assert asked.calibration
    asked.calibration.rates = [{name: own[name] for name in own if name in varied} for own in found]
    return asked


def at_rate(settings: Settings, far: float) -> Settings | None:
    """The settings that the same calibration gave for another rate, if it could keep that one."""
    held = settings.calibration
    if not (held and (own := next((dict(own) for own in held.rates if own["far"] == far), None))):
        return None
    threshold = own.pop("threshold")
    changed = Calibration.model_validate(held.model_dump() | own)
    return settings.model_copy(update={"threshold": threshold, "calibration": changed})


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
    return (
        f"{subject} raises an alarm in {{caught:,}} of {{failed:,}} failed runs{timely}. "
        "It would stop {stopped:,} of {good:,} good runs."
        + " It could not judge {unjudged:,} runs, which count as having no alarm."
        * bool(counts["unjudged"])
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
