"""Who may call a server: the socket that it binds, the key, the size limit and the limit on load."""

import asyncio
import hmac
import io
import ipaddress
import socket
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import urllib3
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forewarn.base.errors import InputError
from forewarn.base.files.records import ValueCount
from forewarn.base.progress import log

if TYPE_CHECKING:
    from forewarn.service.metrics import Metrics

KEY_HEADER = "x-forewarn-key"
_UPLOAD_SECONDS = 30
# The most that OpenTelemetry's exporter sends at once.
_BATCH_BYTES = 64 * 2**20


@lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def address(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def bound_socket(host: str, port: int) -> socket.socket:
    """Bound but not listening, so callers are refused, not kept waiting, until the server is ready."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise InputError(
            f"cannot listen on {address(host, port)} ({error.strerror}); choose another port or host"
        ) from None
    return bound


@dataclass(frozen=True)
class Policy:
    api_key: str | None = None
    max_bytes: int = 8_000_000
    max_pending: int = 256

    @property
    def max_values(self) -> int:
        """The limit on JSON values in a body. Tiny ones cost far more time and memory than their bytes."""
        return max(250_000, self.max_bytes // 32)

    @property
    def for_batches(self) -> "Policy":
        return replace(self, max_bytes=max(self.max_bytes, _BATCH_BYTES))

    @property
    def too_large(self) -> HTTPException:
        return HTTPException(413, f"the request is over the limit of {self.max_bytes:,} bytes; shorten it")

    def unpacked(self, body: bytes, encoding: str) -> bytes | None:
        """A body without its Content-Encoding, or None if that cannot be undone."""
        plain, headers = bytearray(), {"content-encoding": encoding}
        with suppress(urllib3.exceptions.DecodeError):
            for piece in urllib3.HTTPResponse(io.BytesIO(body), headers, preload_content=False).stream():
                plain += piece
                if len(plain) > self.max_bytes:
                    raise self.too_large
            return bytes(plain) if plain and plain != body else None
        return None


def log_refused_batch(error: HTTPException) -> None:
    log.warning(f"warning: a batch of spans is refused with status {error.status_code}: {error.detail!a}")


def keys_in(headers: Headers) -> list[str]:
    """The API keys in any usual header. The proxy's key has its own, as the others carry the model's."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = [headers.get(name, "") for name in (KEY_HEADER, "x-api-key", "api-key")]
    return [key for key in map(str.strip, [token * (scheme.lower() == "bearer"), *given]) if key]


@dataclass(eq=False)
class Admission:
    """ASGI middleware that refuses whatever the policy does not allow."""

    app: ASGIApp
    policy: Policy
    metrics: "Metrics | None" = None
    open_paths: Collection[str] = ("/healthz", "/docs", "/openapi.json")
    is_json: Callable[[str], bool] = lambda path: True
    """Whether a path's body is parsed as it comes, and so has a limit on its values."""
    batch_paths: Collection[str] = ()
    """They take spans. An exporter says little of a refusal, so it is logged here."""
    key_advice: str = "`Authorization: Bearer KEY`"
    _pending: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        if self.metrics:
            self.metrics.pending.set_function(lambda: self._pending)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path, headers, is_post = scope["path"], Headers(scope=scope), scope["method"] == "POST"

        async def counted(message: Message) -> None:
            if self.metrics and is_post and message["type"] == "http.response.start":
                self.metrics.responses.labels(message["status"]).inc()
            await send(message)

        policy = self.policy.for_batches if path in self.batch_paths else self.policy
        try:
            self._check(policy, path, headers, is_post)
        except HTTPException as error:
            if path in self.batch_paths:
                log_refused_batch(error)
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await refusal(scope, receive, counted)
        self._pending += is_post
        try:
            await self.app(scope, self._limited(policy, receive, headers, path), counted)
        finally:
            self._pending -= is_post

    def _check(self, policy: Policy, path: str, headers: Headers, is_post: bool) -> None:
        key, host = policy.api_key, headers.get("host", "localhost")
        if key is None and not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            # Otherwise a web page could reach the service under its own name, by DNS rebinding.
            raise HTTPException(403, "without an API key, only requests addressed to loopback are served")
        keyed = any(hmac.compare_digest(given.encode(), (key or "").encode()) for given in keys_in(headers))
        if key and not keyed and path not in self.open_paths:
            detail = f"the API key is missing or wrong; send {self.key_advice}"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > policy.max_bytes:
            raise policy.too_large
        if is_post and self._pending >= policy.max_pending:
            if self.metrics and path == "/v1/audit":
                self.metrics.refused("full")
            # A live step that is tried again would only learn later that it is unjudged.
            advice = {"Retry-After": "1"} | ({"X-Should-Retry": "false"} if path == "/v1/audit" else {})
            raise HTTPException(429, f"{self._pending} audits are in progress; try again", advice)

    def _limited(self, policy: Policy, receive: Receive, headers: Headers, path: str) -> Receive:
        """Limits the size and time of a body as it arrives, since a chunked one states no length."""
        values, uncounted, marks = ValueCount(most := policy.max_values), deque[bytes](), 0
        is_small = "transfer-encoding" not in headers and int(headers.get("content-length", 0)) <= most
        is_small = is_small or path in self.batch_paths or not self.is_json(path)
        size, complete, deadline = 0, False, asyncio.get_running_loop().time() + _UPLOAD_SECONDS

        async def limited() -> Message:
            nonlocal size, complete, marks
            try:
                async with asyncio.timeout_at(None if complete else deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"the request took over {_UPLOAD_SECONDS} seconds to arrive"
                ) from None
            size, complete = size + len(message.get("body", b"")), not message.get("more_body")
            if size > policy.max_bytes:
                raise policy.too_large
            if not is_small:
                uncounted.append(piece := message.get("body", b""))
                # Leaving out the marks that are inside strings is slow, and seldom needed.
                marks += len(piece) - len(piece.translate(None, b",[{"))
            while marks > most and uncounted:
                if not values.fits(uncounted.popleft().decode("latin-1")):
                    raise HTTPException(413, f"the request holds over {most:,} JSON values")
            return message

        return limited
