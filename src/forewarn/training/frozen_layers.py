"""The layers below the lowest adapter never change, so each row passes through them once."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import psutil
import torch

_SHARE_OF_FREE_MEMORY = 0.25


class FrozenLayers:
    def __init__(self, model: Any) -> None:
        layers = getattr(model.get_decoder(), "layers", ())
        self._layers = list(takewhile(lambda layer: not _trains(layer), layers))
        if _trains(model.get_input_embeddings()):
            self._layers = []
        self._outputs: dict[Hashable, torch.Tensor] = {}
        self._room = _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available

    def lacks(self, key: Hashable) -> bool:
        return bool(self._layers) and key not in self._outputs

    @contextmanager
    def once(self, key: Hashable) -> Iterator[None]:
        """Round one forward pass. If an earlier one had the same key, the frozen layers are skipped."""
        if not self._layers:
            yield
        elif (kept := self._outputs.get(key)) is None:
            with self._layers[-1].register_forward_hook(lambda _, __, output: self._keep(key, output)):
                yield
        else:
            for layer in self._layers:
                layer.forward = lambda hidden, *_, **__: kept[:, : hidden.shape[1]].to(hidden.device)
            try:
                yield
            finally:
                for layer in self._layers:
                    del layer.forward

    def _keep(self, key: Hashable, output: torch.Tensor) -> torch.Tensor:
        # Checkpointing gives the embeddings a gradient, which would be carried back through these layers.
        output = output.detach()
        if output.nbytes <= self._room:
            self._outputs[key], self._room = output.cpu(), self._room - output.nbytes
        return output


def _trains(module: torch.nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())
