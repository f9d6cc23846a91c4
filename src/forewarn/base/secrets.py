"""The secrets in this process's environment, which nothing that Forewarn writes may hold."""

import os
import re
from collections.abc import Iterable

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_SHORTEST_SECRET = 12


def environment_secrets() -> list[str]:
    """The longest first, since one may hold another."""
    named = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    return sorted((value for value in named if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """A short one is a stand-in, such as EMPTY, and may well be an ordinary word of the text."""
    for secret in secrets:
        text = text.replace(secret, "[key]") if len(secret) >= _SHORTEST_SECRET else text
    return text


def without_keys(text: str) -> str:
    return without_secrets(text, environment_secrets())
