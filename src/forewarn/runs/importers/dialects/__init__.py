"""Rewrites messages of unusual shapes into those that `turns_of` reads, with a file for each format."""

from collections.abc import Mapping
from typing import Any

from forewarn.runs.importers.dialects import gemini_cli, pydantic_ai, sharegpt, vercel

_DIALECTS = (pydantic_ai, vercel, sharegpt, gemini_cli)


def respelt(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """None for a message that needs no respelling."""
    for dialect in _DIALECTS:
        if dialect.matches(message):
            return list(dialect.messages(message))
    return None
