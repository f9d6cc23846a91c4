"""The interface by which the proxy reads and rewrites one provider's requests and replies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

from forewarn.runs.parts import first_of
from forewarn.service.proxy.events import Event, Json

Part = Literal["text", "thought", "call", "ending", "last", "error", "other"]
"""What an event begins or is. `last` is the stream's final event."""

_LAST_OF_ALL = ("system", "developer", "compaction_trigger")
_DRAFTED = {"role": "assistant", "content": "I have drafted my next step."}


def error_body(message: str) -> Json:
    """An error in a form that the clients of all three APIs read."""
    return {"type": "error", "error": {"type": "api_error", "message": message}, "message": message}


def with_note(messages: list[Any], note: str, text_type: str = "text") -> list[Any]:
    """Adds a note as the user, at the last place where every server's order of roles allows one."""
    kinds = [str(item.get("role") or item.get("type")) if isinstance(item, dict) else "" for item in messages]
    # A prefilled reply stays last, and so does a late system message.
    end = len(messages) - (kinds[-1:] == ["assistant"] and "id" not in messages[-1])
    end = next((at for at in range(end, 0, -1) if kinds[at - 1] not in _LAST_OF_ALL), end)
    kind, last = (kinds[end - 1], messages[end - 1]) if end else ("", {})
    # Some chat templates refuse the user's message after another, or after a tool's.
    if kind == "user" and "id" not in last and isinstance(content := last.get("content"), str | list):
        more = [*content, {"type": text_type, "text": note}] if isinstance(content, list) else None
        return [*messages[: end - 1], last | {"content": more or f"{content}\n\n{note}"}, *messages[end:]]
    between = [_DRAFTED] * (kind in ("tool", "function", "function_call_output"))
    return [*messages[:end], *between, {"role": "user", "content": note}, *messages[end:]]


class Api(ABC):
    """One client's request. Its stream may be made of several drafts, which must look like one reply."""

    names_events = True
    closing: tuple[Event, ...] = ()
    """The events that end a stream after a notice."""
    dropped: tuple[str, ...] = ()
    """The types of the latest draft's blocks that the client could not send back."""

    def __init__(self, request: Json) -> None:
        self.request = request

    @property
    def wants_json(self) -> bool:
        """Whether the client will parse the text as JSON, so that a retry cannot be appended to it."""
        holder = first_of(self.request, "text", "output_config")
        asked = holder.get("format") if isinstance(holder, dict) else None
        asked = asked or first_of(self.request, "response_format", "output_format")
        return isinstance(asked, dict) and asked.get("type") != "text"

    def spread(self, data: Json) -> list[Json] | None:
        """The events to send in place of one that holds several parts of a reply."""
        return None

    def may_end(self, reply: Json) -> bool:
        """Whether a stream that closes with no last event is whole all the same."""
        return False

    def with_feedback(self, note: str) -> Json:
        return self.request | {"messages": with_note(list(self.request["messages"]), note)}

    def has_effects(self, reply: Json) -> bool:
        """Whether the server would keep a withheld draft, or the model's own code is waiting on its calls."""
        parts = [part for part in reply.get("content") or reply.get("output") or () if isinstance(part, dict)]
        is_by_code = any((part.get("caller") or {}).get("type", "direct") != "direct" for part in parts)
        return is_by_code or bool(self.request.get("conversation"))

    def text_in(self, events: Sequence[Json]) -> str:
        return "".join(holder[key] for event in events for holder, key in self.text_deltas(event))

    def unsay(self, events: Sequence[Json], opening: str) -> None:
        """Takes the start of a draft's text out of its events."""
        left = len(opening)
        for holder, key in (own for event in events for own in self.text_deltas(event)):
            holder[key], left = holder[key][left:], max(0, left - len(holder[key]))

    @abstractmethod
    def text_deltas(self, data: Json) -> list[tuple[Json, str]]:
        """Where an event holds a piece of the first choice's text."""

    @abstractmethod
    def choices(self, reply: Json) -> list[list[Any]]:
        """The messages of each of the reply's choices."""

    @abstractmethod
    def replaced(self, reply: Json, text: str) -> Json:
        """The same reply, saying only this."""

    @abstractmethod
    def part(self, data: Json) -> Part: ...

    @abstractmethod
    def whole(self, events: Sequence[Json]) -> Json:
        """A stream as the reply that it adds up to."""

    @abstractmethod
    def set_aside(self, sent: Sequence[Json], reply: Json) -> None:
        """The rest of this draft is withheld. `sent` is what the client has had of all drafts."""

    @abstractmethod
    def continued(self, data: Json) -> Json | None:
        """An event of a later draft, as it must read after what was sent. None if it would repeat."""

    @abstractmethod
    def notice(self, reply: Json, text: str) -> list[Json]:
        """The events of a draft that says only this, with the last draft's usage."""


def place_of(data: Json) -> object:
    """Which block of the reply an event belongs to."""
    item = data.get("item") or {}
    return first_of({"item_id": item.get("id")} | data, "index", "output_index", "item_id")
