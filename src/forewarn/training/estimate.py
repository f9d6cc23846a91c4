"""What `--dry-run` prints: token counts, and rough figures for memory, disk and time."""

import math
import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import torch
from transformers import AutoModelForCausalLM, PrinterCallback, TrainerCallback

from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.models.loading import load_config
from forewarn.models.local import SAMPLING_CACHE_TOKENS, samples_at_once
from forewarn.training.policy import weight_type, with_lora
from forewarn.training.recipe import BaseRecipe, Hardware
from forewarn.training.stage import BaseJob, precision, processes

MakeTrainer = Callable[[], Any]
_GB = 1e9
_SHARDED = ("weights", "reference", "gradients_and_optimiser")
_TIMED_EXAMPLES, _LARGEST_TIMED_ON_CPU = 8, 2e9
# Weights times tokens a second: 7.6B at 3,400, as scripts/gpu_check.sh measured on an H200.
_USUAL_GPU = 2.6e13


def dry_run_report(
    job: BaseJob,
    lengths: Sequence[int],
    largest_pass: int,
    scored: int,
    make: MakeTrainer,
    is_sampled: bool = False,
) -> dict[str, Any]:
    """`lengths` are the examples' tokens. The largest forward pass has so many tokens, and so many scored."""
    recipe, stage, config = job.recipe, job.recipe.stage(job.stage), load_config(job.start)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
        weights = sum(parameter.numel() for parameter in model.parameters())
        model = with_lora(model, recipe.lora) if recipe.lora else model
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    launched = processes().num_processes
    gpus = launched if launched > 1 else recipe.hardware.gpus or 1
    # A plan for several GPUs takes a full fine-tune to be launched with FSDP.
    sharded = (
        os.environ.get("ACCELERATE_USE_FSDP") == "true" if launched > 1 else gpus > 1 and not recipe.lora
    )
    width = 2 if precision(recipe) == "bfloat16" else 4
    layers = min(
        config.num_hidden_layers, (recipe.lora and recipe.lora.top_layers) or config.num_hidden_layers
    )
    per_layer = 14 * config.hidden_size + 4 * config.intermediate_size
    per_token = (
        layers * config.hidden_size + per_layer if recipe.gradient_checkpointing else layers * per_layer
    )
    memory = {
        "weights": weights * weight_type(recipe).itemsize,
        "reference": 0 if recipe.lora else weights * 4,
        "gradients_and_optimiser": trained * 12,
        "activations": largest_pass * (per_token + largest_pass) * width,
        "logits": scored * config.vocab_size * 12,
    }
    updates, hardware, gpu_gb = stage.updates(len(lengths)), recipe.hardware, _gpu_gb(recipe)
    seen = updates * stage.batch_size if stage.max_steps else len(lengths) * stage.epochs
    tokens = read = round(sum(lengths) * seen / len(lengths))
    if is_sampled:
        # As TRL counts them: each answer with its prompt. No answer is longer than the limit.
        read = round(recipe.grpo.samples * (tokens + seen * recipe.limits.answer))
    if is_sampled and recipe.grpo.vllm and gpu_gb:
        memory["vllm"] = recipe.grpo.vllm_memory * gpu_gb * _GB * (recipe.grpo.vllm != "server")
    elif is_sampled:
        longest, samples = max(lengths) + recipe.limits.answer, stage.batch_size * recipe.grpo.samples // gpus
        cached = longest * min(samples, samples_at_once(recipe.limits.context))
        if recipe.grpo.share_prompt:
            cached = max(min(longest * samples, SAMPLING_CACHE_TOKENS), longest * recipe.grpo.samples)
        key_size = config.hidden_size * config.num_key_value_heads // config.num_attention_heads
        memory["sampling_cache"] = cached * 2 * config.num_hidden_layers * key_size * width
    per_gpu = sum(size / (gpus if sharded and name in _SHARDED else 1) for name, size in memory.items())
    # FSDP holds the embeddings and the output layer whole, with their gradients.
    per_gpu += 2 * config.vocab_size * config.hidden_size * (width + 4) * sharded
    # A checkpoint has the weights and Adam's two moments, and under FSDP the weights a second time.
    checkpoint, result = trained * (16 if sharded else 12), trained * 4
    # One more than is kept exists while it is written.
    peak_disk = checkpoint * (3 if recipe.keep_checkpoints else 2)
    room = gpu_gb * _GB if gpu_gb else psutil.virtual_memory().available * (weights < _LARGEST_TIMED_ON_CPU)
    is_here = hardware == Hardware(disk_gb=hardware.disk_gb) and max(launched, torch.cuda.device_count()) == 1
    can_run = per_gpu < room and len(lengths) >= stage.batch_size and not (is_sampled and recipe.grpo.vllm)
    if is_here and can_run:
        seconds, basis = _timed_seconds(job, lengths, make), "a few updates, timed on this machine"
    else:
        rate = hardware.tokens_per_second or _USUAL_GPU / weights
        whose = "as stated" if hardware.tokens_per_second else "assumed for an H200"
        seconds, basis = read / rate / gpus, f"{rate:,.0f} tokens a second on each GPU, {whose}"
    return {
        "stage": job.stage,
        "examples": len(lengths),
        "updates": updates,
        "tokens_per_epoch": sum(lengths),
        "tokens_in_all": tokens,
        "longest_example": max(lengths),
        "trained_parameters": trained,
        "estimated_memory_gb": {name: round(size / _GB, 2) for name, size in memory.items()}
        | {"total_unsharded": round(sum(memory.values()) / _GB, 2)},
        "gpus": gpus,
        "gpu_memory_gb": round(per_gpu / _GB, 2),
        "disk_gb": {
            "peak": round(peak_disk / _GB, 2),
            "at_the_end": round((result + 2 * checkpoint * recipe.keep_checkpoints) / _GB, 2),
        },
        "hours": float(f"{seconds / 3600:.3g}"),
        "hours_from": basis,
        "counts": dict(job.counts),
    }


class _Stopwatch(TrainerCallback):
    def __init__(self, started: float) -> None:
        self.times = [started]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.times.append(time.monotonic())
        control.should_save = control.should_evaluate = False


def _timed_seconds(job: BaseJob, lengths: Sequence[int], make: MakeTrainer) -> float:
    """A second reading is timed apart, since the reference and the frozen layers read each example once."""
    stage, stopwatch = job.recipe.stage(job.stage), _Stopwatch(job.started)
    updates, per_epoch = stage.updates(len(lengths)), math.ceil(len(lengths) / stage.batch_size)
    # One more, since the first update also pays for what is done once.
    timed = min(1 + math.ceil(_TIMED_EXAMPLES / stage.batch_size), updates, len(lengths) // stage.batch_size)
    ranks = (np.arange(count := timed * stage.batch_size) + 0.5) * len(lengths) / count
    log.info(f"Timing {timed} updates. To skip this, state hardware.tokens_per_second")
    job.recipe = job.recipe.model_copy(update={"wandb_project": None, "report_to": []})
    with TemporaryDirectory() as scratch:
        job.folder = Path(scratch)
        trainer = make()
        trainer.train_dataset = trainer.train_dataset.select(np.argsort(lengths)[ranks.astype(int)])
        trainer.args.max_steps = timed * (2 if updates > per_epoch else 1)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(stopwatch)
        trainer.train()
        for _ in range(2 * stage.keep_best):
            trainer.evaluate()
            stopwatch.times.append(time.monotonic())
    first, again, validations = np.split(np.diff(stopwatch.times), [timed, trainer.args.max_steps])
    training = first[0] + np.mean(first[1:] if timed > 1 else first) * (min(updates, per_epoch) - 1)
    validating = validations[:1].sum() + validations[1:].sum() * ((updates - 1) // stage.save_every)
    return training + again.sum() / timed * (updates - per_epoch) + validating


def _gpu_gb(recipe: BaseRecipe) -> float | None:
    own = torch.cuda.get_device_properties(0).total_memory / _GB if torch.cuda.is_available() else None
    return recipe.hardware.gpu_gb or own


def refuse_unfit(reports: Sequence[dict[str, Any]], recipe: BaseRecipe, folder: Path) -> None:
    """`reports` are stages that run in turn and write under `folder`."""
    gpu_gb, existing = _gpu_gb(recipe), filter(Path.exists, (folder, *folder.absolute().parents))
    free = recipe.hardware.disk_gb or shutil.disk_usage(next(existing)).free / _GB
    fewer = " set keep_checkpoints=false," * recipe.keep_checkpoints
    causes = []
    for report in reports:
        stage, memory, disk = report["stage"], report["gpu_memory_gb"], report["disk_gb"]
        if gpu_gb and memory > gpu_gb:
            causes.append(
                f"{stage} needs about {memory:g} GB on each of {report['gpus']} GPUs, "
                f"which have {gpu_gb:.3g}, so use more GPUs, LoRA or lower limits"
            )
        if disk["peak"] > free:
            causes.append(
                f"{stage} needs {disk['peak']:g} GB of disk and {folder} has {max(free, 0):.3g}, so choose "
                f"another --out,{fewer} or give the training machine's hardware.disk_gb"
            )
        free -= disk["at_the_end"]
    if causes:
        raise InputError(f"this would not fit: {'; '.join(causes)}")
