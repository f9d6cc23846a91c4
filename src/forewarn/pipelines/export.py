"""Export an auditor or a judge to a folder that vLLM loads: merged weights, or the adapter alone."""

import json
import shutil
from pathlib import Path
from typing import Any

from forewarn.auditor.folder import Settings, is_judge, read_settings, settings_file, write_settings
from forewarn.auditor.serving import probe_prompts
from forewarn.base.errors import InputError, first_line
from forewarn.base.files.storage import drafted_folder, located
from forewarn.base.files.text import read_text
from forewarn.base.progress import log
from forewarn.evaluation import tables
from forewarn.models.hub import ADAPTER_FILE, find_file, is_hub_name
from forewarn.router.judge_folder import read_judge_settings

DTYPES = ("float32", "bfloat16", "float16")
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def vllm_rank(adapter: str) -> int:
    """The smallest --max-lora-rank that holds an adapter."""
    config = find_file(adapter, ADAPTER_FILE)
    try:
        rank = int(json.loads(config.read_text(encoding="utf-8"))["r"]) if config else None
    except (ValueError, LookupError, TypeError):
        rank = None
    if rank is None:
        raise InputError(f"{adapter} is not a LoRA adapter; make one with `forewarn export --adapter`")
    if rank > _VLLM_RANKS[-1]:
        raise InputError(f"vLLM takes no adapter of rank {rank}; export {adapter} merged")
    return next(allowed for allowed in _VLLM_RANKS if allowed >= rank)


def export(
    model: str, out: Path, adapter: bool = False, dtype: str | None = None, scores: Path | None = None
) -> list[str]:
    """Returns the command that serves it. A GPU's LoRA kernels need 16 bits, so an adapter gets them."""
    if adapter and dtype == "float32":
        log.warning("warning: only a CPU serves an adapter in float32; for a GPU, leave out --dtype")
    dtype = dtype or ("bfloat16" if adapter else "float32")
    if dtype not in DTYPES:
        raise InputError(f"no dtype {dtype!r}; choose from {', '.join(DTYPES)}")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is already in use; choose a new folder")
    name = "judge" if (stored := settings_file(model)) and is_judge(stored) else "auditor"
    if (settings := (read_judge_settings if name == "judge" else read_settings)(model)) is None:
        raise InputError(f"{model} is not an auditor or a judge; give a folder that `forewarn train` made")
    if isinstance(settings, Settings) and not settings.is_language_model:
        raise InputError(
            f"{model} has a `{settings.scorer}` scorer, and vLLM runs only language models; "
            "give the folder to `forewarn serve` as it is"
        )
    import torch

    from forewarn.models.fingerprint import is_small, save_fingerprint
    from forewarn.models.loading import adapter_base, load_model, load_tokenizer

    card = _card(model, settings, scores)
    base, out = adapter_base(model), out.resolve()
    if adapter and base is None:
        raise InputError(f"{model} is a full fine-tune, so it has no adapter; leave out --adapter")
    config = find_file(model, ADAPTER_FILE) if adapter else None
    if config and json.loads(config.read_bytes()).get("layer_replication"):
        raise InputError(f"vLLM cannot drop layers of a base, as {model} does; leave out --adapter")
    command = ["vllm", "serve", str(out), "--served-model-name", name]
    if adapter:
        command = ["vllm", "serve", str(base), "--enable-lora", "--lora-modules", f"{name}={out}"]
        command += ["--max-lora-rank", str(vllm_rank(model))]
    tokenizer = load_tokenizer(model)
    with drafted_folder(out) as draft:
        if adapter:
            for part in (ADAPTER_FILE, "adapter_model.safetensors"):
                if not (path := find_file(model, part)):
                    raise InputError(f"{model} has no {part}; restore the file")
                shutil.copy(path, draft / part)
            # An adapter is exported on machines that could not hold a large base.
            loaded, small = None, is_small(model)
            if small or torch.cuda.is_available():
                loaded = load_model(model, torch.float32 if small else torch.bfloat16)
        else:
            # Merged in float32, so that the update is rounded once at most.
            loaded = load_model(model, torch.float32)
            loaded = (loaded.merge_and_unload() if base else loaded).to(getattr(torch, dtype))
            if kinds := getattr(loaded.config, "layer_types", None):
                # PEFT leaves this list whole when `lora.depth` drops layers.
                loaded.config.layer_types = kinds[: loaded.config.num_hidden_layers]
            loaded.save_pretrained(draft)
        if loaded is not None:
            save_fingerprint(loaded, probe_prompts(settings, tokenizer), draft)
        tokenizer.save_pretrained(draft)
        write_settings(draft, settings)
        card.save(draft / "README.md")
    # Left to itself, vLLM would cast float32 down, and on a CPU cache in blocks longer than many steps.
    command += ["--dtype", dtype, "--block-size", "32", "--max-model-len", str(settings.limits.context)]
    return [*command, "--enable-prompt-tokens-details", "--host", "127.0.0.1", "--port", "8001"]


def _card(model: str, settings: Any, scores: Path | None) -> Any:
    """The quickstart leaves its auditor's scores beside it. They lapse when the threshold changes."""
    from huggingface_hub import ModelCard, ModelCardData

    plain, folder = ModelCard(settings.card()), Path(model).resolve()
    base = settings.base_model if settings.base_model and is_hub_name(settings.base_model) else None
    data = ModelCardData(tags=plain.data["tags"], base_model=base)
    with located(str(file := scores or folder.with_name("metrics.json"))):
        found = (
            json.loads(read_text(file)) if scores or (folder.name == "auditor" and file.exists()) else None
        )
        holds = found is not None and (found["threshold"] == settings.threshold or scores)
        parts = {"text": plain.text, "scores": holds and found, "tables": tables, "settings": settings}
        return ModelCard.from_template(data, str(Path(__file__).with_name("card.md")), **parts)


def upload(folder: Path, repository: str) -> None:
    """To Hugging Face. A new repository is private, and one that exists stays as it is."""
    from huggingface_hub import HfApi

    try:
        address = HfApi().create_repo(repository, private=True, exist_ok=True)
        HfApi().upload_folder(repo_id=address.repo_id, folder_path=folder)
    except Exception as error:
        remedy = f"run `hf auth login` if need be, and then `hf upload --private {repository} {folder}`"
        raise InputError(f"{folder} is written, but not uploaded ({first_line(error)}); {remedy}") from None
    log.info(f"Uploaded to {address}")
