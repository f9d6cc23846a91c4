"""What `--dry-run` prints: token counts, and rough figures for memory and disk from the model's shape."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from forewarn.base.errors import InputError
from forewarn.models.loading import load_config
from forewarn.models.local import SAMPLING_CACHE_TOKENS, samples_at_once
from forewarn.training.policy import weight_type, with_lora
from forewarn.training.recipe import Hardware
from forewarn.training.stage import BaseJob, precision, processes

_GB = 1e9
_SHARDED = ("weights", "reference", "gradients_and_optimiser")


def dry_run_report(
    job: BaseJob, lengths: Sequence[int], largest_pass: int, scored_tokens: int
) -> dict[str, Any]:
    """`lengths` are the examples' tokens. The other two describe the largest forward pass."""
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
        "logits": scored_tokens * config.vocab_size * 12,
    }
    if job.stage == "grpo" and recipe.grpo.answers == "whole":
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
    updates = stage.updates(len(lengths))
    return {
        "stage": job.stage,
        "examples": len(lengths),
        "updates": updates,
        "tokens_per_epoch": sum(lengths),
        "tokens_in_all": round(
            sum(lengths) * (updates * stage.batch_size / len(lengths) if stage.max_steps else stage.epochs)
        ),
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
        "counts": dict(job.counts),
    }


def refuse_unfit(reports: Sequence[dict[str, Any]], hardware: Hardware, folder: Path) -> None:
    """`reports` are stages that run in turn and write under `folder`."""
    own_gpu = torch.cuda.get_device_properties(0).total_memory / _GB if torch.cuda.is_available() else None
    gpu_gb, existing = hardware.gpu_gb or own_gpu, filter(Path.exists, (folder, *folder.absolute().parents))
    free = hardware.disk_gb or shutil.disk_usage(next(existing)).free / _GB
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
                "another --out, set keep_checkpoints=false, or give the training machine's hardware.disk_gb"
            )
        free -= disk["at_the_end"]
    if causes:
        raise InputError(f"this would not fit: {'; '.join(causes)}")
