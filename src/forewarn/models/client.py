"""The client for any OpenAI-compatible server. One instance serves any threads and event loops."""

import asyncio
import os
import random
import re
import time
from functools import cache
from typing import Any

from tenacity import RetryCallState, retry, retry_if_exception, wait_exponential

from forewarn.base.addresses import web_address
from forewarn.base.background import in_loop
from forewarn.base.deadlines import seconds_left
from forewarn.base.errors import InputError, first_line
from forewarn.models.interface import ContextOverflow, ModelFailure, Usage
from forewarn.models.replies import (
    Json,
    Refused,
    Reply,
    asked_wait,
    chat_reply,
    error_within,
    refused_settings,
    stated_cause,
    usage_of,
)

MODEL_KEY_VARIABLE = "FOREWARN_MODEL_API_KEY"
HEALTH_SECONDS = 3
_LONGEST_PAUSE = 20.0
_LONGEST_ASKED_PAUSE = 600.0
_SMALLEST_CONTEXT = 256
_PADDING = "padding " * 32
# Servers share no error code for this.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|max(imum)?[ _]model[ _]len|(prompt|input) is too long", re.IGNORECASE
)


def _is_busy(error: BaseException) -> bool:
    if not isinstance(error, Refused) or error.final:
        return False
    return (error.status == 429 or error.status >= 500) and (error.retry_after or 0) <= _LONGEST_ASKED_PAUSE


class _Unlisted(ModelFailure):
    """The server answered, with something other than a list of models."""


def api_root(url: str) -> str:
    """The API's base URL. An address with no path gets /v1."""
    parts = web_address(url, "cannot read the server's address; write one such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise InputError("the server's address must hold no login or query; give its API key separately")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/') or '/v1'}"


def _key_for(root: str) -> str:
    # OpenAI's own variable is not sent to other people's servers.
    fallback = os.environ.get("OPENAI_API_KEY", "") if root.startswith("https://api.openai.com/") else ""
    return os.environ.get(MODEL_KEY_VARIABLE) or fallback


class Client:
    """Sends requests, `concurrency` at a time, with `timeout` seconds for each attempt.

    Only 429 and 5xx are retried, since a request that timed out may still be running.
    """

    def __init__(
        self,
        base_url: str,
        api_key: str | None = None,
        *,
        concurrency: int = 32,
        timeout: float = 120,
        retries: int = 3,
        backoff: float = 0.5,
    ) -> None:
        if concurrency < 1 or not timeout > 0 or retries < 0:
            raise InputError("concurrency and timeout must be above 0, and retries 0 or more")
        self.base_url, self.concurrency, self.usage = api_root(base_url), concurrency, Usage()
        self._key = (_key_for(self.base_url) if api_key is None else api_key).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("the API key holds a character that a header cannot carry; copy it again")
        self._timeout, self._backoff = timeout, backoff

        def stop(state: RetryCallState) -> bool:
            return state.attempt_number > retries or state.upcoming_sleep >= seconds_left()

        busy = retry_if_exception(_is_busy)
        self._retrying = retry(retry=busy, stop=stop, wait=self._pause, reraise=True)(self._queued)
        self._unsupported: set[str] = set()
        self._line = cache(self._new_line)
        # Now, so that the first request's time does not go on importing the library.
        self._line(os.getpid())

    def _new_line(self, process: int) -> tuple[Any, asyncio.Semaphore]:
        """Each process has its own connections. A fork that shared them could get its parent's replies."""
        import openai

        key = self._key or "none"
        http = openai.AsyncOpenAI(base_url=self.base_url, api_key=key, max_retries=0, timeout=None)
        return http, asyncio.Semaphore(self.concurrency)

    async def models(self, timeout: float | None = None) -> list[Json]:
        """With a timeout it is a health check, which neither queues nor retries."""
        call = self._attempt("/models", None, timeout) if timeout else self._retrying("/models", None)
        listed = (await asyncio.wrap_future(in_loop(call))).get("data")
        if not isinstance(listed, list):
            raise _Unlisted(f"{self.base_url} gave no list of models")
        return [entry for entry in listed if isinstance(entry, dict) and "id" in entry]

    async def models_if_listed(self, timeout: float | None = None) -> list[Json]:
        """Not every host lists its models, and not every key may see the list."""
        try:
            return await self.models(timeout)
        except _Unlisted:
            return []
        except Refused as refusal:
            restricted = refusal.status == 401 and re.search("scope|permission", str(refusal), re.IGNORECASE)
            if refusal.status not in (400, 403, 404, 405, 501) and not restricted:
                raise
            return []

    async def post(self, path: str, body: Json) -> Json:
        return await asyncio.wrap_future(in_loop(self._retrying(path, body)))

    async def chat(self, model: str, messages: list[Json], max_tokens: int, **options: Any) -> Reply:
        reply = await self._chat(
            {"model": model, "messages": messages, "temperature": 0, **options}, max_tokens
        )
        await self._refuse_cut_prompt(model, messages, usage_of(reply, 0).prompt_tokens)
        return chat_reply(reply)

    async def _chat(self, body: Json, max_tokens: int) -> Json:
        unsupported = set(self._unsupported)
        while True:
            sent = {key: value for key, value in body.items() if key not in unsupported}
            # The older name goes first: a server that ignores the newer one, as Ollama does, never stops.
            sent["max_completion_tokens" if "max_tokens" in unsupported else "max_tokens"] = max_tokens
            try:
                reply = await self.post("/chat/completions", sent)
            except Refused as refusal:
                if not (lacking := refused_settings(refusal) & sent.keys()):
                    raise
                unsupported |= lacking
            else:
                # Only now, since a refusal may name a setting by chance, as when it quotes the prompt.
                self._unsupported |= unsupported
                return reply

    async def _refuse_cut_prompt(self, model: str, messages: list[Json], counted: int) -> None:
        """Some servers drop part of a long prompt and say nothing. Only their count of it shows that."""
        texts = [message.get("content") for message in messages]
        if counted < _SMALLEST_CONTEXT or not all(isinstance(text, str) for text in texts):
            return
        # No tokenizer spells a text in fewer tokens than this.
        fewest = sum(len(re.findall(r"[A-Za-z]+|[0-9]{1,3}", str(text))) for text in texts) * 4 // 5
        if counted >= fewest and -counted % _SMALLEST_CONTEXT > 1 and -counted % 1024 > 8 and counted % 1000:
            return
        # The count may also be round by chance, or leave out cached tokens. If so, padding raises it.
        padded = [{**message, "content": _PADDING + message["content"]} for message in messages]
        try:
            again = usage_of(await self._chat({"model": model, "messages": padded}, 16), 0).prompt_tokens
        except ContextOverflow:
            return
        if again <= counted or again < fewest:
            raise ContextOverflow(
                f"{self.base_url} read only {counted} tokens of a longer prompt; "
                "raise the server's context, or lower Forewarn's limit on tokens"
            )

    async def _queued(self, path: str, body: Json | None) -> Json:
        _, slots = self._line(os.getpid())
        async with slots:
            # A function stands for a value that is known only now, such as the time that is left.
            body = body and {key: value() if callable(value) else value for key, value in body.items()}
            return await self._attempt(path, body, min(self._timeout, max(0, seconds_left())))

    def _pause(self, state: RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None) or 0
        own = min(wait_exponential(self._backoff)(state) * random.uniform(1, 1.5), _LONGEST_PAUSE)
        return max(asked * random.uniform(1, 1.1), own)

    async def _attempt(self, path: str, body: Json | None, timeout: float) -> Json:
        import openai

        (http, _), started = self._line(os.getpid()), time.perf_counter()
        try:
            # One deadline for the whole exchange, because a server may drip its reply.
            async with asyncio.timeout(timeout):
                if body is None:
                    reply = await http.get(path, cast_to=object)
                else:
                    reply = await http.post(path, cast_to=object, body=body)
        except TimeoutError:
            raise ModelFailure(f"{self.base_url} gave no reply in {timeout:.3g} seconds") from None
        except openai.APIStatusError as error:
            raise self._refusal(error.body, error.status_code, error.response) from None
        except openai.APIError as error:
            cause = self._without_key(first_line(error.__cause__ or error))
            raise ModelFailure(f"cannot reach {self.base_url} ({cause})") from None
        except ValueError:
            reply = None
        if body is None and isinstance(reply, list):
            reply = {"data": reply}
        if not isinstance(reply, dict):
            raise (_Unlisted if body is None else ModelFailure)(
                f"{self.base_url} did not reply with a JSON object"
            )
        if failure := error_within(reply):
            code = str(failure.get("code")) if isinstance(failure, dict) else ""
            raise self._refusal(failure, int(code) if re.fullmatch("[45][0-9]{2}", code) else 200)
        if body is not None:
            self.usage += usage_of(reply, time.perf_counter() - started)
        return reply

    def _refusal(self, body: Any, status: int, response: Any = None) -> ModelFailure:
        cause = self._without_key(stated_cause(body) or getattr(response, "reason_phrase", ""))[:300]
        message = f"{self.base_url} answered {status}: {cause}"
        if status in (200, 400, 413, 422) and _OVERFLOW.search(str(body)):
            return ContextOverflow(message)
        wait = asked_wait(response.headers) if response else None
        message += f" (it asks for a pause of {wait:.0f} seconds)" if wait else ""
        final = response is not None and response.headers.get("x-should-retry") == "false"
        return Refused(message, status, wait, final)

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text
