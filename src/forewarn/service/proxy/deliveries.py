"""How a model's drafts reach the client: as one whole reply, or as one stream."""

import asyncio
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import Any

from aiohttp import ClientResponse
from starlette.types import Send

from forewarn.runs.additions import record_in
from forewarn.service.proxy.apis.base import Api, Part, error_body, place_of
from forewarn.service.proxy.events import Event, Json, Unusable, events_in, limited
from forewarn.service.proxy.upstream import Headers, passed_on

MALFORMED = (AttributeError, IndexError, KeyError, StopIteration, TypeError, ValueError)
ACTION_HEADER, _USAGE_HEADER = "x-forewarn-action", "x-forewarn-usage"
_SENTENCE = re.compile(r".+?(?:[.!?:\n\u3002]\s+|\u3002|$)", re.DOTALL)
_BYTES_A_CHARACTER, _QUIET_SECONDS = 10, 0.3


def _summed(first: Any, second: Any) -> Any:
    """Adds two `usage` objects, count by count."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _summed(first.get(key), second.get(key)) for key in first | second}
    if all(type(count) in (int, float) for count in (first, second)):
        return first + second
    return first if second is None else second


def _repeated(text: str, said: str) -> str:
    """The first sentences of a text that have been said already."""
    known = {sentence.strip() for sentence in _SENTENCE.findall(said)}
    return "".join(takewhile(lambda sentence: sentence.strip() in known, _SENTENCE.findall(text)))


class Caller:
    def __init__(self, send: Send) -> None:
        self._send, self.has_begun, self._is_quiet, self._is_open = send, False, True, True
        self.extra: dict[str, str] = {}
        """Forewarn's own headers."""

    async def begin(self, status: int, headers: Headers) -> None:
        own = [(name.encode(), value.encode()) for name, value in self.extra.items()]
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *own]})

    async def write(self, body: bytes, is_last: bool = False) -> None:
        if body or is_last:
            self._is_quiet, self._is_open = False, not is_last
            await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def keep_alive(self, answering: asyncio.Task[Any] | None) -> None:
        """Writes comments into a silent stream until that task ends, so that its client does not time out."""
        while answering and not (await asyncio.wait([answering], timeout=_QUIET_SECONDS))[0]:
            if self._is_quiet and self._is_open:
                await self.write(b": keep-alive\n\n")
            self._is_quiet = True

    async def write_events(self, events: Iterable[Event], is_last: bool = False) -> None:
        await self.write(b"".join(event.raw for event in events), is_last)

    async def answer(self, status: int, headers: Headers, body: bytes | Json) -> None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        await self.begin(status, [*headers, (b"content-length", str(len(body)).encode())])
        await self.write(body, is_last=True)


class Failed(Exception):
    """The model's server has reported an error in place of a reply, and the client has been told."""


def _headers(response: ClientResponse) -> Headers:
    return passed_on(response.raw_headers, "content-length", "content-encoding")


class Whole:
    """A reply that is not streamed. `read` takes a draft, which is then delivered or set aside."""

    def __init__(self, api: Api, caller: Caller, limit: int) -> None:
        self._api, self._caller, self._limit = api, caller, limit
        self._status, self._headers, self._body, self._reply = 200, Headers(), b"", dict[str, object]()
        self.size = 0
        """About how long the latest draft is."""
        self.said = ""
        """The text of withheld drafts that the client has had."""
        self.unread = ""
        """Why a part of it could not be read, if one could not."""
        self._is_changed, self._spent = False, dict[str, Any]()

    async def read(self, response: ClientResponse) -> Json:
        """The model's reply, which is empty if it cannot be read."""
        self._status, self._headers = response.status, _headers(response)
        self._body = await self._bytes(response)
        self.size, self._reply = len(self._body), record_in(self._body)
        has_reply = any(map(self._reply.get, ("choices", "output", "content")))
        if response.status >= 300 or (self._reply.get("error") and not has_reply):
            await self._caller.answer(self._status, self._headers, self._body)
            raise Failed
        return self._taken(self._reply)

    async def _bytes(self, response: ClientResponse) -> bytes:
        return b"".join([chunk async for chunk in limited(response.content.iter_any(), self._limit)])

    def _taken(self, reply: Json) -> Json:
        # Clients read `usage` as the size of their context, so the sum of all drafts is sent apart.
        self._spent = _summed(self._spent, reply.get("usage"))
        if self._api.dropped and isinstance(blocks := reply.get("content"), list):
            reply["content"] = [block for block in blocks if block.get("type") not in self._api.dropped]
        return reply

    async def set_aside(self, reply: Json) -> None:
        self._is_changed = True

    async def announce(self, reply: Json, text: str) -> None:
        self._reply = self._api.replaced(reply, text)

    def shown(self, reply: Json) -> Json:
        """The whole reply as the client sees it, if the latest draft or notice is delivered."""
        return self._reply

    async def deliver(self) -> None:
        self._caller.extra |= {_USAGE_HEADER: json.dumps(self._spent)} if self._is_changed else {}
        body = self._reply if self._is_changed and self._reply else self._body
        await self._caller.answer(self._status, self._headers, body)


class Stream(Whole):
    """A streamed reply. Text is sent at once, but the ending is held until the reply is recorded.

    With `holds_calls`, everything from a call on is held until the verdict, whoever runs the tool.
    Reasoning then waits for what follows it, since a server refuses to be sent reasoning that leads nowhere.
    Once a withheld draft's text has been sent, later drafts are held whole, so that none repeats it.
    """

    def __init__(self, api: Api, caller: Caller, limit: int, holds_calls: bool) -> None:
        super().__init__(api, caller, limit)
        self._holds_calls, self._earlier = holds_calls, list[Event]()
        self._begin_draft()

    def _begin_draft(self) -> None:
        self._draft, self._sent, self._held = list[Event](), list[Event](), list[Event]()
        self._holding: Part | None = "call" if self.said else None
        self.unread = ""

    async def read(self, response: ClientResponse) -> Json:
        if not self._caller.has_begun:
            await self._caller.begin(response.status, _headers(response))
            if self._holds_calls:
                self._beat = asyncio.create_task(self._caller.keep_alive(asyncio.current_task()))
        elif response.status >= 300:
            stated = record_in(await self._bytes(response)).get("error")
            body = error_body(f"the model's server answered the retry with status {response.status}")
            await self._fail(Event.of(body | ({"error": stated} if stated else {}), self._api.names_events))
        has_ended = await self._take(response)
        self.size = sum(len(event.raw) for event in self._draft) // _BYTES_A_CHARACTER
        reply: Json = {}
        with suppress(*MALFORMED):
            reply = self._taken(self._api.whole([data for event in self._draft if (data := event.data)]))
        if not (has_ended or (not self.unread and self._api.may_end(reply))):
            self.unread = "the model's stream ended before its reply did"
            if self._holds_calls:
                raise Unusable(self.unread)
        return reply

    async def _take(self, response: ClientResponse) -> bool:
        has_ended = False
        async with aclosing(events_in(response.content.iter_any(), self._limit)) as batches:
            async for batch in batches:
                flowing = list[Event]()
                for event in (own for given in batch for own in self._spread(given)):
                    part = self._sort(event, flowing)
                    has_ended = has_ended or part in ("ending", "last")
                    if part in ("last", "error"):
                        await self._flow(flowing)
                        if part == "error":
                            await self._fail(event)
                        return True
                await self._flow(flowing)
        return has_ended

    def _spread(self, event: Event) -> list[Event]:
        with suppress(*MALFORMED):
            if self._holds_calls and (parts := self._api.spread(event.data)):
                return [Event.of(data, self._api.names_events) for data in parts]
        return [event]

    def _sort(self, event: Event, flowing: list[Event]) -> Part:
        try:
            has_data = event.payload not in (b"", b"{}") and not event.is_done
            data = json.loads(event.payload) if has_data else {"type": "ping"}
            part = "last" if event.is_done else self._api.part(data)
            is_idle = part == "other" and data.get("type") == "ping"
        except (*MALFORMED, RecursionError):
            part, is_idle, self.unread = "call", False, "an event of the model's stream cannot be read"
        self._draft.append(event)
        if part == "error":
            return part
        is_acted_on = part == "call" or (part == "text" and self._api.wants_json)
        if part in ("ending", "last") or (is_acted_on and self._holds_calls):
            self._holding = "call"
        elif part == "thought" and self._holds_calls:
            self._holding = self._holding or part
        elif part == "text" and self._holding == "thought":
            flowing += self._held
            self._holding, self._held = None, []
        (self._held if self._holding and not (is_idle and self._holds_calls) else flowing).append(event)
        return part

    async def _flow(self, events: Sequence[Event]) -> None:
        self._sent += events
        spelt = self._spelt(events)
        self._earlier += spelt if self._holds_calls else []
        await self._caller.write_events(spelt)

    def _spelt(self, events: Sequence[Event]) -> list[Event]:
        """The events as the client must get them. Only those of later drafts are rewritten."""
        if not self._is_changed:
            return list(events)
        spelt = []
        for event in events:
            if not (data := event.data):
                spelt.append(event)
            elif (continued := self._api.continued(data)) is not None:
                spelt.append(Event.of(continued, self._api.names_events and "type" in continued))
        return spelt

    async def _fail(self, error: Event) -> None:
        """Ends the stream with an error. Tool calls that were held for a verdict are dropped."""
        await self._caller.write_events([*([] if self._holds_calls else self._held), error], is_last=True)
        raise Failed

    async def set_aside(self, reply: Json) -> None:
        # A block of text that has begun must be ended, although a call came before its end.
        begun = {place_of(event.data) for event in self._sent} - {None}
        await self._flow([event for event in self._held if place_of(event.data) in begun])
        self._api.set_aside(sent := [event.data for event in self._earlier], reply)
        self.said = self._api.text_in(sent)
        await super().set_aside(reply)
        self._begin_draft()

    async def announce(self, reply: Json, text: str) -> None:
        events = [Event.of(data, self._api.names_events) for data in self._api.notice(reply, text)]
        self._held = [*events, *self._api.closing]

    def shown(self, reply: Json) -> Json:
        if not self._is_changed:
            return reply
        held, action = [event.data for event in self._held], self._caller.extra.get(ACTION_HEADER)
        if opening := _repeated(self._api.text_in(held), self.said):
            self._api.unsay(held, opening)
            events = zip(self._held, held, strict=True)
            self._held = [Event.of(data, "type" in data) if data else event for event, data in events]
        total = Event(f": {_USAGE_HEADER} {json.dumps(self._spent)}\n: {ACTION_HEADER} {action}\n\n".encode())
        self._held, self._is_changed = [total, *self._spelt(self._held)], False
        return self._api.whole([data for event in (*self._earlier, *self._held) if (data := event.data)])

    async def deliver(self) -> None:
        await self._caller.write_events(self._spelt(self._held), is_last=True)
