"""What the viewer's routes share."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from fastapi import Response

Row = TypeVar("Row")
PAGE_SIZE = 100


def json_reply(value: Any, status: int = 200) -> Response:
    """Runs may hold lone surrogates and NaN, which a browser's parser refuses unless they are spelt so."""
    try:
        text = json.dumps(value, allow_nan=False, default=str)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(value, default=str), parse_constant=str))
    return Response(text, status, media_type="application/json")


def paged(found: Sequence[Row], page: int) -> tuple[Sequence[Row], dict[str, int]]:
    page = min(page, max(0, len(found) - 1) // PAGE_SIZE)
    counts = {"matching": len(found), "page": page, "page_size": PAGE_SIZE}
    return found[page * PAGE_SIZE : (page + 1) * PAGE_SIZE], counts
