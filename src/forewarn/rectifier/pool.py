"""Indicators with their embeddings, in one file."""

import json
import zipfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from pydantic import Field

from forewarn.base.errors import InputError, first_line
from forewarn.base.files.storage import drafted, located
from forewarn.models.embeddings import DEFAULT_EMBEDDER, Embedder
from forewarn.rectifier.indicators import STARTER, Indicator, read_indicators
from forewarn.runs.schema import Versioned

_PROBE = "The agent multiplied the price by the wrong quantity."
_SAME_MODEL = 0.995

Match = tuple[Indicator, float]


class Contents(Versioned):
    embedding_model: str
    probe: list[float]
    """A fixed sentence's embedding. It tells two models apart, even under one name."""
    indicators: list[Indicator] = Field(default_factory=list)
    mined_runs: list[str] = Field(default_factory=list)


class Pool:
    """Indicators that can be searched, all embedded by one model. Start one with `create` or `load`."""

    def __init__(self, contents: Contents, vectors: np.ndarray, embedder: Embedder | None = None) -> None:
        """`vectors` holds the triggers' embeddings, then the meanings'."""
        self.contents, self._vectors, self._embedder = contents, vectors, embedder
        self._duplicates = [index for index, item in enumerate(contents.indicators) if item.duplicate_of]

    @classmethod
    def create(cls, embedder: Embedder) -> "Pool":
        (probe,) = embedder.embed([_PROBE])
        contents = Contents(embedding_model=embedder.name, probe=probe.tolist())
        return cls(contents, np.zeros((2, 0, len(probe)), np.float32), embedder)

    @classmethod
    def load(
        cls, source: str | PathLike[str], model: str | None = None, base_url: str | None = None
    ) -> "Pool":
        """A file, or "starter". `model` and `base_url` say where the pool's embedding model is now."""
        if source == STARTER:
            pool = cls.create(Embedder(model or DEFAULT_EMBEDDER, base_url))
            pool.extend(read_indicators(STARTER))
            return pool
        contents, vectors = read_pool(Path(source))
        embedder = Embedder(model or contents.embedding_model, base_url)
        (probe,) = embedder.embed([_PROBE])
        if len(probe) != len(contents.probe) or probe @ np.array(contents.probe) < _SAME_MODEL:
            raise InputError(
                f"{source} holds vectors of {contents.embedding_model}, and {embedder.name} gives others; "
                "use that model, or embed the pool again with `forewarn indicators import`"
            )
        return cls(contents, vectors, embedder)

    @property
    def indicators(self) -> list[Indicator]:
        """Duplicates too."""
        return self.contents.indicators

    def __len__(self) -> int:
        return len(self.indicators) - len(self._duplicates)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        if self._embedder is None:
            raise InputError("this pool has no embedding model; open it with Pool.load")
        return self._embedder.embed(texts)

    def vectors_of(self, indicators: Sequence[Indicator]) -> np.ndarray:
        texts = [text for item in indicators for text in (item.trigger, item.meaning)]
        return self.embed(texts).reshape(len(indicators), 2, -1) if texts else np.zeros((0, 2, 0))

    def extend(self, indicators: Sequence[Indicator]) -> None:
        for indicator, vectors in zip(indicators, self.vectors_of(indicators), strict=True):
            self.add(indicator, vectors)

    def add(self, indicator: Indicator, vectors: np.ndarray) -> None:
        if (size := len(self.indicators)) == self._vectors.shape[1]:
            self._vectors = np.pad(self._vectors, [(0, 0), (0, max(size, 64)), (0, 0)])
        self._vectors[:, size] = vectors
        self._duplicates += [size] if indicator.duplicate_of else []
        self.indicators.append(indicator)

    def search(self, text: str, count: int = 5, duplicates: bool = False) -> list[Match]:
        return self.nearest(self.embed([text])[0], count, duplicates=duplicates)

    def nearest(
        self, vector: np.ndarray, count: int, by_meaning: bool = False, duplicates: bool = False
    ) -> list[Match]:
        """By cosine with the triggers, the nearest first."""
        if not (count := min(count, len(self.indicators) if duplicates else len(self))):
            return []
        # Not `@`, whose threads wait for a core when the machine is busy.
        scores = np.einsum("ij,j->i", self._vectors[int(by_meaning), : len(self.indicators)], vector)
        if not duplicates:
            scores[self._duplicates] = -np.inf
        best = np.argpartition(-scores, count - 1)[:count]
        return [
            (self.indicators[index], float(scores[index]))
            for index in sorted(best, key=lambda index: (-scores[index], index))
        ]

    def save(self, path: str | PathLike[str]) -> None:
        contents = np.frombuffer(json.dumps(self.contents.model_dump()).encode(), np.uint8)
        with drafted(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, contents=contents, vectors=self._vectors[:, : len(self.indicators)])


def is_pool(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def read_pool(path: Path) -> tuple[Contents, np.ndarray]:
    """Loads no model."""
    try:
        if not is_pool(path):
            raise InputError(f"{path} is not a pool; make one from JSON with `forewarn indicators import`")
        with np.load(path, allow_pickle=False) as arrays:
            stated, vectors = json.loads(arrays["contents"].tobytes()), arrays["vectors"]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or first_line(error)}; check the path") from None
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or not a pool ({first_line(error)}); copy it again") from None
    with located(str(path)):
        contents = Contents.model_validate(stated)
    if vectors.shape != (2, len(contents.indicators), len(contents.probe)) or vectors.dtype != np.float32:
        raise InputError(f"{path}: its vectors do not fit its indicators; copy it again")
    return contents, vectors
