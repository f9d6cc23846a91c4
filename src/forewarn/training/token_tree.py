"""Many token sequences in one pass, with every shared prefix encoded once.

The sequences form a tree. Its nodes are laid out in a row, parents first. Each attends only to its
ancestors and has its depth as its position, so it is computed just as in its own sequence.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

ROOT = -1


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
    model: Any, tokens: Sequence[int], parents: Sequence[int], nodes: Sequence[int], device: torch.device
) -> tuple[torch.Tensor, dict[int, int]]:
    """Next-token logits at `nodes` alone, and each node's row in them."""
    size = len(tokens)
    visible = np.zeros((size, size), dtype=bool)
    depths = [0] * size
    for node, parent in enumerate(parents):
        if parent != ROOT:
            visible[node, : parent + 1] = visible[parent, : parent + 1]
            depths[node] = depths[parent] + 1
        visible[node, node] = True
    rows = {node: row for row, node in enumerate(dict.fromkeys(nodes))}
    output = model(
        input_ids=torch.tensor([tokens], device=device),
        position_ids=torch.tensor([depths], device=device),
        attention_mask=torch.from_numpy(visible)[None, None].to(device),
        logits_to_keep=torch.tensor(list(rows), dtype=torch.long, device=device),
        use_cache=False,
    )
    return output.logits[0].float(), rows
