"""Loading Hugging Face models and adapters, with one-line errors."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from forewarn.base.errors import InputError, first_line
from forewarn.models.attention import IMPLEMENTATION
from forewarn.models.hub import ADAPTER_FILE, find_file, is_hub_name


@contextmanager
def loading(name: str, noun: str = "model") -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    # On a GPU, transformers would otherwise fetch kernels from the hub unasked, and fail without a network.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"cannot load the {noun} {name!r} ({first_line(error)}); give a folder or a Hugging Face name"
        ) from None


def adapter_base(name: str) -> str | None:
    """The base model of an adapter, or None for full weights."""
    with loading(name):
        if not (config := find_file(name, ADAPTER_FILE)):
            return None
        if not (base := json.loads(config.read_text(encoding="utf-8")).get("base_model_name_or_path")):
            raise ValueError("its adapter_config.json names no base model")
    if not (Path(base).is_dir() or is_hub_name(base)):
        raise InputError(
            f"{name} is an adapter for the model in {base}, which is not there; "
            f"move that back, or put its new place under base_model_name_or_path in {config}"
        )
    return base


def load_config(name: str) -> Any:
    with loading(name):
        return AutoConfig.from_pretrained(adapter_base(name) or name)


def context_size(config: Any) -> int:
    """How far back every layer can see. Packed passes and cache rewinds need full attention."""
    return min(config.max_position_embeddings, getattr(config, "sliding_window", None) or 2**31)


def load_tokenizer(name: str) -> Any:
    load_config(name)
    with loading(name):
        owner = name if find_file(name, "tokenizer_config.json") else adapter_base(name) or name
        return with_end_tokens(AutoTokenizer.from_pretrained(owner), name)


def with_end_tokens(tokenizer: Any, name: str) -> Any:
    """Stores the model's end tokens, as generation and TRL use them, on its tokenizer for `end_tokens`."""
    weights = adapter_base(name) or name
    has_own = find_file(weights, "generation_config.json")
    listed = (
        GenerationConfig.from_pretrained(weights)
        if has_own
        else GenerationConfig.from_model_config(load_config(name))
    ).eos_token_id
    tokenizer.model_end_tokens = [listed] if isinstance(listed, int) else list(listed or ())
    return tokenizer


def load_model(name: str, dtype: torch.dtype, trainable: bool = False) -> Any:
    base = adapter_base(name)
    source = base or name
    with loading(source):
        # An absolute path lets an adapter find its base from any working folder.
        location = str(Path(source).resolve()) if Path(source).is_dir() else source
        # Packed passes give a boolean mask, which only this attention reads correctly.
        model = AutoModelForCausalLM.from_pretrained(
            location, dtype=dtype, attn_implementation=IMPLEMENTATION
        )
    if base is None:
        return model
    from peft import PeftModel

    with loading(name):
        return PeftModel.from_pretrained(model, name, is_trainable=trainable)
