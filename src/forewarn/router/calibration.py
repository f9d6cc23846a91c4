"""Calibrating the probability that a ruling of Low needs, and choosing who rules: judge, count or nobody."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from forewarn.auditor.calibration import CONFIDENCE, bounded_threshold, tasks_needed
from forewarn.auditor.folder import SETTINGS_FILE, update_settings
from forewarn.base.errors import InputError
from forewarn.base.progress import log, tracked
from forewarn.evaluation.intervals import wilson
from forewarn.router.config import DebateLimits, JudgeConfig
from forewarn.router.debates import Debate, tally
from forewarn.router.deliberation import DOUBTED, replay
from forewarn.router.judge_folder import JudgeCalibration, JudgeSettings
from forewarn.router.judges import Judge, TrainedJudge, load_judge
from forewarn.router.labels import read_debates
from forewarn.router.scenes import possible_risks

FEWEST_TO_VALIDATE = 20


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
    """Whether a debate's commonest vote is right more often than it would be about another scene."""
    votes = [max(stated := tally(debate.rounds), key=stated.__getitem__, default=None) for debate in debates]
    right, risks = (
        sum(vote == debate.risk for vote, debate in zip(votes, debates, strict=True)),
        Counter(debate.risk for debate in debates),
    )
    return wilson(right, len(votes))[0] > sum(risks[vote] for vote in votes) / len(votes) ** 2


def _peaks(judge: Judge, high: Sequence[Debate], rules: DebateLimits) -> Iterator[float]:
    """With no Low allowed to stand, a debate goes on to the first higher ruling, after which none can."""
    (doubter := copy.copy(judge)).threshold = 1.0
    for debate in tracked(high, "calibration"):
        rulings = replay(debate, doubter, rules).rulings
        if failed := next((ruling for ruling in rulings if ruling.status == "unjudged"), None):
            raise InputError(f"the judge failed on {debate.scene.id} ({failed.reason}); fix that and repeat")
        yield max((ruling.low_chance or 0 for ruling in rulings if ruling.reason == DOUBTED), default=0)


def calibrated(
    judge: TrainedJudge, debates: Sequence[Debate], limit: float, validation: Sequence[Debate] = ()
) -> JudgeSettings:
    """The debates in doubt, of `validation` or else of `debates`, choose who rules."""
    tests = list({debate.key: debate for debate in validation or debates if debate.scene.in_doubt}.values())
    if len(tests) < FEWEST_TO_VALIDATE or len({debate.risk for debate in tests}) < 2:
        log.warning(
            f"warning: testing the debaters and the judge needs {FEWEST_TO_VALIDATE} scenes in doubt, "
            "of more than one risk, so that is left out"
        )
        tests = []
    elif not beats_chance(tests):
        return judge.settings.model_copy(
            update={"decider": "measurements", "threshold": 1.0, "calibration": None}
        )
    high, trained = high_debates(debates, limit), set(judge.settings.training_tasks)
    if seen := len(trained & {debate.key for debate in (*high, *tests)}):
        raise InputError(f"the judge was trained on {seen} of these scenes; give held-out ones")
    rules = DebateLimits(rounds=min(50, max(len(debate.rounds) for debate in high)), deadline=86_400)
    # Measurements that wrongly settle on Low use up the limit too, and no threshold stops them.
    missed = [possible_risks(debate.scene.boxes) == ("Low",) for debate in high]
    if doubts_low := bounded_threshold([float(is_missed) for is_missed in missed], limit) == 1:
        log.warning(
            f"warning: the measurements of {sum(missed)} of these High scenes say Low, so with this judge "
            "the router will debate such scenes too; state the measurements' errors to avoid that cost"
        )
    judge, count, right = copy.copy(judge), judge.settings.count.model_copy(), []
    judge.cites = False
    for ruler in (count, judge):
        peaks = [
            1.0 if miss and not doubts_low else peak
            for peak, miss in zip(_peaks(ruler, high, rules), missed, strict=True)
        ]
        # Well-measured scenes are easy, and would hide the misses among those that are debated.
        groups = (peaks, [peak for peak, debate in zip(peaks, high, strict=True) if debate.scene.in_doubt])
        ruler.threshold = max(
            bounded_threshold(own, limit) for own in groups if len(own) >= tasks_needed(limit)
        )
        right.append(
            sum(replay(debate, ruler, rules).risk == debate.risk for debate in tracked(tests, "validation"))
        )
    calibration = JudgeCalibration(
        high_routed_low=limit,
        confidence=CONFIDENCE,
        scenes=len(peaks),
        scenes_above=sum(peak > judge.threshold for peak in peaks),
        rounds=rules.rounds,
        doubts_measured_low=doubts_low,
        scene_keys=sorted(debate.key for debate in high),
        sources=sorted({debate.scene.source or "unknown" for debate in high}),
    )
    found = {"threshold": judge.threshold, "count": count, "calibration": calibration}
    if tests:
        log.info(
            f"Of {len(tests)} scenes in doubt, the count gets {right[0]} right, and the judge {right[1]}"
        )
        found["decider"] = "count" if right[0] > right[1] else "judge"
    return judge.settings.model_copy(update=found)


def calibrate_judge(
    folder: Path,
    sources: Sequence[str],
    limit: float,
    base_url: str | None = None,
    served_name: str | None = None,
) -> JudgeSettings:
    debates = [debate for source in sources for debate in read_debates(Path(source))]
    judge = trained_judge(JudgeConfig(model=str(folder), base_url=base_url, served_name=served_name))
    update_settings(folder, judge.settings, settings := calibrated(judge, debates, limit))
    return settings


def trained_judge(config: JudgeConfig) -> TrainedJudge:
    if not (
        Path(config.model, SETTINGS_FILE).is_file() and isinstance(judge := load_judge(config), TrainedJudge)
    ):
        raise InputError(f"{config.model} is not a judge's folder; give one that `forewarn train judge` made")
    return judge
