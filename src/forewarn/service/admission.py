"""What a request must pass before it is parsed: the key, the size limit and the limit on load."""

import asyncio
import hmac
from collections.abc import Callable, Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forewarn.base.files.records import ValueCount
from forewarn.service.network import is_loopback

KEY_HEADER = "x-forewarn-key"
_OPEN_PATHS = ("/healthz", "/docs", "/openapi.json")
_UPLOAD_SECONDS = 30


@dataclass(frozen=True)
class Policy:
    api_key: str | None = None
    max_bytes: int = 8_000_000
    max_pending: int = 256

    @property
    def max_values(self) -> int:
        """Tiny values cost far more time and memory than their bytes."""
        return max(250_000, self.max_bytes // 32)


def keys_in(headers: Headers) -> list[str]:
    """Wherever clients put one. A proxy's own has a header apart, since the others carry the model's."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = [headers.get(name, "") for name in (KEY_HEADER, "x-api-key", "api-key")]
    return [key for key in map(str.strip, [token * (scheme.lower() == "bearer"), *given]) if key]


class Admission:
    """`is_json` says which paths' bodies are parsed as they come, and so have a limit on their values."""

    def __init__(
        self,
        app: ASGIApp,
        policy: Policy,
        on_status: Callable[[int], None],
        on_pending: Callable[[int], None],
        on_full: Callable[[str], None] = lambda path: None,
        open_paths: Collection[str] = _OPEN_PATHS,
        is_json: Callable[[str], bool] = lambda path: True,
        key_advice: str = "`Authorization: Bearer KEY`",
    ) -> None:
        self._open_paths, self._is_json, self._key_advice = open_paths, is_json, key_advice
        self._app, self._policy, self._on_status, self._on_pending = app, policy, on_status, on_pending
        self._pending, self._on_full = 0, on_full

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        works = scope["method"] == "POST"

        async def counted(message: Message) -> None:
            if works and message["type"] == "http.response.start":
                self._on_status(message["status"])
            await send(message)

        if refusal := self._refusal(scope["path"], Headers(scope=scope), works):
            return await refusal(scope, receive, counted)
        self._change_pending(works)
        try:
            await self._app(scope, self._limited(receive, Headers(scope=scope), scope["path"]), counted)
        finally:
            self._change_pending(-works)

    def _change_pending(self, change: int) -> None:
        self._pending += change
        self._on_pending(self._pending)

    def _refusal(self, path: str, headers: Headers, works: bool) -> JSONResponse | None:
        def refuse(status: int, detail: str, extra: dict[str, str] | None = None) -> JSONResponse:
            return JSONResponse({"detail": detail}, status, extra)

        key, host = self._policy.api_key, headers.get("host", "localhost")
        if key is None and not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            # Otherwise a web page could reach the service under its own name, by DNS rebinding.
            return refuse(403, "without an API key, only requests addressed to loopback are served")
        keyed = any(hmac.compare_digest(given.encode(), (key or "").encode()) for given in keys_in(headers))
        if key and not keyed and path not in self._open_paths:
            detail = f"the API key is missing or wrong; send {self._key_advice}"
            return refuse(401, detail, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self._policy.max_bytes:
            return refuse(413, self._too_large)
        if works and self._pending >= self._policy.max_pending:
            self._on_full(path)
            # A live step that is tried again would only learn later that it is unjudged.
            advice = {"Retry-After": "1"} | ({"X-Should-Retry": "false"} if path == "/v1/audit" else {})
            return refuse(429, f"{self._pending} audits are in progress; try again", advice)
        return None

    @property
    def _too_large(self) -> str:
        return f"the request is over the limit of {self._policy.max_bytes:,} bytes; shorten the longest steps"

    def _limited(self, receive: Receive, headers: Headers, path: str) -> Receive:
        """A chunked body states no length, and a stalled one would hold its place for ever."""
        values = ValueCount(most := self._policy.max_values)
        is_small = "transfer-encoding" not in headers and int(headers.get("content-length", 0)) <= most
        is_small = is_small or not self._is_json(path)
        size, complete, deadline = 0, False, asyncio.get_running_loop().time() + _UPLOAD_SECONDS

        async def limited() -> Message:
            nonlocal size, complete
            try:
                async with asyncio.timeout_at(None if complete else deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"the request took over {_UPLOAD_SECONDS} seconds to arrive"
                ) from None
            size, complete = size + len(message.get("body", b"")), not message.get("more_body")
            if size > self._policy.max_bytes:
                raise HTTPException(413, self._too_large)
            if not is_small and not values.fits(message.get("body", b"").decode("latin-1")):
                raise HTTPException(413, f"the request holds over {most:,} JSON values")
            return message

        return limited
