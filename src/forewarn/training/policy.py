"""The model to train, loaded so that TRL's reference is the model that the stage starts from."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import set_seed

from forewarn.models.loading import adapter_base, load_model
from forewarn.training.recipe import BaseRecipe, Lora
from forewarn.training.stage import BaseJob, precision, processes

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def weight_type(recipe: BaseRecipe) -> torch.dtype:
    """Weights that train stay in float32, because bfloat16 would round small updates away."""
    return torch.bfloat16 if recipe.lora and precision(recipe) == "bfloat16" else torch.float32


def with_lora(model: Any, lora: Lora) -> Any:
    depth = min(whole := model.config.num_hidden_layers, lora.depth or whole)
    layers = list(range(max(0, depth - (lora.top_layers or depth)), depth))
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=_PROJECTIONS,
        layers_to_transform=layers,
        layer_replication=[(0, depth)] if depth < whole else None,
        task_type="CAUSAL_LM",
    )
    return get_peft_model(model, config)


def load_policy(job: BaseJob) -> Any:
    lora, start, dtype = job.recipe.lora, job.start, weight_type(job.recipe)
    is_adapter = adapter_base(start) is not None
    if lora and is_adapter:
        # TRL freezes a copy of this adapter as the reference.
        return load_model(start, dtype, trainable=True)
    if lora:
        set_seed(job.recipe.seed)
        return with_lora(load_model(start, dtype), lora)
    if is_adapter:
        # TRL reloads the reference from the model's path, which after a merge in memory is the bare base.
        merged = job.folder / "anchor"
        if processes().is_main_process:
            load_model(start, dtype).merge_and_unload().save_pretrained(merged)
        processes().wait_for_everyone()
        start = str(merged)
    return load_model(start, dtype)
