"""How the service words its replies and refusals."""

import json
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from forewarn.base.errors import describe


class Problem(BaseModel):
    detail: str


class AsciiJson(JSONResponse):
    """Users' text may hold half of an emoji, which UTF-8 cannot carry, and NaN, which browsers refuse."""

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
