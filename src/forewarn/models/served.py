"""Models behind a server: one that takes token ids, as vLLM does, or a chat model that takes only text."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from forewarn.base.background import wait_for
from forewarn.models.client import HEALTH_SECONDS, Client, Json, Reply
from forewarn.models.interface import ModelFailure, Usage
from forewarn.models.replies import first_choice

TOP_LOGPROBS = 20
# JSON has no minus infinity, so servers send this.
_IMPOSSIBLE = -9999


class _OnServer:
    """A model whose server keeps the prefix cache, so that it can be its own session."""

    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, name

    @property
    def usage(self) -> Usage:
        return self.client.usage

    def session(self) -> Self:
        return self

    def shared_session(self) -> Self:
        return self


class HostedModel(_OnServer):
    def check_health(self) -> None:
        wait_for(self.client.models_if_listed(HEALTH_SECONDS))

    def reply(self, messages: list[Json], max_tokens: int, **options: Any) -> Reply:
        reply = wait_for(self.client.chat(self.name, messages, max_tokens, **options))
        if reply.cut:
            raise ModelFailure(f"the reply was cut at {max_tokens} tokens; raise --max-answer-tokens")
        # A server's reasoning parser may file the whole reply, answer included, as reasoning.
        return reply if reply.text.strip() else replace(reply, text=reply.reasoning)


class ServedModel(_OnServer):
    """A model that takes token ids. With a new `salt`, the server's cache holds none of its prompts."""

    def __init__(self, client: Client, name: str, tokenizer: Any, salt: str | None = None) -> None:
        super().__init__(client, name)
        self.tokenizer = tokenizer
        # Prompt formats switch the shared tokenizer's mode, which is unsafe while another thread reads it.
        self._reader = copy.deepcopy(tokenizer)
        self._options: Json = {"temperature": 0} | ({"cache_salt": salt} if salt else {})

    def check_health(self) -> None:
        if self.name not in [entry["id"] for entry in wait_for(self.client.models(HEALTH_SECONDS))]:
            raise ModelFailure(f"{self.client.base_url} does not serve {self.name}")

    def logits(
        self, ids: Sequence[int], positions: Sequence[int], tokens: Sequence[int]
    ) -> list[list[float]]:
        # In order, so that each request finds the last one's prompt in the cache.
        return [self._scores(list(ids[: position + 1]), tokens) for position in positions]

    def generate(self, ids: Sequence[int], max_tokens: int, done: Callable[[list[int]], bool]) -> list[int]:
        end = self.tokenizer.eos_token_id
        choice = self._complete(
            list(ids),
            max_tokens=max_tokens,
            return_token_ids=True,
            ignore_eos=not done([end]),
            # vLLM would take this from the model's generation config.
            repetition_penalty=1.0,
        )
        answer = choice.get("token_ids")
        if not isinstance(answer, list):
            answer = self._reader.encode(str(choice.get("text") or ""), add_special_tokens=False)
            answer += [end] * (choice.get("finish_reason") == "stop")
        return next((answer[:size] for size in range(1, len(answer)) if done(answer[:size])), answer)

    def top_logprobs(self, ids: list[int], **options: Any) -> dict[str, float]:
        choice = self._complete(
            ids, max_tokens=1, logprobs=TOP_LOGPROBS, return_tokens_as_token_ids=True, **options
        )
        try:
            return {token: float(score) for token, score in choice["logprobs"]["top_logprobs"][0].items()}
        except (LookupError, TypeError, AttributeError, ValueError):
            raise ModelFailure("the server gave no log-probabilities, which `stream` needs") from None

    def _scores(self, ids: list[int], tokens: Sequence[int]) -> list[float]:
        # Not vLLM's `logprob_token_ids`, which in 0.30 blanks the top of every other request in its batch.
        top = self.top_logprobs(ids)
        scores = [self._lookup(top, token) for token in tokens]
        found = [
            self._forced(ids, token, min(top.values(), default=-math.inf)) if score is None else score
            for token, score in zip(tokens, scores, strict=True)
        ]
        if max(found) <= _IMPOSSIBLE:
            raise ModelFailure("the server gives no verdict token any probability; check its model and dtype")
        return found

    def _forced(self, ids: list[int], token: int, lowest_seen: float) -> float:
        """A token outside the top is never taken as improbable. vLLM reports it if made to sample it."""
        score = self._lookup(self.top_logprobs(ids, allowed_token_ids=[token]), token)
        # A score above the top's lowest has been renormalised after forcing, and means nothing.
        if score is None or score > lowest_seen / 2:
            raise ModelFailure(
                f"the verdict token {self._reader.decode([token])!r} is missing from the server's "
                f"top {TOP_LOGPROBS} log-probabilities"
            )
        return score

    def _lookup(self, top: dict[str, float], token: int) -> float | None:
        return top.get(f"token_id:{token}", top.get(self._reader.decode([token])))

    def _complete(self, ids: list[int], **options: Any) -> Json:
        body = {"model": self.name, "prompt": ids, **self._options, **options}
        return first_choice(wait_for(self.client.post("/completions", body)))
