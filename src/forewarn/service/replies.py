"""JSON replies, error replies and paging, for the service, the proxy and the viewer."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from forewarn.base.errors import describe

Row = TypeVar("Row")
PAGE_SIZE = 100


class Problem(BaseModel):
    detail: str


class AsciiJson(JSONResponse):
    """JSON in ASCII, with NaN as text. UTF-8 cannot carry half of an emoji, and browsers refuse NaN."""

    def render(self, content: Any) -> bytes:
        try:
            return json.dumps(content, default=str, allow_nan=False).encode()
        except ValueError:
            return json.dumps(json.loads(json.dumps(content, default=str), parse_constant=str)).encode()


def malformed(request: Request, error: Exception) -> Response:
    if not isinstance(error, RequestValidationError):
        return AsciiJson({"detail": str(error)}, 422)
    if isinstance(error.body, bytes):
        return AsciiJson({"detail": "send JSON, with `Content-Type: application/json`"}, 415)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return AsciiJson(
            {"detail": f"invalid JSON at character {first['loc'][1]}: {first['ctx']['error']}"}, 400
        )
    return AsciiJson({"detail": describe(error).replace("body.", "")}, 422)


def paged(found: Sequence[Row], page: int) -> tuple[Sequence[Row], dict[str, int]]:
    """One page of a long list, and the counts that a reply gives with it."""
    page = min(page, max(0, len(found) - 1) // PAGE_SIZE)
    counts = {"matching": len(found), "page": page, "page_size": PAGE_SIZE}
    return found[page * PAGE_SIZE : (page + 1) * PAGE_SIZE], counts
