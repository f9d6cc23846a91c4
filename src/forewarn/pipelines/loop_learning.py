"""One round of the loop with the learned scorer."""

from collections.abc import Sequence
from pathlib import Path

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import tasks_needed
from forewarn.auditor.folder import SETTINGS_FILE
from forewarn.base.errors import InputError
from forewarn.evaluation.rates import decided
from forewarn.pipelines.learn import FAILED_TASKS_NEEDED, calibrated_auditor, save_auditor
from forewarn.runs import Run
from forewarn.runs.schema import labelled_by_outcome
from forewarn.scorers.learned.scorer import LearnedScorer
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import Fitted, fit_learned

_SHARES_OF_THE_RATE = (1, 0.5, 0.2, 0.1, 0.05)


def usable_runs(runs: Sequence[Run]) -> list[Run]:
    """Once replay has labelled enough failures, the guessed steps of the others would only mislead."""
    has_labels = sum(run.fault_step is not None for run in runs) >= FAILED_TASKS_NEEDED
    return [
        labelled_by_outcome(run)
        for run in runs
        if run.steps and (run.succeeded or run.fault_step is not None or (run.failed and not has_labels))
    ]


def learned_auditor(runs: Sequence[Run], far: float, folder: Path, earlier: Auditor | None) -> Auditor:
    """Fits an auditor with the `earlier` one's rules and list of writes, unless `folder` holds one."""
    if not (folder / SETTINGS_FILE).is_file():
        if (failed := len({run.task_key for run in runs if not run.succeeded})) < FAILED_TASKS_NEEDED:
            raise InputError(
                f"the team has failed at {failed} tasks so far, and learning needs {FAILED_TASKS_NEEDED}; "
                "give more or harder tasks, and another --out"
            )
        before = earlier.scorer if earlier and isinstance(earlier.scorer, LearnedScorer) else None
        examples = Examples.of(runs, before.rules, before.weights.writes) if before else Examples.of(runs)
        save_auditor(_best_calibrated(fit_learned(examples, range(len(runs)), far=far), runs, far), folder)
    return Auditor.load(folder.resolve())


def _best_calibrated(fitted: Fitted, runs: Sequence[Run], far: float) -> Auditor:
    """At `far` or a lower rate. Where errors stand out, more false alarms would catch nothing more."""
    tasks = len({run.task_key for run in runs if run.succeeded})
    rates = [
        far * share
        for share in _SHARES_OF_THE_RATE
        if share == 1 or tasks >= tasks_needed(far * share, "expected")
    ]

    def held_out_f1(auditor: Auditor) -> float:
        firsts = [row.detection_step for row in decided(runs, fitted.held_out_risks, auditor.settings)]
        hits = sum(first == fitted.faults.get(run.id, -1) for run, first in zip(runs, firsts, strict=True))
        return 2 * hits / (len(fitted.faults) + sum(first is not None for first in firsts))

    return max((calibrated_auditor(fitted, runs, rate) for rate in rates), key=held_out_f1)
