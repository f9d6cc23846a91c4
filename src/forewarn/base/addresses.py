"""Web addresses as users type them."""

import re
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from forewarn.base.errors import InputError


def web_address(url: str, refusal: str) -> SplitResult:
    """Raises `refusal` with the cause. It never quotes the address, which may hold a secret."""
    cause = "its host or its port is missing or malformed"
    with suppress(ValueError):
        if (parts := urlsplit(url.strip())).scheme not in ("http", "https"):
            cause = "it does not start with http:// or https://"
        elif re.fullmatch(r"\S+", parts.hostname or "") and parts.port != 0:
            return parts
    raise InputError(f"{refusal} ({cause})")
