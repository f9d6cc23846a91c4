"""Calibrating the probability that a ruling of Low needs, and choosing who rules: judge, count or nobody."""

import copy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from forewarn.auditor.calibration import CONFIDENCE, bounded_threshold, tasks_needed
from forewarn.auditor.folder import update_settings
from forewarn.base.errors import InputError
from forewarn.base.progress import log, tracked
from forewarn.router.config import DebateLimits, JudgeConfig
from forewarn.router.debates import Debate, tally
from forewarn.router.deliberation import DOUBTED, measured_outcome, replay
from forewarn.router.judge_folder import Decider, JudgeCalibration, JudgeSettings
from forewarn.router.judges import Judge, TrainedJudge, load_judge
from forewarn.router.labels import read_debates
from forewarn.router.scenes import RISKS, possible_risks

FEWEST_OTHERS, SIGNIFICANCE = 10, 0.01


def high_debates(debates: Sequence[Debate], limit: float) -> list[Debate]:
    """One debate for each High scene. Raises if there are too few to show the limit."""
    high = list({debate.key: debate for debate in debates if debate.risk == "High"}.values())
    if len(high) < (needed := tasks_needed(limit)):
        raise InputError(
            f"sending at most {100 * limit:g}% of High scenes to the smallest expert needs {needed} "
            f"different ones, and there are {len(high)}; add {needed - len(high)} or allow a higher rate"
        )
    return high


def beats_chance(debates: Sequence[Debate]) -> bool:
    """Whether the votes lean higher in riskier scenes. Always stating the commonest risk does not count."""
    from scipy.stats import kendalltau

    leanings = [(votes := tally(debate.rounds))["High"] - votes["Low"] for debate in debates]
    risks = [RISKS.index(debate.risk or "High") for debate in debates]
    return kendalltau(leanings, risks, alternative="greater").pvalue < SIGNIFICANCE


def _set_threshold(
    judge: Judge, high: list[Debate], missed: set[str], rules: DebateLimits, rate: float
) -> int:
    """Returns how many scenes are above it. No threshold can stop those that are `missed`."""
    # With no Low allowed to stand, a debate goes on to the first higher ruling, after which none can.
    judge.threshold, peaks = 1.0, []
    for debate in tracked(high, "calibration"):
        rulings = replay(debate, judge, rules).rulings
        if failed := next((ruling for ruling in rulings if ruling.status == "unjudged"), None):
            raise InputError(f"the judge failed on {debate.scene.id} ({failed.reason}); fix that and repeat")
        lows = [ruling.low_chance or 0 for ruling in rulings if ruling.reason == DOUBTED]
        peaks.append(1.0 if debate.key in missed else max(lows, default=0))
    # Well-measured scenes are easy, and would hide the misses among those that are debated.
    in_doubt = [peak for peak, debate in zip(peaks, high, strict=True) if debate.scene.in_doubt]
    groups = [own for own in (peaks, in_doubt) if len(own) >= tasks_needed(rate)]
    judge.threshold = max(bounded_threshold(own, rate) for own in groups)
    return sum(peak > judge.threshold for peak in peaks)


def calibrated(
    judge: TrainedJudge, debates: Sequence[Debate], limit: float, validation: Sequence[Debate] = ()
) -> JudgeSettings:
    """The debates in doubt, of `validation` or else of `debates`, choose who rules."""
    judge, settings = copy.copy(judge), judge.settings.model_copy(deep=True)
    tests = list({debate.key: debate for debate in validation or debates if debate.scene.in_doubt}.values())
    if min(sum(debate.risk != risk for debate in tests) for risk in RISKS) < FEWEST_OTHERS:
        log.warning("warning: the scenes in doubt are too few or too alike to test the debaters on")
        tests = []
    elif not beats_chance(tests):
        settings.decider, settings.threshold, settings.calibration = "measurements", 1.0, None
        return settings
    high = high_debates(debates, limit)
    if seen := len({debate.key for debate in high + tests} & set(settings.training_tasks)):
        raise InputError(f"the judge was trained on {seen} of these scenes; give held-out ones")
    rules = DebateLimits(rounds=min(50, max(len(debate.rounds) for debate in high)), deadline=86_400)
    missed = {debate.key for debate in high if possible_risks(debate.scene.boxes) == ("Low",)}
    if doubts_low := bounded_threshold([float(debate.key in missed) for debate in high], limit) == 1:
        log.warning(
            f"warning: the measurements of {len(missed)} of these High scenes say Low, so with this judge "
            "the router will debate such scenes too; state the measurements' errors to avoid that cost"
        )
        missed = set()
    _set_threshold(settings.count, high, missed, rules, limit)
    settings.calibration = JudgeCalibration(
        high_routed_low=limit,
        confidence=CONFIDENCE,
        scenes=len(high),
        scenes_above=_set_threshold(judge, high, missed, rules, limit),
        rounds=rules.rounds,
        doubts_measured_low=doubts_low,
        scene_keys=sorted(debate.key for debate in high),
        sources=sorted({debate.scene.source or "unknown" for debate in high}),
    )
    settings.threshold = judge.threshold
    if tests:
        right = Counter[Decider]()
        for debate in tracked(tests, "validation"):
            right["judge"] += replay(debate, judge, rules).risk == debate.risk
            right["count"] += replay(debate, settings.count, rules).risk == debate.risk
            right["measurements"] += measured_outcome(debate.scene, debate.key).risk == debate.risk
        log.info(f"Right in {len(tests)} scenes in doubt: {dict(right)}")
        settings.decider = max(right, key=right.__getitem__)
    return settings


def calibrate_judge(config: JudgeConfig, sources: Sequence[str], limit: float) -> JudgeSettings:
    debates = [debate for source in sources for debate in read_debates(Path(source))]
    settings = calibrated(judge := trained_judge(config), debates, limit)
    update_settings(Path(config.model), judge.settings, settings)
    return settings


def trained_judge(config: JudgeConfig) -> TrainedJudge:
    if not isinstance(judge := load_judge(config), TrainedJudge):
        raise InputError(f"{config.model} is not a judge's folder; give one that `forewarn train judge` made")
    return judge
