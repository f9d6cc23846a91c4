"""Set an auditor's threshold from held-out successful runs, or a judge's from held-out debates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibrated, calibration_runs
from forewarn.auditor.folder import SETTINGS_FILE, Settings, read_settings, write_settings
from forewarn.errors import InputError
from forewarn.evaluation.predictions import audit_runs
from forewarn.progress import log
from forewarn.router import calibration as judge_calibration
from forewarn.router.config import JudgeConfig
from forewarn.router.judge_folder import JudgeSettings
from forewarn.router.judges import TrainedJudge, load_judge
from forewarn.router.labels import read_debates
from forewarn.runs import Run

RISKS_FILE = "calibration-risks.jsonl"


def calibrated_settings(auditor: Auditor, runs: Sequence[Run], far: float, folder: Path) -> Settings:
    """The risks are kept in `folder`, so that another rate or a resumed job need not score them again."""
    successful = _usable(auditor.settings, runs, far)
    silent = auditor.settings.model_copy(update={"threshold": 1.0, "calibration": None})
    scored = audit_runs(Auditor(auditor.model, silent, auditor.name), successful, folder / RISKS_FILE)
    log.info(
        f"calibration: {len(successful)} successful runs used, {len(runs) - len(successful)} others ignored"
    )
    return calibrated(auditor.settings, successful, [prediction.risks for prediction in scored], far)


def calibrate(
    folder: Path, runs: Sequence[Run], far: float, max_step_tokens: int | None = None, **loading: Any
) -> Settings:
    """`loading` goes to `Auditor.load`, to score on the server that will audit."""
    settings = read_settings(str(folder)) if folder.is_dir() else None
    if settings is None:
        raise InputError(f"{folder} is not an auditor's folder; give one that `forewarn train` made")
    _usable(settings, runs, far)
    settings = calibrated_settings(
        Auditor.load(folder, max_step_tokens=max_step_tokens, **loading), runs, far, folder
    )
    write_settings(folder, settings)
    return settings


def _usable(settings: Settings, runs: Sequence[Run], far: float) -> list[Run]:
    if settings.prompt_format != "stream":
        raise InputError("the `think` format answers yes or no, with no risk to calibrate; use `stream`")
    if trained := len(runs) - len(settings.held_out(runs)):
        raise InputError(
            f"the auditor was trained on the tasks of {trained} of these runs; give held-out ones"
        )
    return calibration_runs(runs, far)


def calibrate_judge(
    folder: Path,
    sources: Sequence[str],
    limit: float,
    base_url: str | None = None,
    served_name: str | None = None,
) -> JudgeSettings:
    debates = judge_calibration.high_debates(
        [debate for source in sources for debate in read_debates(Path(source))], limit
    )
    judge = trained_judge(JudgeConfig(model=str(folder), base_url=base_url, served_name=served_name))
    write_settings(folder, settings := judge_calibration.calibrated(judge, debates, limit))
    return settings


def trained_judge(config: JudgeConfig) -> TrainedJudge:
    if not (
        Path(config.model, SETTINGS_FILE).is_file() and isinstance(judge := load_judge(config), TrainedJudge)
    ):
        raise InputError(f"{config.model} is not a judge's folder; give one that `forewarn train judge` made")
    return judge
