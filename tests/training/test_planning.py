"""What a long job needs to know at its start: its hours, and whether its machines share a disk."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from servers import free_port
from transformers import Trainer

from forewarn import Auditor
from forewarn.training import estimate, stage
from forewarn.training.fitting import _wandb_run
from forewarn.training.packed_trainer import PackedTrainer
from forewarn.training.recipe import load_recipe

pytestmark = pytest.mark.slow


def test_the_hours_allow_for_second_readings_and_validation(cli, tiny_overrides, tmp_path, monkeypatch):
    clock, read = SimpleNamespace(now=0), set()
    step, evaluate = Trainer.training_step, PackedTrainer.evaluate

    def spend(key, first, again):
        clock.now += again if key in read else first
        read.add(key)

    def slow_step(trainer, model, inputs, *more):
        spend("setting up", 500, 0)
        spend(inputs["pack"], 100, 10)
        return step(trainer, model, inputs, *more)

    def slow_evaluate(trainer, *_, **__):
        spend("validation", 300, 30)
        return evaluate(trainer)

    monkeypatch.setattr(Trainer, "training_step", slow_step)
    monkeypatch.setattr(PackedTrainer, "evaluate", slow_evaluate)
    for module in (estimate, stage):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    command = ["train", "bppo", "--config", "smoke", *tiny_overrides, "data.tasks.train=14"]
    command += ["bppo.epochs=3", "bppo.batch_size=2", "bppo.keep_best=true", "bppo.save_every=5"]
    plan = json.loads(cli(*command, "--dry-run").out)
    assert "timed" in plan["hours_from"] and not [*tmp_path.iterdir()] and len(read) < plan["examples"]
    clock.now = 0
    read.clear()
    cli(*command)
    assert plan["hours"] == pytest.approx(clock.now / 3600, rel=0.01)


def test_timing_a_plan_changes_none_of_its_counts(cli, tiny_overrides):
    command = ["train", "bppo", "--config", "smoke", "--dry-run", *tiny_overrides, "limits.step=16"]
    timed = json.loads(cli(*command).out)
    stated = json.loads(cli(*command, "hardware.tokens_per_second=5").out)
    assert "timed" in timed["hours_from"] and timed["counts"] == stated["counts"]
    assert stated["counts"]["decisive steps with words cut"] > 0


@pytest.mark.parametrize("answers", ["whole", "first_alarm"])
def test_stage_two_is_timed_or_takes_a_stated_rate(cli, tiny_overrides, answers):
    command = ["train", "grpo", "--config", "smoke", "--dry-run", *tiny_overrides, f"grpo.answers={answers}"]
    timed = json.loads(cli(*command).out)
    assert "timed" in timed["hours_from"] and 0 < timed["hours"] < 0.1
    plan = json.loads(cli(*command, "hardware={gpus: 2, tokens_per_second: 5}").out)
    # Four answers of up to 32 tokens to each of four prompts.
    tokens = 4 * (plan["tokens_in_all"] + 4 * 32) if answers == "whole" else plan["tokens_in_all"]
    assert plan["hours"] == pytest.approx(tokens / 10 / 3600, rel=0.01) and "stated" in plan["hours_from"]


def test_wandb_gets_a_run_for_each_stage_however_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    for setting in ("report_to=wandb", "wandb_project=trial", "report_to=tensorboard"):
        with _wandb_run(
            SimpleNamespace(recipe=load_recipe("smoke", [setting]), stage="grpo", folder=tmp_path)
        ):
            pass
    begun = [(call.kwargs["project"], call.kwargs["name"]) for call in wandb.init.call_args_list]
    assert begun == [(None, "smoke-grpo"), ("trial", "smoke-grpo")]


def test_two_machines_must_share_the_folder(tiny_overrides, tmp_path):
    def train(out):
        launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_machines", "2"]
        launch += ["--num_processes", "2", "--main_process_ip", "127.0.0.1"]
        launch += ["--main_process_port", str(free_port())]
        job = ["-m", "forewarn", "train", "bppo", "--config", "smoke", *tiny_overrides, "bppo.batch_size=2"]
        machines = []
        for rank in "01":
            (tmp_path / rank).mkdir(exist_ok=True)
            command = [*launch, "--machine_rank", rank, *job, "--out", out]
            environment = dict(os.environ) | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            with (tmp_path / f"{rank}.log").open("w") as log:
                machines.append(subprocess.Popen(command, cwd=tmp_path / rank, env=environment, stderr=log))
        try:
            codes = [machine.wait(600) for machine in machines]
        finally:
            for machine in machines:
                machine.terminate()
        return codes, [(tmp_path / f"{rank}.log").read_text() for rank in "01"]

    codes, said = train("own")
    assert all(codes) and all("the machines do not share own" in text for text in said)
    assert not [*tmp_path.glob("*/own/*")]
    codes, said = train(tmp_path / "shared")
    assert codes == [0, 0], said
    assert Auditor.load(tmp_path / "shared").settings.stages == ["bppo"]
