"""What `--dry-run` prints: token counts, and a rough figure for memory from the model's shape."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from forewarn.models.loading import load_config
from forewarn.models.local import SAMPLING_CACHE_TOKENS
from forewarn.training.policy import weight_type, with_lora
from forewarn.training.stage import BaseJob

_GB = 1e9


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
    width = 2 if recipe.precision == "bfloat16" else 4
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
    if job.stage == "grpo":
        cached = stage.batch_size * recipe.grpo.samples * (max(lengths) + recipe.limits.answer)
        cached = min(cached, SAMPLING_CACHE_TOKENS) if recipe.grpo.share_prompt else cached
        key_size = config.hidden_size * config.num_key_value_heads // config.num_attention_heads
        memory["sampling_cache"] = cached * 2 * config.num_hidden_layers * key_size * width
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
        "counts": dict(job.counts),
    }
