import pytest
from helpers import make_run

from forewarn import InputError
from forewarn.labelling.pairs import boundary_pairs
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.labelling.splits import by_task, check_disjoint, sampled_tasks, split_runs
from forewarn.scorers.language.answers import CONTINUE, Answer


def test_twins_stay_together_whatever_the_order():
    runs = simulate(practice_tasks(0), 100, faults=2)
    splits = split_runs(runs)
    check_disjoint(splits)
    assert [len({run.group for run in part}) for part in splits.values()] == [55, 5, 20, 20]
    assert sum(map(len, splits.values())) == len(runs)
    assert {run.id for run in split_runs(runs[::-1])["test"]} == {run.id for run in splits["test"]}
    assert split_runs(runs, seed=1)["test"] != splits["test"]


def test_a_task_in_two_splits_is_refused():
    twins = {"train": [make_run("a", task="Same  task")], "test": [make_run("b", task="Same task")]}
    with pytest.raises(InputError, match="both train and test"):
        check_disjoint({"validation": [], "calibration": []} | twins)


@pytest.mark.parametrize("prompt_format", ["stream", "think"])
@pytest.mark.parametrize(
    ("fault", "expected"), [(0, [(0, -1, 0), (1, 0, -1)]), (1, [(1, -1, 0), (2, 1, -1), (2, 1, 0)]), (-1, [])]
)
def test_pairs_straddle_the_decisive_step(prompt_format, fault, expected):
    pairs = boundary_pairs(make_run(fault=fault), prompt_format)
    if prompt_format == "stream":
        # It never scores the bare task.
        expected = [row for row in expected if row[0]]
    assert [(pair.step_count, pair.chosen.step, pair.rejected.step) for pair in pairs] == expected
    assert all(len(pair.run.steps) == fault + 1 for pair in pairs)


def test_samples_are_sorted_and_a_template_fills_the_empty_side():
    early, right = Answer(step=0, reasoning="early"), Answer(step=1, reasoning="right")
    samples = {1: [None, early], 2: [early, None, right]}
    pairs = boundary_pairs(make_run(fault=1), "think", lambda _, shown: samples[shown])
    assert [(pair.chosen, pair.rejected) for pair in pairs] == [
        (CONTINUE, early),
        (right, CONTINUE),
        (right, early),
    ]


def test_a_sample_keeps_whole_tasks_and_is_not_crowded_out_by_one():
    runs = [make_run(f"{task}-{copy}", group=str(task)) for copy in range(4) for task in range(100)]
    crowd = [make_run(f"crowd-{copy}", group="crowd") for copy in range(1000)]
    assert sampled_tasks(iter(runs), 400) == (runs, 400)
    kept, count = sampled_tasks(iter(crowd + runs), 200)
    sizes = [len(group) for task, group in by_task(kept).items() if task != "crowd"]
    assert (len(kept), count) == (200, 1400) and len(sizes) > 35 and sizes.count(4) >= len(sizes) - 1
