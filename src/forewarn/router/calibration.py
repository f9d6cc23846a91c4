"""Calibrating the probability that a ruling of Low needs, with the same bound as the auditor's threshold."""

from collections.abc import Sequence
from pathlib import Path

from forewarn.auditor.calibration import CONFIDENCE, bounded_threshold, tasks_needed
from forewarn.auditor.folder import SETTINGS_FILE, update_settings
from forewarn.base.errors import InputError
from forewarn.base.progress import log, tracked
from forewarn.router.config import DebateLimits, JudgeConfig
from forewarn.router.debates import Debate
from forewarn.router.deliberation import DOUBTED, replay
from forewarn.router.judge_folder import JudgeCalibration, JudgeSettings
from forewarn.router.judges import TrainedJudge, load_judge
from forewarn.router.labels import read_debates
from forewarn.router.scenes import possible_risks


def high_debates(debates: Sequence[Debate], limit: float) -> list[Debate]:
    """One debate for each High scene. Raises if there are too few to show the limit."""
    high = list({debate.key: debate for debate in debates if debate.risk == "High"}.values())
    if len(high) < (needed := tasks_needed(limit)):
        raise InputError(
            f"sending at most {100 * limit:g}% of High scenes to the smallest expert needs {needed} "
            f"different ones, and there are {len(high)}; add {needed - len(high)} or allow a higher rate"
        )
    return high


def calibrated(judge: TrainedJudge, debates: Sequence[Debate], limit: float) -> JudgeSettings:
    high, trained = high_debates(debates, limit), set(judge.settings.training_tasks)
    if seen := sum(debate.key in trained for debate in high):
        raise InputError(f"the judge was trained on {seen} of these scenes; give held-out ones")
    # With no Low allowed to stand, a debate goes on to the first higher ruling, after which none can.
    doubter = TrainedJudge(judge.model, judge.settings.model_copy(update={"threshold": 1.0}))
    doubter.cites = False
    rules = DebateLimits(rounds=min(50, max(len(debate.rounds) for debate in high)), deadline=86_400)
    peaks = []
    for debate in tracked(high, "calibration"):
        rulings = replay(debate, doubter, rules).rulings
        if failed := next((ruling for ruling in rulings if ruling.status == "unjudged"), None):
            raise InputError(f"the judge failed on {debate.scene.id} ({failed.reason}); fix that and repeat")
        lows = [ruling.low_chance or 0 for ruling in rulings if ruling.reason == DOUBTED]
        peaks.append(max(lows, default=0))
    # Measurements that wrongly settle on Low use up the limit too, and no threshold stops them.
    missed = [possible_risks(debate.scene.boxes) == ("Low",) for debate in high]
    if doubts_low := bounded_threshold([float(is_missed) for is_missed in missed], limit) == 1:
        log.warning(
            f"warning: the measurements of {sum(missed)} of these High scenes say Low, so with this judge "
            "the router will debate such scenes too; state the measurements' errors to avoid that cost"
        )
    else:
        peaks = [1.0 if is_missed else peak for peak, is_missed in zip(peaks, missed, strict=True)]
    threshold = bounded_threshold(peaks, limit)
    calibration = JudgeCalibration(
        high_routed_low=limit,
        confidence=CONFIDENCE,
        scenes=len(peaks),
        scenes_above=sum(peak > threshold for peak in peaks),
        rounds=rules.rounds,
        doubts_measured_low=doubts_low,
        scene_keys=sorted(debate.key for debate in high),
        sources=sorted({debate.scene.source or "unknown" for debate in high}),
    )
    return judge.settings.model_copy(update={"threshold": threshold, "calibration": calibration})


def calibrate_judge(
    folder: Path,
    sources: Sequence[str],
    limit: float,
    base_url: str | None = None,
    served_name: str | None = None,
) -> JudgeSettings:
    debates = high_debates([debate for source in sources for debate in read_debates(Path(source))], limit)
    judge = trained_judge(JudgeConfig(model=str(folder), base_url=base_url, served_name=served_name))
    update_settings(folder, judge.settings, settings := calibrated(judge, debates, limit))
    return settings


def trained_judge(config: JudgeConfig) -> TrainedJudge:
    if not (
        Path(config.model, SETTINGS_FILE).is_file() and isinstance(judge := load_judge(config), TrainedJudge)
    ):
        raise InputError(f"{config.model} is not a judge's folder; give one that `forewarn train judge` made")
    return judge
