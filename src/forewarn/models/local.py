"""A Hugging Face language model that runs in this process, and sampling from it."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache

from forewarn.models.interface import Usage
from forewarn.models.loading import adapter_base, load_model, load_tokenizer
from forewarn.models.local_session import CACHE, LocalSession
from forewarn.models.prefix_cache import PrefixCache

SAMPLING_CACHE_TOKENS = 2**17
"""Samples are drawn in batches whose key-value cache stays within this: 7.5 GB for Qwen2.5-7B."""
PREFIX_CACHE_BYTES = 2 * 10**9
_REMEMBERED_TOKENS = 2048


class _WideLinear(torch.nn.Linear):
    """PyTorch's usual library leaves out AMD's AVX-512. oneDNN uses it, and is twice as fast there."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        if hidden.shape[-2] == 1 or not torch.is_inference_mode_enabled():
            return super().forward(hidden)
        return torch.nn.functional.linear(hidden.to_mkldnn(), self.weight, self.bias).to_dense()


class LocalModel:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        self.usage = Usage()
        self.prefix_cache = PrefixCache(self.session, PREFIX_CACHE_BYTES)
        self._counting = threading.Lock()
        self._said = deque[int](maxlen=_REMEMBERED_TOKENS)

    @classmethod
    def load(cls, name: str) -> "LocalModel":
        tokenizer = load_tokenizer(name)
        if torch.cuda.is_available():
            # Merging an adapter into bfloat16 weights would round small updates away.
            return cls(load_model(name, torch.bfloat16).cuda(), tokenizer)
        model = load_model(name, torch.float32)
        model = model.merge_and_unload() if adapter_base(name) else model
        if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
            for layer in (part for part in model.modules() if type(part) is torch.nn.Linear):
                layer.__class__ = _WideLinear
        return cls(model, tokenizer)

    def session(self) -> LocalSession:
        return LocalSession(self.model, self.count, self._said)

    def shared_session(self) -> PrefixCache:
        return self.prefix_cache

    def check_health(self) -> None:
        """A model in this process is up whenever the process is."""

    def count(self, usage: Usage) -> None:
        with self._counting:
            self.usage += usage


def samples_at_once(context: int) -> int:
    return max(1, SAMPLING_CACHE_TOKENS // context)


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
        **{CACHE: cache},
        use_cache=True,
        logits_to_keep=1,
    )
    cache.batch_repeat_interleave(count)
    sampled = model.generate(
        input_ids=ids.repeat_interleave(count, 0),
        attention_mask=mask.repeat_interleave(count, 0),
        **{CACHE: cache},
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
