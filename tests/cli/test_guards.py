import json

import pytest
from helpers import make_run

from forewarn import write_runs


def test_an_audit_replaces_only_predictions(cli, tiny_model, tmp_path):
    for name in ("mine/runs.jsonl", "other.jsonl"):
        write_runs(tmp_path / name, [make_run()])
        before = (tmp_path / name).read_text()
        cli("audit", "mine", "--model", tiny_model, "-o", name, code=2)
        assert (tmp_path / name).read_text() == before


@pytest.mark.slow
def test_training_tasks_stay_out_of_calibration_and_are_flagged_in_a_test(cli, tiny_overrides, tmp_path):
    cli("data", "simulate", "--tasks", 12)
    cli("data", "split", "runs.jsonl", "-o", "data")
    cli(
        "train",
        "bppo",
        "--config",
        "smoke",
        *tiny_overrides,
        "data.path=data",
        "bppo.max_steps=2",
        "--out",
        "m",
    )
    assert (
        json.loads((tmp_path / "m/counts.json").read_text())["examples not reached before the last update"]
        == 5
    )
    assert "was trained on" in cli("calibrate", "data/train.jsonl", "--model", "m", "--far", 0.5, code=2).err
    (tmp_path / "data").rename(tmp_path / "moved")
    assert "pass --data" in cli("eval", "auditor", "--model", "m", code=2).err
    assert "14 test runs share a task" in cli("eval", "auditor", "runs.jsonl", "--model", "m").out


@pytest.mark.parametrize("setting", ["grpo.batch_size=500", "limits.context=99999"])
def test_the_quickstart_checks_both_stages_first(cli, tiny_overrides, tmp_path, setting):
    assert setting.partition("=")[0] in cli("quickstart", "--smoke", *tiny_overrides, setting, code=2).err
    assert not (tmp_path / "runs").exists()


def test_a_diverged_run_is_not_saved(cli, tiny_overrides, tmp_path):
    wild = ["bppo.learning_rate=1e30", "bppo.warmup=0", "bppo.log_every=99"]
    assert (
        "diverged"
        in cli("train", "bppo", "--config", "smoke", *tiny_overrides, *wild, "--out", "m", code=2).err
    )
    assert not (tmp_path / "m/forewarn.json").exists()
