"""What a user of the 7B recipes meets, at a size that a CPU can run."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import trl
import yaml
from helpers import ROOT, largest_difference, make_run, weights
from random_model import SHAPES
from servers import ScriptedServer, dead_address, free_port
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config
from transformers.convert_slow_tokenizer import TikTokenConverter

from forewarn import Auditor, InputError
from forewarn.models.chat import ChatModel
from forewarn.models.local_session import LocalSession
from forewarn.pipelines.export import export
from forewarn.service.engines import load_fleet
from forewarn.training.bppo.train import train_bppo
from forewarn.training.grpo import train as grpo
from forewarn.training.grpo.rollout_server import check_server
from forewarn.training.recipe import load_recipe
from forewarn.training.run_folder import read_metrics
from forewarn.training.stage import prepare

pytestmark = pytest.mark.slow

END_OF_TEXT, END_OF_TURN = 151643, 151645


def test_the_vllm_extra_resolves_to_the_tested_versions():
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--extra", "vllm"]
    command += ["--constraint", "constraints.txt", "--python-platform", "x86_64-manylinux_2_35"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"vllm==0.30.0", "trl==1.20.0", "torch==2.13.0"} <= {*done.stdout.splitlines()}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """Qwen2.5's own vocabulary, chat template and end tokens, on tiny random weights."""
    folder = tmp_path_factory.mktemp("qwen")
    vocabulary = next(Path(find_spec("dashscope").origin).parent.rglob("qwen.tiktoken"))
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=TikTokenConverter(str(vocabulary), pattern).converted()
    )
    tokenizer.add_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.eos_token, tokenizer.pad_token = "<|im_end|>", "<|endoftext|>"
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
    assert (tokenizer.pad_token_id, tokenizer.eos_token_id) == (END_OF_TEXT, END_OF_TURN)
    model = AutoModelForCausalLM.from_config(Qwen2Config(vocab_size=len(tokenizer), **SHAPES["tiny"]))
    model.generation_config.eos_token_id = [END_OF_TURN, END_OF_TEXT]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_either_of_qwens_end_tokens_ends_an_answer_as_in_training(qwen, recipe, tmp_path, monkeypatch):
    settings = recipe(f"model={qwen}", "format=think", "bppo.samples=0", "bppo.max_steps=1")
    trained = train_bppo(settings, tmp_path / "bppo")
    job = prepare(settings, "grpo", str(trained), tmp_path / "grpo")
    rewarded = grpo.build_trainer(job, grpo.prompt_rows(job)).eos_token_ids
    export(str(trained), tmp_path / "merged")
    auditors = [Auditor.load(folder) for folder in (trained, tmp_path / "merged")]
    assert all({*own.format.end_tokens} == {*rewarded} == {END_OF_TEXT, END_OF_TURN} for own in auditors)
    text = '<think>Step 0 is fine.</think><answer>{"answer": "SAFE"}</answer>'
    written = [*auditors[0].format.encode(text), END_OF_TEXT, *[100] * 5]

    def generate(self, ids, max_tokens, done):
        return next((written[:size] for size in range(1, len(written)) if done(written[:size])), written)

    monkeypatch.setattr(LocalSession, "generate", generate)
    assert [own.watch("t").step("a", "x").status for own in auditors] == ["continue"] * 2
    assert ChatModel(str(qwen)).read("Hello", 64, str) == text.partition("</think>")[2]


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
def test_either_form_of_the_rollout_address_reaches_the_server(
    recipe, tiny_model, tmp_path, monkeypatch, ending
):
    with ScriptedServer(None) as server:
        server.get = lambda path: (200 if path in ("/health", "/get_world_size") else 404, {})
        root = server.url.removesuffix("/v1")
        settings = recipe("grpo.vllm=server", f"grpo.vllm_url={root}{ending}")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        with pytest.raises(InputError, match="NCCL"):
            check_server(settings.grpo)
    assert (
        grpo.grpo_arguments(prepare(settings, "grpo", tiny_model, tmp_path))["vllm_server_base_url"] == root
    )


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [((404, 404), "no vLLM"), ((503, 503), "not ready.*503"), ((200, 404), "dev mode"), (None, "not ready")],
)
def test_a_rollout_server_that_cannot_serve_is_named(recipe, statuses, cause):
    with ScriptedServer(None) as server, dead_address() as dead:
        server.get = lambda path: (statuses[path != "/health"], {})
        settings = recipe(
            "grpo.vllm=server", f"grpo.vllm_url={server.url if statuses else dead}", "grpo.vllm_seconds=0.1"
        )
        with pytest.raises(InputError, match=cause):
            grpo.check_grpo(settings, 100)


def test_the_launcher_gives_what_trl_needs_of_a_server():
    line = load_fleet("rollouts").shell_line("policy")
    needed = (
        "VLLM_SERVER_DEV_MODE=1",
        """--weight-transfer-config '{"backend": "nccl"}'""",
        "processed_logprobs",
    )
    assert all(part in line for part in needed)
    assert "DEV_MODE" not in load_fleet("cpu").shell_line("auditor")
    with pytest.raises(InputError, match="loopback"):
        load_fleet("rollouts", ["host=0.0.0.0"])


def test_an_adapter_is_served_in_16_bits(servable_adapter, tmp_path):
    assert "--dtype bfloat16" in " ".join(export(str(servable_adapter), tmp_path / "a", adapter=True))
    assert "--dtype float32" in " ".join(export(str(servable_adapter), tmp_path / "b", True, "float32"))


@pytest.fixture
def paper(cli):
    cli("data", "simulate", "--tasks", 6, "-o", "runs.jsonl")
    settings = ["data.path=runs.jsonl", "limits.answer=16", "precision=float32", "bppo.samples=0"]
    return [*settings, "grpo.batch_size=2", "bppo.batch_size=2"]


def test_the_papers_recipe_bounds_its_samples_and_checkpoints(paper, tiny_model, tmp_path, monkeypatch):
    settings = load_recipe(
        "paper-7b", [*paper, f"model={tiny_model}", "bppo.max_steps=3", "bppo.save_every=1"]
    )
    held, remove = [], shutil.rmtree
    monkeypatch.setattr(
        shutil,
        "rmtree",
        lambda *a, **k: (held.append(len([*tmp_path.glob("out/checkpoint-*")])), remove(*a, **k)),
    )
    out = train_bppo(settings, tmp_path / "out")
    assert max(held) == 2 and not [*out.glob("checkpoint-*")]
    job = prepare(settings, "grpo", str(out), tmp_path / "grpo")
    failed = sum(run.fault_step is not None for run in job.runs)
    assert json.loads((out / "counts.json").read_text())["pairs"] == 2 * failed
    settings.grpo.max_steps, settings.grpo.length_penalty_from, settings.grpo.log_every = 2, 8, 1
    trainer, sizes = grpo.build_trainer(job, grpo.prompt_rows(job)), []
    trainer.model.register_forward_pre_hook(
        lambda _, a, k: sizes.append(len(k["input_ids"])), with_kwargs=True
    )
    trainer.train()
    assert max(sizes) == 10 < 2 * settings.grpo.samples
    logged = trainer.state.log_history[:2]
    assert [row["learning_rate"] for row in logged] == [1e-6] * 2 and trainer.loss_type == "dapo"
    assert logged[0]["rewards/soft_overlong_punishment_reward/mean"] < 0


def test_a_dry_run_refuses_what_cannot_fit(cli, paper, tiny_model, tmp_path):
    shutil.copytree(tiny_model, shape := tmp_path / "7b")
    Qwen2Config(**SHAPES["7b"]).save_pretrained(shape)
    command = [
        "train",
        "grpo",
        "--config",
        "paper-7b",
        "--dry-run",
        *paper,
        f"model={shape}",
        "limits.answer=4096",
    ]
    plan = json.loads(cli(*command, "hardware.disk_gb=300").out)
    assert plan["gpus"] == 8 and 30 < plan["gpu_memory_gb"] < 80
    assert plan["disk_gb"] == {"peak": pytest.approx(244, abs=1), "at_the_end": pytest.approx(30.5, abs=0.1)}
    assert "on each of 2 GPUs" in cli(*command, "hardware.disk_gb=300", "hardware.gpus=2", code=2).err
    assert "keep_checkpoints" in cli(*command, "hardware.disk_gb=300", "keep_checkpoints=true", code=2).err
    said = cli(*command, "hardware.disk_gb=200", code=2).err
    assert "GB of disk" in said and "keep_checkpoints" not in said
    assert plan["estimated_memory_gb"]["vllm"] == 24 and "assumed" in plan["hours_from"]


@pytest.mark.parametrize("stage", ["bppo", "grpo"])
def test_a_stage_saves_and_resumes_under_fsdp(paper, tiny_model, tmp_path, stage):
    config = yaml.safe_load((ROOT / "configs/accelerate/fsdp.yaml").read_text())
    (tmp_path / "fsdp.yaml").write_text(
        yaml.safe_dump(config | {"num_processes": 2, "mixed_precision": "no"})
    )
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", "fsdp.yaml"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", str(free_port())]
    command += [
        Path(__file__).with_name("sharded.py"),
        "train",
        stage,
        "--config",
        "paper-7b",
        "--out",
        "out",
    ]
    command += [*paper, f"model={tiny_model}", "grpo.start=base", "keep_checkpoints=true", "grpo.samples=4"]
    command += [
        f"{stage}.{setting}" for setting in ("max_steps=2", "save_every=1", "log_every=1", "warmup=0")
    ]
    # A random model's answers are all malformed, so the length penalty must tell them apart.
    command += [f"{stage}.learning_rate=0.01", "grpo.length_penalty_from=1", "limits.answer=200"]

    def train(*more):
        environment = dict(os.environ) | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        done = subprocess.run([*command, *more], env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr.partition("torch/distributed/elastic")[0][-5000:]
        assert done.stdout.count("holds 0.5 of the weights") == 2
        return weights(out), done.stderr

    out = tmp_path / "out"
    whole, _ = train()
    assert largest_difference(whole, weights(out / "checkpoint-1")) > 1e-4
    shutil.rmtree(out / "checkpoint-2")
    for finished in ("forewarn.json", "model.safetensors"):
        (out / finished).unlink()
    resumed, said = train("--resume")
    assert "resuming from" in said and largest_difference(whole, resumed) < 1e-6
    assert [row["step"] for row in read_metrics(out) if "loss" in row] == [1, 2]
    assert Auditor.load(out).audit(make_run(texts=["one"])).risks == [None]
