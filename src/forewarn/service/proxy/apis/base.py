"""The interface by which the proxy reads and rewrites one provider's requests and replies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

from forewarn.runs.importers.replies import reply_messages
from forewarn.service.proxy.events import Event, Json

Part = Literal["text", "thought", "call", "ending", "last", "error", "other"]
"""What an event begins or is. `last` is the stream's final event."""


def summed(first: Any, second: Any) -> Any:
    """Adds two `usage` objects, count by count."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: summed(first.get(key), second.get(key)) for key in first | second}
    if all(type(count) in (int, float) for count in (first, second)):
        return first + second
    return first if second is None else second


def error_body(message: str) -> Json:
    """An error in a form that the clients of all three APIs read."""
    return {"type": "error", "error": {"type": "api_error", "message": message}, "message": message}


def with_note(messages: list[Any], note: str) -> list[Any]:
    """Adds a note as the user, since a system message may only come first. A prefilled reply stays last."""
    *earlier, last = messages or [{}]
    last = last if isinstance(last, dict) else {}
    if last.get("role") == "assistant":
        return [*earlier, {"role": "user", "content": note}, last]
    # Some chat templates refuse two of the user's messages in a row.
    if last.get("role") == "user" and isinstance(content := last.get("content"), str | list):
        more = [*content, {"type": "text", "text": note}] if isinstance(content, list) else None
        return [*earlier, last | {"content": more or f"{content}\n\n{note}"}]
    return [*messages, {"role": "user", "content": note}]


class Api(ABC):
    """One client's request. Its stream may be made of several drafts, which must look like one reply."""

    names_events = True
    closing: tuple[Event, ...] = ()
    """The events that end a stream after a notice."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.spent: Json = {}
        """The tokens of the withheld drafts."""

    @property
    def messages(self) -> list[Any]:
        return list(self.request["messages"])

    @property
    def wants_json(self) -> bool:
        """Whether the client will parse the text as JSON, so that a retry cannot be appended to it."""
        return False

    def spread(self, data: Json) -> list[Json] | None:
        """The events to send in place of one that holds several parts of a reply."""
        return None

    def with_feedback(self, note: str) -> Json:
        return self.request | {"messages": with_note(self.messages, note)}

    @abstractmethod
    def choices(self, reply: Json) -> list[list[Any]]:
        """The messages of each of the reply's choices."""

    @abstractmethod
    def replaced(self, reply: Json, text: str) -> Json:
        """The same reply, saying only this."""

    @abstractmethod
    def part(self, data: Json) -> Part: ...

    def place(self, data: Json) -> int | None:
        """Which block of the reply an event belongs to."""
        return None

    @abstractmethod
    def whole(self, events: Sequence[Json]) -> Json:
        """A stream as the reply that it adds up to."""

    @abstractmethod
    def set_aside(self, sent: Sequence[Json], reply: Json) -> None:
        """The rest of this draft is withheld. `sent` is what the client has had of it."""

    @abstractmethod
    def continued(self, data: Json) -> Json | None:
        """An event of a later draft, as it must read after what was sent. None if it would repeat."""

    @abstractmethod
    def notice(self, reply: Json, text: str) -> list[Json]:
        """The events of a draft that says only this, and has cost nothing."""


def is_json_format(given: Any) -> bool:
    return isinstance(given, dict) and given.get("type") != "text"


def streamed_messages(events: Sequence[Json]) -> list[Any]:
    return reply_messages(list(events)) or []
