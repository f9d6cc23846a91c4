"""The secrets in this process's environment, which nothing that Forewarn writes may hold."""

import os
import re

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_SHORTEST_SECRET = 12


def environment_secrets() -> list[str]:
    """The longest first, since one may hold another."""
    named = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    return sorted((value for value in named if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def without_keys(text: str) -> str:
    for secret in environment_secrets():
        text = text.replace(secret, "[key]")
    return text
