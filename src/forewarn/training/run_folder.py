"""A training run's folder: what it was started with, its metrics, and its complete checkpoints."""

import json
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from forewarn.auditor.folder import SETTINGS_FILE, TRAINING_FILE
from forewarn.base.errors import InputError
from forewarn.base.files.storage import FOLDER_LOCK, read_model, write_json, write_text
from forewarn.base.files.text import read_text
from forewarn.models.hub import local_base, safetensors_hash, weights_hash
from forewarn.runs.schema import Versioned
from forewarn.training.recipe import ONLY_FOR, Recipe

METRICS_FILE = "metrics.jsonl"
LEFTOVER = f".{TRAINING_FILE}."
_LIBRARIES = ("forewarn", "torch", "transformers", "trl", "peft", "accelerate", "datasets")

# A run that was begun before this was recorded has nothing to compare.
_ALL_WEIGHTS = "starting model or its base"
# These change no weight, so a resumed run may have others.
_FREE_SETTINGS = ("hardware.", "keep_checkpoints", "report_to", "grpo.vllm_seconds")
# A setting that is gone, with the value that still describes how a run trains.
_FORMER_SETTINGS = {"grpo.prompts": "any"}


class Manifest(Versioned):
    config: dict[str, Any]
    hashes: dict[str, str]
    versions: dict[str, str]


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _is_leftover(path: Path) -> bool:
    """Of a run that was killed before it had written anything."""
    return path.name == FOLDER_LOCK or path.name.startswith(LEFTOVER)


def refuse_if_used(folder: Path, resume: bool) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder for --out")
    used = folder.is_dir() and not all(map(_is_leftover, folder.iterdir()))
    if used and not (folder / TRAINING_FILE).is_file():
        raise InputError(f"{folder} holds other files; choose an empty folder for --out")
    if used and not resume:
        raise InputError(
            f"{folder} already holds a run; add --resume to go on with it, or choose another --out"
        )


def starting_hashes(model: str) -> dict[str, str]:
    has_more = local_base(model) or any(Path(model).glob("pytorch_model*.bin"))
    return {"starting model": safetensors_hash(model)} | (
        {_ALL_WEIGHTS: weights_hash(model)} if has_more else {}
    )


def claim(folder: Path, config: dict[str, Any], hashes: dict[str, str], write: bool = True) -> None:
    """Record what a new run starts with, or check that a resumed one has the same."""
    path = folder / TRAINING_FILE
    if not path.is_file():
        if write:
            # The loop needs none of the training libraries for a learned auditor.
            versions = {name: found.version for name in _LIBRARIES for found in distributions(name=name)}
            write_json(path, Manifest(config=config, hashes=hashes, versions=versions).model_dump())
        return
    stored = read_model(path, Manifest)
    before = flattened(stored.config)
    now = {key: value for key, value in _FORMER_SETTINGS.items() if key in before} | flattened(config)
    # A run that was begun before a setting existed ran with its default.
    later = flattened(Recipe(model="any").model_dump(exclude={"model", "lora"}))
    later |= {"grpo.vllm_correction": "sequence_mask"} if before.get("grpo.vllm") else {}
    before = {key: value for key, value in later.items() if key in now} | before
    # A run may have been begun with a setting that its format never used, and that is refused now.
    unused = [key for name, keys in ONLY_FOR.items() if name != now.get("format", name) for key in keys]
    changes = [
        f"{key} was {before.get(key)}, now {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key) and key not in unused and not key.startswith(_FREE_SETTINGS)
    ]
    changes += [
        f"the {name} changed"
        for name in stored.hashes | hashes
        if stored.hashes.get(name) != hashes.get(name) and (name in stored.hashes or name != _ALL_WEIGHTS)
    ]
    if changes:
        raise InputError(
            f"cannot resume {folder}: {'; '.join(changes)}; restore that or choose another --out"
        )


def last_checkpoint(folder: Path) -> Path | None:
    """A checkpoint gets its settings file last, so one that a kill cut short is passed over."""
    complete = [path.parent for path in folder.glob(f"checkpoint-*/{SETTINGS_FILE}")]
    return max(complete, key=checkpoint_step, default=None)


def checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The logged rows, less a last one that a kill cut short."""
    path = folder / METRICS_FILE
    return [json.loads(line) for line in read_text(path).split("\n")[:-1]] if path.is_file() else []


def rewind_metrics(folder: Path, step: int) -> None:
    kept = [row for row in read_metrics(folder) if row["step"] <= step]
    write_text(folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in kept))
