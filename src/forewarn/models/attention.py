"""PyTorch's attention, skipping the keys that a mask hides from a whole block of queries.

On a CPU a masked score costs as much as any other, and most of a token tree's are masked.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "sdpa_in_blocks"
BLOCK = 256


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **options: Any
) -> torch.Tensor:
    """On a CPU, plain products in bfloat16 take half the time of the fused kernel."""
    if not (query.is_cpu and value.dtype == torch.bfloat16 and mask is not None and mask.dtype == torch.bool):
        return sdpa_attention_forward(module, query, key, value, mask, **options)[0]
    hidden = value.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(value.dtype).min)
    key, value = (repeat_kv(part, query.shape[1] // key.shape[1]) for part in (key, value))
    scores = (query * options["scaling"]) @ key.transpose(2, 3) + hidden
    return (scores.softmax(-1) @ value).transpose(1, 2).contiguous()


def _in_blocks(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: Any,
    read_at: torch.Tensor | None = None,
    last_layer: int | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """`read_at` are the only places whose output is read, so `last_layer` needs no others."""
    size = query.shape[2]
    if read_at is not None and module.layer_idx == last_layer:
        read = _attend(module, query[:, :, read_at], key, value, mask[:, :, read_at], **options)
        return read.new_zeros(len(read), size, *read.shape[2:]).index_copy(1, read_at, read), None
    if mask is None or mask.dtype != torch.bool or len(query) > 1 or size <= 2 * BLOCK or not query.is_cpu:
        return _attend(module, query, key, value, mask, **options), None
    outputs = []
    for queries, rows in zip(query.split(BLOCK, 2), mask.split(BLOCK, 2), strict=True):
        seen = rows[0, 0].view(torch.uint8).amax(0).nonzero()[:, 0]
        keys, values = key.index_select(2, seen), value.index_select(2, seen)
        outputs.append(_attend(module, queries, keys, values, rows[..., seen], **options))
    return torch.cat(outputs, 1), None


AttentionInterface.register(IMPLEMENTATION, _in_blocks)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
