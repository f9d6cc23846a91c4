"""The judge's bar for Low, from the same bound as the auditor's threshold."""

from collections.abc import Sequence

from forewarn.auditor.calibration import CONFIDENCE, bounded_threshold, tasks_needed
from forewarn.errors import InputError
from forewarn.progress import log, tracked
from forewarn.router.config import DebateLimits
from forewarn.router.debates import Debate
from forewarn.router.deliberation import DOUBTED, replay
from forewarn.router.judge_folder import JudgeCalibration, JudgeSettings
from forewarn.router.judges import TrainedJudge
from forewarn.router.scenes import possible_risks


def high_debates(debates: Sequence[Debate], limit: float) -> list[Debate]:
    """One for each High scene, if there are enough for the limit."""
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
        rulings = [held.ruling for held in replay(debate, doubter, rules).rounds if held.ruling]
        if failed := next((ruling for ruling in rulings if ruling.status == "unjudged"), None):
            raise InputError(f"the judge failed on {debate.scene.id} ({failed.reason}); fix that and repeat")
        lows = [ruling.low_chance or 0 for ruling in rulings if ruling.reason == DOUBTED]
        # Measurements that wrongly settle on Low use up the limit too, and no threshold stops them.
        peaks.append(1.0 if possible_risks(debate.scene.boxes) == ("Low",) else max(lows, default=0))
    threshold = bounded_threshold(peaks, limit)
    unseen = sum(possible_risks(debate.scene.boxes) == ("Low",) for debate in high)
    if unseen and threshold == 1:
        log.warning(
            f"warning: the measurements of {unseen} of these High scenes say Low, so the limit holds only "
            "with debate.always=true; set that, or state the measurements' errors"
        )
    calibration = JudgeCalibration(
        high_routed_low=limit,
        confidence=CONFIDENCE,
        scenes=len(peaks),
        scenes_above=sum(peak > threshold for peak in peaks),
        rounds=rules.rounds,
        scene_keys=sorted(debate.key for debate in high),
        sources=sorted({debate.scene.source or "unknown" for debate in high}),
    )
    return judge.settings.model_copy(update={"threshold": threshold, "calibration": calibration})
