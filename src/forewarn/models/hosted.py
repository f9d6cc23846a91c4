"""A chat model behind an API, which takes text because its tokenizer is unknown."""

from dataclasses import replace
from typing import Any

from forewarn.base.background import wait_for
from forewarn.models.client import HEALTH_SECONDS, Client, Json, Reply
from forewarn.models.interface import ModelFailure, Usage


class HostedModel:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, name

    @property
    def usage(self) -> Usage:
        return self.client.usage

    def session(self) -> "HostedModel":
        return self

    shared_session = session

    def check_health(self) -> None:
        wait_for(self.client.models_if_listed(HEALTH_SECONDS))

    def reply(self, messages: list[Json], max_tokens: int, **options: Any) -> Reply:
        reply = wait_for(self.client.chat(self.name, messages, max_tokens, **options))
        if reply.cut:
            raise ModelFailure(f"the reply was cut at {max_tokens} tokens; raise --max-answer-tokens")
        # A server's reasoning parser may file the whole reply, answer included, as reasoning.
        return reply if reply.text.strip() else replace(reply, text=reply.reasoning)
