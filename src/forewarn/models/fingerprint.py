"""A model's predictions for a few fixed prompts, used to check that a server runs the same weights."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from forewarn.base.files.storage import read_model, write_json
from forewarn.models.hub import find_file, weights_hash
from forewarn.models.loading import load_config, load_model
from forewarn.runs.schema import Versioned

FINGERPRINT_FILE = "fingerprint.json"
_TOKENS = 5
_SMALL_MODEL = 5e8


class Fingerprint(Versioned):
    weights: str
    prompts: list[list[int]]
    likeliest: list[dict[int, float]]
    """After each prompt, the likeliest tokens with their log-probabilities."""

    def distance(self, served: Callable[[list[int]], dict[int, float]]) -> tuple[float, float]:
        """The mean gap in log-probability, and the share of the tokens that are not in the server's top."""
        gaps, absent = [], []
        for prompt, likeliest in zip(self.prompts, self.likeliest, strict=True):
            top = served(prompt)
            gaps += [abs(top.get(token, min(top.values())) - score) for token, score in likeliest.items()]
            absent += [token not in top for token in likeliest]
        return fmean(gaps), fmean(absent)


@torch.no_grad()
def measured(model: Any, prompts: Sequence[list[int]], folder: str) -> Fingerprint:
    likeliest = []
    for prompt in prompts:
        logits = model.eval()(input_ids=torch.tensor([prompt], device=model.device), logits_to_keep=1).logits
        top = logits[0, -1].float().log_softmax(-1).topk(_TOKENS)
        likeliest.append(dict(zip(top.indices.tolist(), top.values.tolist(), strict=True)))
    return Fingerprint(weights=weights_hash(folder), prompts=list(prompts), likeliest=likeliest)


def is_small(name: str) -> bool:
    """Whether loading it costs seconds on any machine. The count of its weights is rough."""
    config = load_config(name)
    parameters = config.hidden_size * (12 * config.hidden_size * config.num_hidden_layers + config.vocab_size)
    return parameters < _SMALL_MODEL


def save_fingerprint(model: Any, prompts: Sequence[list[int]], folder: Path) -> None:
    write_json(folder / FINGERPRINT_FILE, measured(model, prompts, str(folder)).model_dump())


def fingerprint_of(name: str, prompts: Sequence[list[int]]) -> Fingerprint | None:
    """The stored one, unless the folder's weights have changed since. A small model is run instead."""
    has_weights = any(Path(name).glob("*.safetensors"))
    if path := find_file(name, FINGERPRINT_FILE):
        stored = read_model(path, Fingerprint)
        if not has_weights or stored.weights == weights_hash(name):
            return stored
    if has_weights and is_small(name):
        return measured(load_model(name, torch.float32), prompts, name)
    return None
