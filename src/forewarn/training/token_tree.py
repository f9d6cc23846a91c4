"""Many token sequences in one pass, with every shared prefix encoded once.

The sequences form a tree. Its nodes are laid out in a row, parents first. Each attends only to its
ancestors and has its depth as its position, so it is computed just as in its own sequence.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import extract_model_from_parallel
from torch.nn.functional import linear

ROOT = -1
_PLACE_BY_PLACE = ("self_attn.q_proj", "self_attn.o_proj", "mlp")


class TokenTree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self._nodes: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, ids: Iterable[int], parent: int = ROOT) -> list[int]:
        """The node of each token of a sequence that follows `parent`."""
        path = []
        for token in ids:
            node = self._nodes.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
            path.append(parent := node)
        return path

    def add_answer(self, prompt: Sequence[int], answer: Sequence[int]) -> list[int]:
        """The node that predicts each token of the answer."""
        return self.add([*prompt, *answer[:-1]])[len(prompt) - 1 :][: len(answer)]


def tree_logits(
    model: Any,
    tokens: Sequence[int],
    parents: Sequence[int],
    nodes: Sequence[int],
    device: torch.device,
    only: Sequence[int] = (),
) -> tuple[torch.Tensor, dict[int, int]]:
    """Next-token logits at `nodes` alone, and each node's row in them. With `only`, of just those tokens."""
    size = len(tokens)
    visible = np.zeros((size, size), dtype=bool)
    depths = [0] * size
    for node, parent in enumerate(parents):
        if parent != ROOT:
            visible[node, : parent + 1] = visible[parent, : parent + 1]
            depths[node] = depths[parent] + 1
        visible[node, node] = True
    rows = {node: row for row, node in enumerate(dict.fromkeys(nodes))}
    wanted = torch.tensor(list(rows), dtype=torch.long, device=device)
    with _last_layer_only_at(model, wanted), _head_only_for(model, only):
        output = model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([depths], device=device),
            attention_mask=torch.from_numpy(visible)[None, None].to(device),
            logits_to_keep=wanted,
            read_at=wanted,
            # A layer's own config does not know that `lora.depth` has dropped those above it.
            last_layer=extract_model_from_parallel(model).config.num_hidden_layers - 1,
            use_cache=False,
        )
    return output.logits[0].float(), rows


@contextmanager
def _head_only_for(model: Any, tokens: Sequence[int]) -> Iterator[None]:
    """The output layer is the largest, and a verdict needs two of its rows."""
    head, rows = extract_model_from_parallel(model).get_output_embeddings(), list(tokens)
    with ExitStack() as changes:
        if rows and isinstance(head, torch.nn.Linear):
            # FSDP gathers the weights only when the layer is called.
            vars(head)["forward"] = lambda hidden: linear(
                hidden, head.weight[rows], None if head.bias is None else head.bias[rows]
            )
            changes.callback(delattr, head, "forward")
        elif rows:
            # One with an adapter is more than its weights, so it runs whole.
            changes.enter_context(head.register_forward_hook(lambda _, __, logits: logits[..., rows]))
        yield


@contextmanager
def _last_layer_only_at(model: Any, nodes: torch.Tensor) -> Iterator[None]:
    """Nothing attends to the last layer's output, so of other places it needs only the keys and values."""
    shapes = []

    def gather(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        shapes.append(inputs[0].shape[:2])
        return inputs[0][:, nodes]

    def scatter(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
        return output.new_zeros(*shapes.pop(), output.shape[2]).index_copy(1, nodes, output)

    layers = getattr(extract_model_from_parallel(model).get_decoder(), "layers", [])
    with ExitStack() as hooks:
        # A checkpointed layer runs again in the backward pass, after these hooks are gone.
        for last in (layer for layer in layers[-1:] if not getattr(layer, "gradient_checkpointing", True)):
            for name, part in last.named_modules():
                if name in _PLACE_BY_PLACE:
                    hooks.enter_context(part.register_forward_pre_hook(gather))
                    hooks.enter_context(part.register_forward_hook(scatter))
        yield
