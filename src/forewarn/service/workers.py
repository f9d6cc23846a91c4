"""Makes several workers answer as one server. Each also listens on loopback, where the others reach it."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import quote

import aiohttp
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from forewarn.service.admission import address

LOOPBACK = "127.0.0.1"
_OF_ONE_HOP = ("connection", "transfer-encoding", "expect", "date", "server")


def _session() -> aiohttp.ClientSession:
    """The worker that answers has the limits on load and time."""
    pool, unlimited = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    return aiohttp.ClientSession(connector=pool, timeout=unlimited, skip_auto_headers=["content-type"])


@dataclass
class AsOneServer:
    """ASGI middleware. A call is passed on with its headers, so the worker that answers checks its key."""

    app: ASGIApp
    number: int
    ports: Sequence[int]
    prefix: str
    remembering: tuple[str, ...]
    _session: aiohttp.ClientSession | None = field(default=None, init=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            async with _session() as self._session:
                return await self.app(scope, receive, send)
        path = scope["path"]
        is_for_all = path in (f"{self.prefix}/metrics", f"{self.prefix}/healthz") and scope["method"] == "GET"
        is_for_first = self.number and path.startswith(self.remembering)
        if not (is_for_all or is_for_first) or tuple(scope["server"]) == (LOOPBACK, self.ports[self.number]):
            return await self.app(scope, receive, send)
        request, ports = Request(scope, receive), self.ports if is_for_all else self.ports[:1]
        replies = await asyncio.gather(*(self._ask(port, request) for port in ports))
        # A worker that is degraded says why, and so has the longer reply.
        reply = max(replies, key=lambda own: (own.status_code, len(own.body)))
        if is_for_all and path.endswith("/metrics") and reply.status_code == 200:
            reply = Response(_summed(replies), media_type=CONTENT_TYPE_LATEST)
        return await reply(scope, receive, send)

    async def _ask(self, port: int, request: Request) -> Response:
        assert self._session
        url, body = address(LOOPBACK, port) + quote(request.scope["path"]), request.stream()
        sent = {"headers": _passed_on(request.headers), "data": body if request.method == "POST" else None}
        try:
            async with self._session.request(request.method, url, allow_redirects=False, **sent) as reply:  # type: ignore[arg-type]
                return Response(await reply.read(), reply.status, _passed_on(reply.headers))
        except (aiohttp.ClientError, ClientDisconnect):
            return JSONResponse({"detail": "a worker does not answer; try again"}, 503)


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _OF_ONE_HOP}


def _summed(pages: Iterable[Response]) -> bytes:
    families, values = dict[str, Metric](), dict[tuple[str, str, tuple[tuple[str, str], ...]], list[float]]()
    for family in (own for page in pages for own in text_string_to_metric_families(str(page.body, "utf-8"))):
        families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        for sample in family.samples:
            values.setdefault((family.name, sample.name, (*sample.labels.items(),)), []).append(sample.value)
    for (family_name, name, labels), own in values.items():
        is_count = not name.endswith(("_created", "_start_time_seconds", "_info"))
        families[family_name].add_sample(name, dict(labels), sum(own) if is_count else min(own))
    return generate_latest(SimpleNamespace(collect=families.values))
