"""A model in this process."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import DynamicCache, LlamaForCausalLM

from forewarn.errors import first_line
from forewarn.models.interface import ModelFailure
from forewarn.models.loading import adapter_base, load_model, load_tokenizer

# Recent transformers renamed this argument, and `trl[vllm]` may install an earlier one.
_CACHE = "cache" if "cache" in inspect.signature(LlamaForCausalLM.forward).parameters else "past_key_values"

SAMPLING_CACHE_TOKENS = 2**17
"""Samples are drawn in batches whose key-value cache stays within this: 7.5 GB for Qwen2.5-7B."""


class LocalSession:
    """Keeps the keys and values of the last prompt, and encodes only where the next one differs."""

    def __init__(self, model: Any) -> None:
        self.tokens_encoded = 0
        self._model = model
        self._ids: list[int] = []
        self._cache = DynamicCache()

    def logits(
        self, ids: Sequence[int], positions: Sequence[int], tokens: Sequence[int]
    ) -> list[list[float]]:
        return self._forward(ids, positions)[:, list(tokens)].float().tolist()

    def generate(self, ids: Sequence[int], max_tokens: int, done: Callable[[list[int]], bool]) -> list[int]:
        answer: list[int] = []
        while len(answer) < max_tokens and not (answer and done(answer)):
            so_far = [*ids, *answer]
            answer.append(int(self._forward(so_far, [len(so_far) - 1]).argmax()))
        return answer

    @torch.inference_mode()
    def _forward(self, ids: Sequence[int], positions: Sequence[int]) -> torch.Tensor:
        reusable = min(len(self._ids), min(positions))
        kept = next((index for index in range(reusable) if ids[index] != self._ids[index]), reusable)
        if kept == 0:
            self._cache = DynamicCache()
        elif kept < len(self._ids):
            self._cache.crop(kept - len(self._ids))
        # A pass that is interrupted leaves the cache half updated.
        self._ids = []
        device = self._model.device
        try:
            output = self._model(
                input_ids=torch.tensor([ids[kept:]], device=device),
                **{_CACHE: self._cache},
                use_cache=True,
                logits_to_keep=torch.tensor(positions, device=device) - kept,
            )
        except RuntimeError as error:
            raise ModelFailure(first_line(error)) from error
        self._ids = list(ids)
        self.tokens_encoded += len(ids) - kept
        return output.logits[0]


class LocalModel:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer

    @classmethod
    def load(cls, name: str) -> "LocalModel":
        tokenizer = load_tokenizer(name)
        if torch.cuda.is_available():
            # Merging an adapter into bfloat16 weights would round small updates away.
            return cls(load_model(name, torch.bfloat16).cuda(), tokenizer)
        model = load_model(name, torch.float32)
        return cls(model.merge_and_unload() if adapter_base(name) else model, tokenizer)

    def session(self) -> LocalSession:
        return LocalSession(self.model)


@torch.no_grad()
def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    count: int,
    max_tokens: int,
    stop: Sequence[int],
    temperature: float,
    top_p: float,
) -> list[list[int]]:
    """Sample `count` answers to each prompt from one pass over it. Each keeps its stop token, if any."""
    width = max(map(len, prompts))
    if len(prompts) > 1 and len(prompts) * count * (width + max_tokens) > SAMPLING_CACHE_TOKENS:
        halves = (prompts[: len(prompts) // 2], prompts[len(prompts) // 2 :])
        return [
            row for half in halves for row in sample(model, half, count, max_tokens, stop, temperature, top_p)
        ]
    ids = torch.tensor([[stop[0]] * (width - len(row)) + list(row) for row in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts], device=model.device)
    cache = DynamicCache()
    model(
        input_ids=ids[:, :-1],
        attention_mask=mask[:, :-1],
        position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, :-1],
        **{_CACHE: cache},
        use_cache=True,
        logits_to_keep=1,
    )
    cache.batch_repeat_interleave(count)
    sampled = model.generate(
        input_ids=ids.repeat_interleave(count, 0),
        attention_mask=mask.repeat_interleave(count, 0),
        **{_CACHE: cache},
        use_cache=True,
        max_new_tokens=max_tokens,
        do_sample=True,
        temperature=temperature,
        top_p=top_p,
        # A model's own generation config may set these, which would bias the samples.
        top_k=0,
        repetition_penalty=1.0,
        eos_token_id=list(stop),
        pad_token_id=stop[0],
    )
    answers = sampled[:, width:].tolist()
    return [
        row[: next((end for end, token in enumerate(row, 1) if token in stop), len(row))] for row in answers
    ]
