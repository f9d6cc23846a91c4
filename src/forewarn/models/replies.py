"""Reading an OpenAI-compatible server's replies and errors, whose shapes differ between providers."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from forewarn.models.interface import ModelFailure, PromptFailure, Usage

Json = dict[str, Any]

# Each may be left out of a request, for a model that does not take it.
_OPTIONAL = {
    "temperature": "temperature",
    "response_format": "response[ _]?format|json[ _]schema",
    "seed": r"\bseed\b",
    "logprobs": "log[ _-]?prob",
    "top_logprobs": "log[ _-]?prob",
}
_UNKNOWN = re.compile("support|unavailable|unknown|unrecognized|not permitted", re.IGNORECASE)
_TOO_LARGE = re.compile("too large|at most|exceed", re.IGNORECASE)


class Refused(ModelFailure):
    """The server answered with an HTTP error. It is `final` if the server said not to retry."""

    def __init__(
        self, message: str, status: int, retry_after: float | None = None, final: bool = False
    ) -> None:
        super().__init__(message)
        self.status, self.retry_after, self.final = status, retry_after, final


@dataclass(frozen=True)
class Reply:
    """A chat model's message."""

    text: str
    reasoning: str = ""
    cut: bool = False
    usage: Usage = field(default=Usage(), compare=False)
    logprobs: tuple[Json, ...] = field(default=(), compare=False, repr=False)
    """Each token with its likeliest alternatives, if they were asked for and given."""


def stated_cause(body: Any) -> str:
    while isinstance(body, list) and len(body) == 1:
        body = body[0]
    if isinstance(body, dict) and (inner := body.get("message") or body.get("detail") or body.get("error")):
        # The setting at fault may be named only beside the message.
        return stated_cause(inner) + (f" ({body['param']})" if body.get("param") else "")
    return " ".join(str(body or "").split())


def error_within(reply: Json) -> Any:
    """Gateways send a 200 before the model has answered, so its failure comes in the body."""
    choices = reply.get("choices")
    first = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    return reply.get("error") or first.get("error") or (reply.get("object") == "error" and reply)


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` holds seconds or a date."""
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", wait := headers.get("retry-after", "")):
        return float(wait)
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(wait).timestamp() - time.time())
    return None


def refused_settings(refusal: Refused) -> set[str]:
    if refusal.status not in (400, 403, 422):
        return set()
    cause = str(refusal).partition(" answered ")[2]
    named = {key for key, spelling in _OPTIONAL.items() if re.search(spelling, cause, re.IGNORECASE)}
    # A cap that is only too high must stay, or the reply would have none.
    if "max_tokens" in cause and _UNKNOWN.search(cause) and not _TOO_LARGE.search(cause):
        named.add("max_tokens")
    return named


def first_choice(reply: Json) -> Json:
    choices = reply.get("choices")
    if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
        raise ModelFailure("the server's reply holds no choice")
    return choices[0]


def chat_reply(reply: Json) -> Reply:
    choice = first_choice(reply)
    if (ending := str(choice.get("finish_reason"))).startswith("content_filter"):
        raise PromptFailure("the server's content filter stopped the reply")
    if not isinstance(message := choice.get("message"), dict):
        raise ModelFailure("the server's reply holds no message")
    text, refusal = message.get("content") or "", message.get("refusal")
    if isinstance(text, list):
        parts = [part for part in text if isinstance(part, dict)]
        text = "".join(str(part.get("text") or "") for part in parts)
        refusal = refusal or next((part["refusal"] for part in parts if part.get("refusal")), None)
    if refusal or ending == "refusal":
        raise PromptFailure(f"the model refused: {stated_cause(refusal or text)[:300] or 'it gave no cause'}")
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    tokens = choice["logprobs"].get("content") if isinstance(choice.get("logprobs"), dict) else None
    scored = tuple(tokens) if isinstance(tokens, list) else ()
    return Reply(str(text), str(reasoning), ending == "length", usage_of(reply, 0), scored)


def usage_of(reply: Json, seconds: float) -> Usage:
    def count(*path: str) -> int:
        value: Any = reply
        for key in ("usage", *path):
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, int) else 0

    cached = count("prompt_tokens_details", "cached_tokens")
    return Usage(1, count("prompt_tokens"), cached, count("completion_tokens"), seconds)
