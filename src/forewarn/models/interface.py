"""What an auditor needs from a language model."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol


class ModelFailure(RuntimeError):
    """The model gave no answer this time. The step is then unjudged."""


class Session(Protocol):
    """A series of prompts that mostly extend each other. Each call takes the whole prompt."""

    def logits(
        self, ids: Sequence[int], positions: Sequence[int], tokens: Sequence[int]
    ) -> list[list[float]]:
        """For each position of `ids`, the scores of `tokens` as the next token."""

    def generate(self, ids: Sequence[int], max_tokens: int, done: Callable[[list[int]], bool]) -> list[int]:
        """The most likely tokens after `ids`, until `done` says so."""


class LanguageModel(Protocol):
    tokenizer: Any

    def session(self) -> Session: ...
