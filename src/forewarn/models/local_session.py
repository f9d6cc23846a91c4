"""One run's key-value cache, for a model in this process."""

import copy
import inspect
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import DynamicCache, LlamaForCausalLM

from forewarn.base.errors import first_line
from forewarn.models.interface import ModelFailure, Usage

# Recent transformers renamed this argument, and `trl[vllm]` may install an earlier one.
CACHE = "cache" if "cache" in inspect.signature(LlamaForCausalLM.forward).parameters else "past_key_values"
_SHORT_ANSWER, _GUESSED_TOKENS = 64, 10


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


def _what_followed(last: list[int], earlier: list[int]) -> list[int]:
    """The tokens after the latest place where these two tokens stand together."""
    found = (end for end in range(len(earlier) - 1, 1, -1) if earlier[end - 2 : end] == last)
    return earlier[next(found, len(earlier)) :]


class LocalSession:
    """Keeps the keys and values of the last prompt, and encodes only where the next one differs."""

    def __init__(self, model: Any, count: Callable[[Usage], None], said: deque[int]) -> None:
        """`said` holds the model's recent answers, in any session."""
        self.ids: list[int] = []
        self.bytes = 0
        # For a vision model: the prompt's images, and the position at which their tokens end.
        self.pixels, self.images_end = dict[str, Any](), 0
        self._model, self._count, self._said = model, count, said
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
        """Greedy. Short answers repeat each other and the prompt, so a pass also checks a guess at more."""
        answer: list[int] = []
        is_short = max_tokens <= _SHORT_ANSWER
        earlier = [*ids[self.images_end :], *self._said.copy()] if is_short else []
        is_whole = max_tokens < 1
        while not is_whole:
            so_far, before = [*ids, *answer], len(answer)
            guess = _what_followed(so_far[-2:], earlier)[: min(_GUESSED_TOKENS, max_tokens - before - 1)]
            ends = range(len(so_far) - 1, len(so_far) + len(guess))
            scores, kept, seconds = self._forward(so_far + guess, ends)
            for token, guessed in zip(scores.argmax(-1).tolist(), [*guess, None], strict=True):
                answer.append(token)
                if (is_whole := len(answer) == max_tokens or done(answer)) or token != guessed:
                    break
            new = len(answer) - before
            self._count(Usage(0, 0, 0, new, seconds) if before else Usage(1, len(ids), kept, new, seconds))
        self._said.extend([*ids[-2:], *answer])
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
