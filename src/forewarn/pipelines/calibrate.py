"""Set an auditor's threshold from held-out successful runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forewarn.auditor import Auditor
from forewarn.auditor.auditor import Auditable, as_auditor
from forewarn.auditor.calibration import calibration_runs
from forewarn.auditor.folder import Promise, Settings, read_settings, update_settings
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.base.user_code import is_reference
from forewarn.evaluation.predictions import audit_runs, read_predictions
from forewarn.evaluation.rates import at_rate, calibrated_with_rates
from forewarn.labelling.grouping import grouped
from forewarn.runs import Run
from forewarn.scorers.language.hosted import HOSTED, HostedScorer

RISKS_FILE = "calibration-risks.jsonl"
_YES_OR_NO = "answers yes or no, with no risk to calibrate; use a scorer with a graded risk, such as `stream`"


def calibrated_settings(
    auditor: Auditable, runs: Sequence[Run], far: float, folder: Path, promise: Promise | None = None
) -> Settings:
    """The risks are kept in `folder`, so that another rate or a resumed job need not score them again.

    `promise` is by default of the kind that the auditor has.
    """
    auditor = as_auditor(auditor)
    if not auditor.scorer.graded:
        raise InputError(f"this auditor {_YES_OR_NO}")
    promise = promise or auditor.settings.promise
    successful = _usable(auditor.settings, runs, far, promise)
    silent = auditor.settings.model_copy(update={"threshold": 1.0, "calibration": None})
    if auditor.scorer.server and (folder / RISKS_FILE).is_file():
        # A host can change its model under the same name, and a promise must not rest on the old one.
        read_predictions(folder / RISKS_FILE)
        (folder / RISKS_FILE).unlink()
    scored = audit_runs(auditor.with_settings(silent), successful, folder / RISKS_FILE)
    log.info(
        f"calibration: {len(successful)} successful runs used, {len(runs) - len(successful)} others ignored"
    )
    cheap = auditor.scorer.fallback and Auditor(auditor.scorer.fallback)
    fallback_risks = [cheap.audit(run).risks for run in successful] if cheap else None
    risks = [prediction.risks for prediction in scored]
    quick = auditor.scorer.is_quick and auditor.with_settings(silent)
    failed = [(run, quick.audit(run).risks) for run in runs if run.failed] if quick else []
    return calibrated_with_rates(auditor.settings, successful, risks, far, promise, fallback_risks, failed)


def calibrate(
    folder: Path | str,
    runs: Sequence[Run],
    far: float,
    *,
    promise: Promise | None = None,
    out: Path | None = None,
    **loading: Any,
) -> Settings:
    """Updates `folder`. For `file.py:Name` or a hosted model, `out` becomes a folder that refers to it.

    `loading` goes to `Auditor.load`, to score on the server that will audit.
    """
    runs = grouped(runs)
    is_named = not Path(folder).is_dir()
    is_hosted = is_named and loading.get("base_url") and ".py:" not in str(folder)
    is_elsewhere = is_hosted or (is_named and is_reference(str(folder)))
    target, settings = _folder_for(str(folder), out) if is_elsewhere else _own_folder(Path(folder), out)
    earlier, promise = settings, promise or settings.promise
    # Before loading, which may be slow.
    _usable(settings, runs, far, promise)
    loading |= {"prompt_format": "think"} if is_hosted else {}
    auditor = Auditor.load(folder, **loading)
    if is_hosted and not isinstance(auditor.scorer, HostedScorer):
        raise InputError(f"{folder} is a trained auditor; give its folder as --model")
    if isinstance(auditor.scorer, HostedScorer):
        auditor.scorer.risk_from = None
    settings = calibrated_settings(auditor, runs, far, target, promise)
    if isinstance(auditor.scorer, HostedScorer):
        auditor.scorer.save(target)
        # The limits are now part of the scorer, and cannot be changed on loading.
        held = settings.calibration and settings.calibration.model_copy(update={"limits": None})
        settings = Settings(scorer=HOSTED, threshold=settings.threshold, calibration=held)
    update_settings(target, earlier, settings)
    return settings


def set_rate(folder: Path, far: float) -> Settings:
    """Moves the threshold to one that the folder's last calibration found, with no runs."""
    _, settings = _own_folder(folder, None)
    if not (changed := at_rate(settings, far)):
        stored = settings.calibration.rates if settings.calibration else []
        rates = ", ".join(f"{100 * own['calibration']['far']:g}%" for own in stored)
        raise InputError(
            f"{folder} has no threshold for {100 * far:g}%; give a file of held-out successful runs"
            + (rates and f", or choose from {rates}")
        )
    update_settings(folder, settings, changed)
    return changed


def _own_folder(folder: Path, out: Path | None) -> tuple[Path, Settings]:
    settings = read_settings(str(folder)) if folder.is_dir() else None
    if settings is None:
        raise InputError(
            f"{folder} is not an auditor's folder; give one that `forewarn train` made, or file.py:Name"
        )
    if out is not None:
        raise InputError("--out is for file.py:Name or a hosted model; a folder is updated in place")
    if settings.answers_yes_or_no:
        raise InputError(f"the `{settings.prompt_format}` format {_YES_OR_NO}")
    return folder, settings


def _folder_for(reference: str, out: Path | None) -> tuple[Path, Settings]:
    if out is None:
        raise InputError(f"{reference} has no folder to keep its threshold in; add --out DIR")
    earlier = read_settings(str(out)) if out.is_dir() else None
    if earlier and (earlier.code or earlier.scorer == HOSTED):
        return out, earlier
    if earlier or out.is_file() or (out / "README.md").exists():
        raise InputError(f"{out} is already in use; choose a new folder")
    return out, Settings()


def _usable(settings: Settings, runs: Sequence[Run], far: float, promise: Promise) -> list[Run]:
    if trained := len(runs) - len(settings.held_out(runs)):
        raise InputError(
            f"the auditor was trained on the tasks of {trained} of these runs; give held-out ones"
        )
    return calibration_runs(runs, far, promise=promise)
