"""The verdict on an edit from its replays, and the significance test that a label must pass."""

from collections import Counter
from collections.abc import Sequence
from math import comb

from forewarn.debugger.results import Branch, Experiment, Verdict

REPLAYS = 3
LOOKS = (6, 12)
"""The test is made only at these sizes, because each look is another chance of a false label."""
SIGNIFICANCE = 0.01
HELPFUL = ("validated", "partially validated")
_ENOUGH = 2
_GAIN = 0.2 - 1e-9


def successes(branches: Sequence[Branch]) -> int:
    return sum(branch.outcome == "success" for branch in branches)


def verdict_of(branches: Sequence[Branch]) -> Verdict:
    first = branches[:REPLAYS]
    if successes(first) >= _ENOUGH:
        return "validated"
    gains = Counter(
        branch.progress >= _GAIN for branch in first if branch.followed and branch.progress is not None
    )
    if gains[True] >= _ENOUGH:
        return "partially validated"
    return "refuted" if gains[False] >= _ENOUGH else "inconclusive"


def fisher(won: int, tries: int, control_won: int, control_tries: int) -> float:
    """One-sided: the chance of so many of the successes falling to the edit if it made no difference."""
    total = won + control_won
    ways = sum(
        comb(tries, own) * comb(control_tries, total - own) for own in range(won, min(tries, total) + 1)
    )
    return ways / comb(tries + control_tries, total)


def finished(branches: Sequence[Branch]) -> list[Branch]:
    return [branch for branch in branches if branch.outcome != "stopped"]


def p_value(branches: Sequence[Branch], controls: Sequence[Branch], to_come: int = 0) -> float:
    """A stop counts against an edit, not against the control. Any `to_come` are taken to favour the edit."""
    return fisher(
        successes(branches) + to_come,
        len(branches) + to_come,
        successes(controls),
        len(finished(controls)) + to_come,
    )


def control_does_as_well(experiment: Experiment) -> bool:
    branches, controls, won = experiment.branches, experiment.controls, successes(experiment.controls)
    return won > 0 and won * len(branches) >= successes(branches) * len(finished(controls))


def asking_again_may_do(experiment: Experiment) -> bool:
    """Whether an instruction has failed to beat the same step done again with no instruction."""
    if successes(experiment.branches[:REPLAYS]) < _ENOUGH:
        return verdict_of(experiment.unaided) in HELPFUL
    return bool(experiment.unaided) and p_value(experiment.branches, experiment.unaided) >= SIGNIFICANCE
