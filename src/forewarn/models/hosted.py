"""A chat model with no tokenizer or log-probabilities that we can see."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from forewarn.models.background import wait_for
from forewarn.models.client import HEALTH_SECONDS, Client, Refused
from forewarn.models.interface import ModelFailure, Usage

_PIECE = re.compile(r" ?[A-Za-z]{1,6}|[0-9]{1,2}|.", re.DOTALL)


class EstimatingTokenizer:
    """Cuts text into pieces about the size of real tokens. A piece's id is its bytes, so none is lost."""

    eos_token_id = 0
    # Most chat models' special tokens open like this.
    all_special_tokens = ("<|",)
    chat_template = "the chat route's own JSON"

    def get_added_vocab(self) -> dict[str, int]:
        return {}

    def encode(self, text: str, **_: Any) -> list[int]:
        return [int.from_bytes(b"\1" + piece.encode("utf-8", "replace")) for piece in _PIECE.findall(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(piece.to_bytes((piece.bit_length() + 7) // 8)[1:] for piece in ids).decode()

    def apply_chat_template(self, messages: list[dict[str, str]], **_: Any) -> str:
        return json.dumps(messages, ensure_ascii=False)


class HostedModel:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name, self.tokenizer = client, name, EstimatingTokenizer()

    @property
    def usage(self) -> Usage:
        return self.client.usage

    def session(self) -> "HostedModel":
        return self

    shared_session = session

    def check_health(self) -> None:
        try:
            wait_for(self.client.models(HEALTH_SECONDS))
        except Refused as refusal:
            # Not every host lists its models.
            if refusal.status not in (404, 405):
                raise

    def logits(
        self, ids: Sequence[int], positions: Sequence[int], tokens: Sequence[int]
    ) -> list[list[float]]:
        raise ModelFailure("a hosted chat model gives no log-probabilities; use the `think` format")

    def generate(self, ids: Sequence[int], max_tokens: int, done: Callable[[list[int]], bool]) -> list[int]:
        reply = wait_for(self.client.chat(self.name, json.loads(self.tokenizer.decode(ids)), max_tokens))
        if reply.cut:
            raise ModelFailure(f"the reply was cut at {max_tokens} tokens; raise --max-answer-tokens")
        # A server's reasoning parser may file the whole reply, answer included, as reasoning.
        text = reply.text if reply.text.strip() else reply.reasoning
        return [*self.tokenizer.encode(text), self.tokenizer.eos_token_id]
