"""Writes the proxy's response to its client."""

import json
from collections.abc import Iterable

from starlette.types import Send

from forewarn.service.proxy.events import Event, Json
from forewarn.service.proxy.upstream import Headers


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
