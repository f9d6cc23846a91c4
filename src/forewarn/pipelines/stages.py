"""Which stage of training is the better on the validation tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import peak
from forewarn.base.files.storage import write_json
from forewarn.evaluation.metrics import difference, summarise
from forewarn.evaluation.predictions import Prediction, audit_runs, first_crossing
from forewarn.evaluation.tables import difference_line
from forewarn.runs import Run
from forewarn.runs.schema import labelled_by_outcome

STAGES_FILE = "stages.json"


def compare_stages(
    first: Path, second: Path, validation: Sequence[Run], far: float, out: Path
) -> dict[str, Any]:
    """`kept` is the folder with the higher on-time F1. A tie, or nothing to go by, keeps the second."""
    runs = [labelled_by_outcome(run) for run in validation if run.steps]
    result: dict[str, Any] = {"kept": second.name}
    if not (any(run.succeeded for run in runs) and any(run.fault_step is not None for run in runs)):
        result["note"] = (
            "The stages are not compared: the validation split needs successes and labelled failures."
        )
    else:
        one, two = (
            _predictions(folder, runs, far, out / f"validation-stage-{number}.jsonl")
            for number, folder in enumerate((first, second), 1)
        )
        gains = difference(two, one)
        better = 1 if gains["on_time_f1"] < 0 else 2
        result = {
            "kept": (first, second)[better - 1].name,
            "note": f"Stage {better} is the one to keep. On {len(runs)} validation runs, "
            f"stage 2 less stage 1 is: {difference_line(gains)}.",
            "stage 1": summarise(one),
            "stage 2": summarise(two),
            "difference": gains,
        }
    write_json(out / STAGES_FILE, result)
    return result


def _predictions(folder: Path, runs: Sequence[Run], far: float, output: Path) -> list[Prediction]:
    """At the threshold where `far` of these successes alarm, so that no stage wins by boldness."""
    auditor = Auditor.load(folder)
    if not auditor.scorer.graded:
        return audit_runs(auditor, runs, output)
    silent = auditor.with_settings(
        auditor.settings.model_copy(update={"threshold": 1.0, "calibration": None})
    )
    risks = [prediction.risks for prediction in audit_runs(silent, runs, output)]
    peaks = sorted(peak(by_step) for run, by_step in zip(runs, risks, strict=True) if run.succeeded)
    threshold = peaks[-1 - int(far * len(peaks))]
    return [first_crossing(run, by_step, threshold) for run, by_step in zip(runs, risks, strict=True)]
