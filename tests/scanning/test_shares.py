import numpy as np
import pytest
from scipy.stats import binomtest

from forewarn.scanning.comparison import compare
from forewarn.scanning.shares import Share, Table


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_one_run_a_task_gives_wilsons_interval_and_copies_add_no_certainty(hits):
    found, runs = (np.arange(20) < hits).astype(int), np.ones(20, int)
    share, expected = Share.of(found, runs), binomtest(hits, 20).proportion_ci(method="wilson")
    assert (share.low, share.high) == pytest.approx(tuple(expected))
    assert vars(Share.of(5 * found, 5 * runs)) == pytest.approx(vars(share))


def has_difference(draw, shift, same_tasks):
    """Tasks differ much in how often they fail, and each is run three times."""
    table, kinds = Table(), [f"kind {number}" for number in range(8)]
    chances = draw.beta(0.5, 1, (120, len(kinds) + 1))
    for side, more in (("a", 0), ("b", shift)):
        for task in np.repeat(np.arange(60) + 60 * (side == "b" and not same_tasks), 3):
            failed, *found = draw.random(len(kinds) + 1) < chances[task] + more
            marks = [kind for kind, is_found in zip(kinds, found, strict=True) if is_found]
            table.add(str(task), [("by", side), "failure" if failed else "success", *marks])
    tests = compare(table, "ab", {kind: table[kind] for kind in kinds})[1]["differences"]
    assert all(test["shared_tasks"] == 60 * same_tasks for test in tests)
    return any(test["is_clear"] for test in tests)


@pytest.mark.parametrize("same_tasks", [True, False])
@pytest.mark.slow
def test_chance_is_seldom_a_difference_and_a_real_one_is_found(same_tasks):
    draw = np.random.default_rng(0)
    assert sum(has_difference(draw, 0, same_tasks) for _ in range(200)) <= 14
    assert sum(has_difference(draw, 0.25, same_tasks) for _ in range(20)) >= 18
