"""Server-sent events, which keep their bytes so as to pass on unchanged, and replies that cannot be used."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import dataclass
from typing import Any, Self

from forewarn.runs.additions import record_in

Json = dict[str, Any]

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
_DONE = b"[DONE]"


class Unusable(Exception):
    """The model's server gave no reply that can be passed on or replaced, so the client gets an error."""


async def limited(chunks: AsyncIterable[bytes], limit: int) -> AsyncGenerator[bytes, None]:
    size = 0
    async for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise Unusable(f"the model's reply is over {limit:,} bytes")
        yield chunk


@dataclass(frozen=True, slots=True)
class Event:
    raw: bytes

    @classmethod
    def of(cls, data: Json, named: bool) -> Self:
        name = f"event: {data['type']}\n" if named else ""
        return cls(f"{name}data: {json.dumps(data)}\n\n".encode())

    @property
    def payload(self) -> bytes:
        lines = self.raw.removeprefix(b"\xef\xbb\xbf").splitlines()
        return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()

    @property
    def data(self) -> Json:
        """Parsed anew each time, since a stream's events take far less memory as bytes."""
        return record_in(self.payload)

    @property
    def is_done(self) -> bool:
        return _DONE in self.raw and self.payload.startswith(_DONE)


DONE = Event(b"data: [DONE]\n\n")


async def events_in(chunks: AsyncIterable[bytes], limit: int) -> AsyncGenerator[list[Event], None]:
    """For each chunk, the events that it completes."""
    buffer = bytearray()
    async for chunk in limited(chunks, limit):
        searched = max(0, len(buffer) - 3)
        buffer += chunk
        if ends := [found.end() for found in _BLANK_LINE.finditer(buffer, searched)]:
            yield [Event(bytes(buffer[start:end])) for start, end in zip([0, *ends], ends, strict=False)]
            del buffer[: ends[-1]]
    if buffer:
        yield [Event(bytes(buffer))]
