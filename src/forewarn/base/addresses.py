"""Web addresses as users type them."""

from contextlib import suppress
from urllib.parse import SplitResult, urlsplit


def web_address(url: str) -> SplitResult | None:
    """The parts of an HTTP or HTTPS address, or None if it has no usable host or port."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    return None
