"""One run's key-value cache, for a model in this process."""

import copy
import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import DynamicCache, LlamaForCausalLM

from forewarn.base.errors import first_line
from forewarn.models.interface import ModelFailure, Usage

# Recent transformers renamed this argument, and `trl[vllm]` may install an earlier one.
CACHE = "cache" if "cache" in inspect.signature(LlamaForCausalLM.forward).parameters else "past_key_values"


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


class LocalSession:
    """Keeps the keys and values of the last prompt, and encodes only where the next one differs."""

    def __init__(self, model: Any, count: Callable[[Usage], None]) -> None:
        self.ids: list[int] = []
        self.bytes = 0
        # For a vision model: the prompt's images, and the position at which their tokens end.
        self.pixels, self.images_end = dict[str, Any](), 0
        self._model, self._count = model, count
        self._cache = DynamicCache()

    def fork(self) -> "LocalSession":
        """Shares the tensors, which is safe because the cache replaces them and never writes into them."""
        twin = copy.copy(self)
        twin._cache = copy.copy(self._cache)
        twin._cache.layers = [copy.copy(layer) for layer in self._cache.layers]
        return twin

    def logits(
        self, ids: Sequence[int], positions: Sequence[int], tokens: Sequence[int]
    ) -> list[list[float]]:
        scores, kept, seconds = self._forward(ids, positions)
        self._count(Usage(1, len(ids), kept, len(positions), seconds))
        return scores[:, list(tokens)].float().tolist()

    def generate(self, ids: Sequence[int], max_tokens: int, done: Callable[[list[int]], bool]) -> list[int]:
        answer: list[int] = []
        while len(answer) < max_tokens and not (answer and done(answer)):
            so_far = [*ids, *answer]
            scores, kept, seconds = self._forward(so_far, [len(so_far) - 1])
            self._count(Usage(0, 0, 0, 1, seconds) if answer else Usage(1, len(ids), kept, 1, seconds))
            answer.append(int(scores.argmax()))
        return answer

    @torch.inference_mode()
    def _forward(self, ids: Sequence[int], positions: Sequence[int]) -> tuple[torch.Tensor, int, float]:
        """The logits, the number of tokens found in the cache, and the pass's seconds."""
        shared = min(shared_length(self.ids, ids), min(positions))
        kept, pixels = (shared, {}) if shared >= self.images_end else (0, self.pixels)
        if kept == 0:
            self._cache = DynamicCache()
        elif kept < len(self.ids):
            self._cache.crop(kept - len(self.ids))
        # A pass that is interrupted leaves the cache half updated.
        self.ids = []
        device = self._model.device
        new, wanted = torch.tensor([ids[kept:]], device=device), torch.tensor(positions, device=device) - kept
        started = time.perf_counter()
        try:
            output = self._model(
                input_ids=new, **{CACHE: self._cache}, use_cache=True, logits_to_keep=wanted, **pixels
            )
            scores = output.logits[0].cpu()
        except RuntimeError as error:
            raise ModelFailure(first_line(error)) from error
        seconds = time.perf_counter() - started
        self.ids = list(ids)
        self.bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in self._cache.layers)
        return scores, kept, seconds
