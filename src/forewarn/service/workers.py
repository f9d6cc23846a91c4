"""Makes several workers answer as one server. Each also listens on loopback, where the others reach it."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import aiohttp
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from yarl import URL

LOOPBACK = "127.0.0.1"
_NOT_PASSED_ON = ("connection", "transfer-encoding", "expect", "date", "server")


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
            connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
            options = {"auto_decompress": False, "skip_auto_headers": ["content-type"]}
            async with aiohttp.ClientSession(
                connector=connector, timeout=patience, **options
            ) as self._session:  # type: ignore[arg-type]
                return await self.app(scope, receive, send)
        path = scope["path"]
        is_for_all = path in (f"{self.prefix}/metrics", f"{self.prefix}/healthz") and scope["method"] == "GET"
        is_for_first = self.number and path.startswith(self.remembering)
        if not (is_for_all or is_for_first) or tuple(scope["server"]) == (LOOPBACK, self.ports[self.number]):
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        replies = await asyncio.gather(
            *(self._ask(port, request) for port in self.ports[: None if is_for_all else 1])
        )
        # A worker that is degraded says why, and so has the longer reply.
        reply = max(replies, key=lambda own: (own.status_code, len(own.body)))
        if is_for_all and path.endswith("/metrics") and reply.status_code == 200:
            reply = Response(
                _summed(bytes(own.body).decode() for own in replies), media_type=CONTENT_TYPE_LATEST
            )
        return await reply(scope, receive, send)

    async def _ask(self, port: int, request: Request) -> Response:
        assert self._session
        url = URL.build(scheme="http", host=LOOPBACK, port=port, path=request.scope["path"])
        headers = [pair for pair in request.headers.items() if pair[0] not in _NOT_PASSED_ON]
        body = request.stream() if request.method == "POST" else None
        try:
            async with self._session.request(request.method, url, headers=headers, data=body) as reply:
                kept = {
                    name: value for name, value in reply.headers.items() if name.lower() not in _NOT_PASSED_ON
                }
                return Response(await reply.read(), reply.status, kept)
        except (aiohttp.ClientError, ClientDisconnect):
            return JSONResponse({"detail": "a worker does not answer; try again"}, 503)


class _Families(dict[str, Metric]):
    def collect(self) -> Iterable[Metric]:
        return self.values()


def _summed(pages: Iterable[str]) -> bytes:
    families, values = _Families(), dict[tuple[str, str, tuple[tuple[str, str], ...]], list[float]]()
    for family in (family for page in pages for family in text_string_to_metric_families(page)):
        families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        for sample in family.samples:
            values.setdefault((family.name, sample.name, (*sample.labels.items(),)), []).append(sample.value)
    for (family_name, name, labels), own in values.items():
        is_count = not name.endswith(("_created", "_start_time_seconds", "_info"))
        families[family_name].add_sample(name, dict(labels), sum(own) if is_count else min(own))
    return generate_latest(families)
