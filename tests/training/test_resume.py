import subprocess
import sys
import time

import pytest
from helpers import largest_difference, make_run, weights

from forewarn import Auditor, InputError, write_runs
from forewarn.training.bppo.train import train_bppo
from forewarn.training.run_folder import claim, last_checkpoint, read_metrics

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("stage", "extra"),
    [
        ("bppo", ["bppo.epochs=12", "bppo.save_every=4"]),
        ("bppo", ["bppo.epochs=12", "bppo.save_every=4", "lora=null"]),
        ("grpo", ["grpo.max_steps=14", "grpo.save_every=2", "grpo.batch_size=4"]),
    ],
)
def test_a_killed_stage_resumes_to_the_same_weights(
    cli, tiny_overrides, talking_model, tmp_path, stage, extra
):
    command = ["train", stage, "--config", "smoke", *tiny_overrides, f"model={talking_model}", *extra]
    killed = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "forewarn", *command, "--out", killed]) as process:
        # Past the first epoch, whose order is the easy one to restore.
        while not (last_checkpoint(killed) and any(row["epoch"] > 1.5 for row in read_metrics(killed))):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    with pytest.raises(InputError, match="no finished model"):
        Auditor.load(killed)
    (killed / "checkpoint-999").mkdir()
    assert "resuming from" in cli(*command, "--out", killed, "--resume").err
    cli(*command, "--out", "whole")
    assert largest_difference(weights(killed), weights(tmp_path / "whole")) < 1e-6
    assert [row["step"] for row in read_metrics(killed)] == [
        row["step"] for row in read_metrics(tmp_path / "whole")
    ]


def test_resuming_with_other_settings_or_data_names_the_difference(recipe, tmp_path):
    data, out = tmp_path / "data" / "train.jsonl", tmp_path / "out"
    write_runs(data, [make_run(fault=1)])
    path = f"data.path={data.parent}"
    train_bppo(recipe(path), out)
    with pytest.raises(InputError, match="add --resume"):
        train_bppo(recipe(path), out)
    with pytest.raises(InputError, match=r"bppo\.beta was 0\.1, now 0\.2"):
        train_bppo(recipe(path, "bppo.beta=0.2"), out, resume=True)
    write_runs(data, [make_run(fault=2)])
    with pytest.raises(InputError, match="the training data changed"):
        train_bppo(recipe(path), out, resume=True)


def test_a_setting_that_the_format_never_used_does_not_stop_a_resume(tmp_path):
    for form in ("think", "stream"):
        (tmp_path / form).mkdir()
        claim(tmp_path / form, {"format": form, "bppo": {"text_weight": 0.2}}, {})
    claim(tmp_path / "think", {"format": "think", "bppo": {"text_weight": 0.5}}, {})
    with pytest.raises(InputError, match="text_weight was"):
        claim(tmp_path / "stream", {"format": "stream", "bppo": {"text_weight": 0.5}}, {})


def test_a_run_from_before_a_setting_existed_resumes_as_it_ran(tmp_path):
    ran_with = {"evidence": False, "signs": 0, "promise": "bound", "limits.briefing": 512, "report_to": []}
    ran_with |= {"data.learned_labels": False, "bppo.wrong_step_pairs": True}
    ran_with |= {"bppo.outcome_weight": 0, "bppo.teacher_share": 0, "bppo.keep_best": False}
    ran_with |= {"grpo.keep_best": False, "grpo.answers": "whole", "grpo.loss_over": "answers"}
    ran_with |= {"grpo.rewards": None, "grpo.payoffs.miss": -1, "grpo.vllm_correction": "token_truncate"}
    for name, begun in (("plain", {"lora": None}), ("vllm", {"grpo.vllm": "server"})):
        claim(tmp_path / name, begun, {})
    claim(tmp_path / "plain", ran_with | {"lora": None}, {})
    with pytest.raises(InputError, match=r"miss was -1, now -2; lora\.rank was None, now 16"):
        claim(tmp_path / "plain", ran_with | {"grpo.payoffs.miss": -2, "lora": {"rank": 16}}, {})
    with pytest.raises(InputError, match="vllm_correction was sequence_mask"):
        claim(tmp_path / "vllm", ran_with | {"grpo.vllm": "server"}, {})
