"""How a model's drafts reach the client: as one whole reply, or as one stream."""

import json
from collections.abc import Iterable, Sequence
from contextlib import aclosing, suppress

from aiohttp import ClientResponse
from starlette.types import Send

from forewarn.runs.additions import record_in
from forewarn.service.proxy.apis.base import Api, Part, error_body, summed
from forewarn.service.proxy.events import Event, Json, TooLarge, Unusable, events_in
from forewarn.service.proxy.upstream import Headers, passed_on

MALFORMED = (AttributeError, IndexError, KeyError, StopIteration, TypeError, ValueError)
_BYTES_A_CHARACTER = 10


class Caller:
    def __init__(self, send: Send) -> None:
        self._send, self.has_begun = send, False
        self.extra: dict[str, str] = {}
        """Forewarn's own headers."""

    async def begin(self, status: int, headers: Headers) -> None:
        own = [(name.encode(), value.encode()) for name, value in self.extra.items()]
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *own]})

    async def write(self, body: bytes, is_last: bool = False) -> None:
        if body or is_last:
            await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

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


async def _body(response: ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise TooLarge(limit)
    return bytes(body)


class Whole:
    """A reply that is not streamed. `read` takes a draft, which is then delivered or set aside."""

    def __init__(self, api: Api, caller: Caller, limit: int) -> None:
        self._api, self._caller, self._limit = api, caller, limit
        self._status, self._headers, self._body, self._reply = 200, Headers(), b"", dict[str, object]()
        self.size = 0
        """About how long the latest draft is."""
        self._is_changed = False

    async def read(self, response: ClientResponse) -> Json:
        """The model's reply, which is empty if it cannot be read."""
        self._status, self._headers = response.status, _headers(response)
        self._body = await _body(response, self._limit)
        self.size, self._reply = len(self._body), record_in(self._body)
        if response.status != 200 or self._reply.get("error"):
            await self._caller.answer(self._status, self._headers, self._body)
            raise Failed
        return self._reply

    async def set_aside(self, reply: Json) -> None:
        self._api.spent, self._is_changed = summed(self._api.spent, reply.get("usage")), True

    async def announce(self, reply: Json, text: str) -> None:
        self._reply = self._api.replaced(reply, text) | {"usage": None}

    def shown(self, reply: Json) -> Json:
        """The whole reply as the client sees it, if the latest draft or notice is delivered."""
        if not self._is_changed:
            return reply
        return self._reply | {"usage": summed(self._api.spent or None, self._reply.get("usage"))}

    async def deliver(self) -> None:
        await self._caller.answer(self._status, self._headers, self.shown({}) or self._body)


class Stream(Whole):
    """A streamed reply. Text is sent at once, but the ending is held until the reply is recorded.

    With `holds_calls`, everything from a tool call on is held until the verdict.
    Reasoning then waits for what follows it, since a server refuses to be sent reasoning that leads nowhere.
    """

    def __init__(self, api: Api, caller: Caller, limit: int, holds_calls: bool) -> None:
        super().__init__(api, caller, limit)
        self._holds_calls, self._earlier = holds_calls, list[Event]()
        self._begin_draft()

    def _begin_draft(self) -> None:
        self._draft, self._sent, self._held = list[Event](), list[Event](), list[Event]()
        self._holding: Part | None = None

    async def read(self, response: ClientResponse) -> Json:
        if not self._caller.has_begun:
            await self._caller.begin(response.status, _headers(response))
        elif response.status != 200:
            stated = record_in(await _body(response, self._limit)).get("error")
            body = error_body(f"the model's server answered the retry with status {response.status}")
            await self._fail(Event.of(body | ({"error": stated} if stated else {}), self._api.names_events))
        has_ended = await self._take(response)
        self.size = sum(len(event.raw) for event in self._draft) // _BYTES_A_CHARACTER
        if not has_ended:
            if self._holds_calls:
                raise Unusable("the model's stream ended before its reply did")
            await self._fail()
        try:
            return self._api.whole([data for event in self._draft if (data := event.data)])
        except MALFORMED:
            return {}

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
            part = "last" if event.is_done else self._api.part(data := event.data)
        except MALFORMED:
            part = "call"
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
        keeps_alive = (
            self._holds_calls and part == "other" and (not event.payload or data.get("type") == "ping")
        )
        (self._held if self._holding and not keeps_alive else flowing).append(event)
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

    async def _fail(self, *error: Event) -> None:
        """Ends the stream with an error. Tool calls that were held for a verdict are dropped."""
        await self._caller.write_events([*([] if self._holds_calls else self._held), *error], is_last=True)
        raise Failed

    async def set_aside(self, reply: Json) -> None:
        # A block of text that has begun must be ended, although a call came before its end.
        begun = {self._api.place(event.data) for event in self._sent} - {None}
        await self._flow([event for event in self._held if self._api.place(event.data) in begun])
        self._api.set_aside([event.data for event in self._sent], reply)
        await super().set_aside(reply)
        self._begin_draft()

    async def announce(self, reply: Json, text: str) -> None:
        events = [Event.of(data, self._api.names_events) for data in self._api.notice(reply, text)]
        self._held = [*events, *self._api.closing]

    def shown(self, reply: Json) -> Json:
        if not self._is_changed:
            return reply
        self._held, self._is_changed = self._spelt(self._held), False
        return self._api.whole([data for event in (*self._earlier, *self._held) if (data := event.data)])

    async def deliver(self) -> None:
        await self._caller.write_events(self._spelt(self._held), is_last=True)
