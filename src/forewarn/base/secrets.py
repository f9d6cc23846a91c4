"""The secrets in this process's environment, which nothing that Forewarn writes may hold."""

import os
import re
from collections.abc import Iterable

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_SHORTEST_SECRET = 12


def environment_secrets() -> list[str]:
    """Values of variables named like secrets. The longest come first, since one may contain another."""
    named = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    return sorted((value for value in named if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Mask each secret. A short one is left: it is a placeholder, such as EMPTY, and may be a real word."""
    for secret in secrets:
        text = text.replace(secret, "[key]") if len(secret) >= _SHORTEST_SECRET else text
    return text


def without_keys(text: str) -> str:
    return without_secrets(text, environment_secrets())
