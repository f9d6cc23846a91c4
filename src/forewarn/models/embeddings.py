"""Sentence embeddings of unit length, from this process or from a server's embeddings route."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from forewarn.base.background import wait_for
from forewarn.models.client import Client
from forewarn.models.interface import ModelFailure

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH = 128


class Embedder:
    def __init__(self, name: str = DEFAULT_EMBEDDER, base_url: str | None = None) -> None:
        self.name = name
        self._client = Client(base_url) if base_url else None
        self._local: Any = None if base_url else _load(name)
        self._turn = threading.Lock()

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        texts = [text.encode("utf-8", "replace").decode("utf-8") for text in texts]
        batches = [self._batch(texts[start : start + _BATCH]) for start in range(0, len(texts), _BATCH)]
        vectors = np.concatenate(batches)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise ModelFailure(f"{self.name} gave an embedding that is zero or not finite")
        return vectors / lengths

    def _batch(self, texts: list[str]) -> np.ndarray:
        if self._client is None:
            with self._turn:
                return np.asarray(self._local.encode(texts, show_progress_bar=False), np.float32)
        reply = wait_for(self._client.post("/embeddings", {"model": self.name, "input": texts}))
        try:
            rows = {row["index"]: row["embedding"] for row in reply["data"]}
            return np.array([rows[index] for index in range(len(texts))], np.float32).reshape(len(texts), -1)
        except (LookupError, TypeError, ValueError):
            raise ModelFailure(f"{self._client.base_url} did not give an embedding for each text") from None


def _load(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    from forewarn.models.loading import loading

    with loading(name, "embedding model"):
        return SentenceTransformer(name, device="cpu")
