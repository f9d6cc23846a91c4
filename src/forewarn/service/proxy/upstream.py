"""The HTTP client for the model's server, to which the proxy forwards requests."""

import re
from collections.abc import Iterable
from urllib.request import getproxies, proxy_bypass

import aiohttp
from starlette.exceptions import HTTPException
from starlette.types import Scope
from yarl import URL

from forewarn.base.addresses import web_address
from forewarn.base.errors import InputError
from forewarn.base.files.records import ValueCount
from forewarn.service.admission import KEY_HEADER, Policy, is_loopback

Headers = list[tuple[bytes, bytes]]

_OF_ONE_HOP = (
    "connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade"
)
_OF_THE_BYTES = ("content-encoding", "content-md5", "content-digest")
GROUP_HEADER = "x-forewarn-group"
_CONNECT_SECONDS = 10
# Servers close an idle connection after as little as five seconds, and a request sent on it then is lost.
_IDLE_SECONDS = 4
_ENDPOINT = re.compile(r"/(chat/completions|responses|messages)$")
UPSTREAM_FAULTS = (aiohttp.ClientError, TimeoutError)


def passed_on(headers: Iterable[tuple[bytes, bytes]], *dropped: str) -> Headers:
    named = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in named if name == b"connection").lower().replace(b",", b" ")
    gone = {*listed.split(), *(name.encode() for name in (*_OF_ONE_HOP.split(), *dropped))}
    return [(name, value) for name, value in named if name not in gone]


def uncompressed(scope: Scope, body: bytes, policy: Policy) -> tuple[Scope, bytes]:
    """A request as if it had been sent plain, under the same limits. If that fails, it stays as it is."""
    encodings = b",".join(value for name, value in scope["headers"] if name == b"content-encoding")
    if not (plain := policy.unpacked(body, encodings.decode("latin-1"))):
        return scope, body
    if not ValueCount(policy.max_values).fits(plain.decode("latin-1")):
        raise HTTPException(413, f"the request holds over {policy.max_values:,} JSON values")
    return {**scope, "headers": passed_on(scope["headers"], *_OF_THE_BYTES)}, plain


class Upstream:
    """`base_url` is the one that the agent's client had."""

    def __init__(self, base_url: str, timeout: float = 600) -> None:
        parts = web_address(base_url, "--upstream must be a base URL, such as https://api.openai.com/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError("--upstream must hold no password or query; give those to the agent's client")
        if ending := _ENDPOINT.search(parts.path.rstrip("/")):
            raise InputError(f"--upstream must be a base URL; leave out {ending[0]}")
        self.address, self._timeout = str(URL(parts.geturl())).rstrip("/"), timeout
        self._path = parts.path.rstrip("/")
        # Only through a tunnel, in which the company's proxy cannot read the client's key.
        is_tunnelled = parts.scheme == "https" and not proxy_bypass(parts.netloc)
        self._tunnel = getproxies().get("https") if is_tunnelled else None
        self._session: aiohttp.ClientSession | None = None

    def refuse_own(self, port: int) -> None:
        if is_loopback((url := URL(self.address)).host or "") and url.port == port:
            raise InputError("--upstream is this proxy's own address; give the model's, or another --port")

    def url_for(self, scope: Scope) -> URL:
        path = "/" + scope["raw_path"].decode("latin-1").removeprefix("/")
        # OpenAI's clients have the version in their base URL, so the proxy's /v1 stands for the upstream's.
        # Anthropic's add it themselves.
        adds_it = path.startswith("/v1/messages") or b"anthropic-version" in dict(scope["headers"])
        if self._path.endswith("/v1") or (self._path and not adds_it):
            path = re.sub(r"^/v1(?=/|$)", "", path)
        query = scope["query_string"].decode("latin-1")
        return URL(self.address + path + (f"?{query}" if query else ""), encoded=True)

    async def send(self, scope: Scope, body: bytes, to_read: bool, *dropped: str) -> aiohttp.ClientResponse:
        """With `to_read`, the reply comes unpacked. A redirect is handed on, and never followed."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=self._timeout),
        )
        own = (
            "host",
            "content-length",
            "expect",
            KEY_HEADER,
            GROUP_HEADER,
            *dropped,
            *["accept-encoding"] * to_read,
        )
        headers = passed_on(scope["headers"], *own) + [(b"accept-encoding", b"identity")] * to_read
        return await self._session.request(
            scope["method"],
            self.url_for(scope),
            data=body or None,
            headers=[(name.decode("latin-1"), value.decode(errors="replace")) for name, value in headers],
            allow_redirects=False,
            auto_decompress=to_read,
            proxy=self._tunnel,
        )

    def failure(self, error: BaseException) -> tuple[int, str]:
        """A status and its cause. The library's own words may quote a URL with a key in it."""
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            cause = getattr(error, "strerror", None) or type(error).__name__
            return 502, f"cannot connect to {self.address} ({cause})"
        if isinstance(error, TimeoutError):
            return 504, f"{self.address} sent nothing for {self._timeout:g} seconds"
        return 502, f"{self.address} broke off its reply ({type(error).__name__})"

    async def close(self) -> None:
        if self._session:
            await self._session.close()
