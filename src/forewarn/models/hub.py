"""Finding a file in a model folder or on the Hugging Face hub."""

import hashlib
from pathlib import Path

from forewarn.errors import InputError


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


def weights_hash(model: str) -> str:
    """Tells one local model from another. A hub model is known by its name."""
    digest = hashlib.sha256(b"" if Path(model).is_dir() else model.encode())
    for path in sorted(Path(model).glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
