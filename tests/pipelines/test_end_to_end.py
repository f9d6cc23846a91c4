import json
import socket

import pytest
from helpers import ROOT, largest_difference, run_script, weights

from forewarn import Auditor
from forewarn.training.run_folder import read_metrics

pytestmark = pytest.mark.slow

LAUNCH = ["-m", "accelerate.commands.launch"]


def test_the_scripts_run_in_a_row(cli, tiny_overrides, tmp_path):
    cli("data", "simulate", "--tasks", 100, "-o", "runs.jsonl")
    cli("data", "split", "runs.jsonl", "-o", "data", "--calibration", 0.6, "--test", 0.1)
    run_script(ROOT / "data_prep/build_pairs.py", "data/train.jsonl", "-o", "pairs.jsonl", cwd=tmp_path)
    settings = ["--config", "smoke", *tiny_overrides, "data.path=data", "data.pairs=pairs.jsonl"]
    run_script(*LAUNCH, ROOT / "train/bppo.py", *settings, cwd=tmp_path)
    run_script(*LAUNCH, ROOT / "train/grpo.py", *settings, cwd=tmp_path)
    scores = json.loads(
        run_script(ROOT / "eval/evaluate.py", "--model", "runs/smoke/grpo", "--json", cwd=tmp_path).stdout
    )
    assert {"exact_f1", "far", "ass"} <= scores.keys()
    assert (scores["counts"]["runs"], scores["calibration"]["tasks"]) == (20, 60)
    assert scores["rivals"].keys() == {"budget", "constant", "tfidf", "new_value", "any_write"}
    counts = json.loads((tmp_path / "runs/smoke/bppo/counts.json").read_text())
    assert counts["pairs"] == len((tmp_path / "pairs.jsonl").read_text().splitlines())
    assert Auditor.load(tmp_path / "runs/smoke/grpo/checkpoint-2").settings.stages == ["bppo", "grpo"]


def test_both_stages_run_as_two_processes(cli, tiny_overrides, talking_model, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    two = [
        *LAUNCH,
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        port,
    ]
    settings = ["--config", "smoke", *tiny_overrides, f"model={talking_model}", "bppo.batch_size=2"]
    # Every prompt, because few of them get mixed rewards.
    second = ["grpo.start=bppo", "grpo.batch_size=6", "grpo.max_steps=3", "grpo.samples=8"]
    for stage, extra in (("bppo", []), ("grpo", second)):
        run_script(
            *two,
            ROOT / f"train/{stage}.py",
            *settings,
            *extra,
            "--out",
            stage,
            cwd=tmp_path,
            GLOO_SOCKET_IFNAME="lo",
        )
        assert json.loads((tmp_path / stage / "run.json").read_text())["config"]["processes"] == 2
    cli("train", "bppo", *settings, "--out", "alone")
    assert largest_difference(weights(tmp_path / "bppo"), weights(tmp_path / "alone")) < 1e-4
    assert largest_difference(weights(tmp_path / "bppo"), weights(tmp_path / "grpo")) > 1e-4


def test_quickstart_leaves_its_files_and_resumes(cli, tiny_overrides, tmp_path):
    command = ["quickstart", "--smoke", "--out", "q", "--json", *tiny_overrides]
    first = cli(*command)
    assert "[5/5]" in first.err
    assert json.loads(first.out) == json.loads((tmp_path / "q/metrics.json").read_text())
    assert "Training: GRPO" in (tmp_path / "q/report.html").read_text()
    cli("audit", "q/test.jsonl", "--model", "q/auditor", "--reasons", "-o", "again.jsonl")
    assert (tmp_path / "again.jsonl").read_text() == (tmp_path / "q/predictions.jsonl").read_text()
    assert "--resume" in cli(*command, code=2).err
    assert "seed was 0, now 1" in cli(*command, "--resume", "seed=1", code=2).err
    assert cli(*command, "--resume").out == first.out
    assert "at least 59" in cli("calibrate", "q/data/calibration.jsonl", "--model", "q/auditor", code=2).err
    cli("calibrate", "q/data/calibration.jsonl", "--model", "q/auditor", "--far", "30%")
    assert Auditor.load(tmp_path / "q/auditor").settings.threshold < json.loads(first.out)["threshold"]


@pytest.mark.parametrize("name", ["paper-7b", "stream-7b"])
def test_each_7b_recipe_runs_on_a_tiny_qwen2(cli, tiny_model, tmp_path, name):
    cli("data", "simulate", "--tasks", 4 if name == "paper-7b" else 14, "-o", "runs.jsonl")
    settings = ["--config", name, f"model={tiny_model}", "data.path=runs.jsonl", "limits.answer=16"]
    settings += ["bppo.max_steps=2", "grpo.max_steps=1", "grpo.batch_size=2", "bppo.batch_size=2"]
    for stage in ("bppo", "grpo"):
        plan = json.loads(cli("train", stage, *settings, "--dry-run").out)
        assert plan["tokens_per_epoch"] > plan["longest_example"] > 0
        assert not (tmp_path / "runs" / name / stage).exists()
        cli("train", stage, *settings)
        assert read_metrics(tmp_path / "runs" / name / stage)[-1]["step"] == plan["updates"]
    verdict = Auditor.load(tmp_path / "runs" / name / "grpo").watch("Add.").step("a", "It is 5.")
    assert (verdict.status == "unjudged") == (name == "paper-7b")


def test_both_stages_log_to_wandb_offline(tiny_overrides, tmp_path):
    command = [
        "-m",
        "forewarn",
        "quickstart",
        "--smoke",
        "--out",
        "q",
        *tiny_overrides,
        "wandb_project=trial",
    ]
    run_script(*command, cwd=tmp_path, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    for stage, metric in (("bppo", b"loss/pairs"), ("grpo", b"rewards/agent/mean")):
        (log,) = (tmp_path / "q" / stage).glob("wandb/offline-run-*/*.wandb")
        assert metric in log.read_bytes()


def test_the_benchmarks_run_on_a_tiny_model(cli, tiny_overrides):
    check = json.loads(cli("train/gpu_check.py", "--tiny", "limits.context=600", "limits.answer=8").out)
    assert all(
        check[stage]["tokens_per_second"] > 0 < check[stage]["peak_memory_gb"] for stage in ("bppo", "grpo")
    )
    speed = json.loads(cli("eval/training_speed.py", "--config", "smoke", "--tasks", 2, *tiny_overrides).out)
    assert 4 <= speed["pairs"] <= 6 and speed["ratio"] > 0
