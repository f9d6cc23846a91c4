"""Finding a model's files, in a folder or on the Hugging Face hub, and telling when they change."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forewarn.base.errors import InputError

ADAPTER_FILE = "adapter_config.json"
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_SETTINGS = ("*config.json", "tokenizer*", "vocab*", "merges.txt", "*tokens*.json", "*.jinja")


def is_hub_name(name: str) -> bool:
    parts = name.split("/")
    return len(parts) <= 2 and not name.startswith(("/", ".", "~")) and not Path(parts[0]).exists()


def find_file(model: str, filename: str) -> Path | None:
    if Path(model).is_dir():
        path = Path(model, filename)
        return path if path.is_file() else None
    if not is_hub_name(model):
        raise InputError(
            f"the model folder {model} does not exist; give a model folder or a Hugging Face name"
        )
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    try:
        return Path(hf_hub_download(model, filename))
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError):
        return None


def local_base(model: str) -> str | None:
    """What a local adapter says that its base model is."""
    with suppress(OSError, ValueError, AttributeError):
        base = json.loads(Path(model, ADAPTER_FILE).read_bytes()).get("base_model_name_or_path")
        if base and isinstance(base, str) and Path(base).resolve() != Path(model).resolve():
            return base
    return None


def _files(model: str, patterns: Sequence[str]) -> list[Path]:
    """The matching files in the model's folder, and then in its base model's."""
    folders = [Path(name) for name in (model, local_base(model)) if name]
    return [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]


def _hash(model: str, files: Sequence[Path], *names: str) -> str:
    digest = hashlib.sha256(("" if Path(model).is_dir() else model).encode() + "".join(names).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def safetensors_hash(model: str) -> str:
    """A hash of the folder's own safetensors, without its base's. Training runs record it."""
    return _hash(model, sorted(Path(model).glob("*.safetensors")))


def weights_hash(model: str) -> str:
    """A hash of a local model's weights and its base's. A hub model is known by its name."""
    return _hash(model, _files(model, _WEIGHTS))


def model_hash(model: str) -> str:
    """Changes with anything that could change an output: weights, settings, tokenizer or hub revision."""
    revisions = [_revision(name) for name in (model, local_base(model)) if name and not Path(name).is_dir()]
    return _hash(model, _files(model, _WEIGHTS + _SETTINGS), *revisions)


def file_stamps(model: str) -> list[tuple[Path, int, int]]:
    """The size and time of each file in `model_hash`, to notice a change without hashing."""
    stats = ((path, path.stat()) for path in _files(model, _WEIGHTS + _SETTINGS))
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def _revision(name: str) -> str:
    """The hub revision that was last downloaded, or an empty string."""
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        for filename in ("config.json", ADAPTER_FILE):
            if isinstance(found := try_to_load_from_cache(name, filename), str):
                return Path(found).parent.name
    return ""
