"""The help desk's runs, which ship with Forewarn."""

import json
from collections import Counter

import pytest

from forewarn.runs import read_runs
from forewarn.runs.sample import SAMPLE_FILE


def test_the_sample_is_small_labelled_and_has_a_task_for_each_run():
    runs = read_runs(SAMPLE_FILE)
    assert SAMPLE_FILE.stat().st_size < 500_000
    assert len({run.task for run in runs}) == len({run.group for run in runs}) == len(runs) == 1500
    assert {run.domain for run in runs} == {"helpdesk"}
    assert min(Counter(run.outcome for run in runs).values()) > 400
    assert all(run.succeeded == (run.true_step == -1) and run.true_step is not None for run in runs)
    assert {key for run in runs for key in run.meta} == {"system", "tools"}


@pytest.mark.slow
def test_scan_and_learn_read_it_when_given_no_file(cli):
    scanned, learned = (cli(command, "--json") for command in ("scan", "learn"))
    assert "reads the sample" in scanned.err and "reads the sample" in learned.err
    assert json.loads(scanned.out)["runs"] == 1500 and json.loads(learned.out)["sources"] == ["helpdesk"]
