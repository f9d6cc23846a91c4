"""Any Python value as JSON that Forewarn reads back. An agent's call may hold dates or other objects."""

import json
from contextlib import suppress
from typing import Any

from forewarn.base.files.records import MAX_DEPTH

# Python neither writes nor reads a whole number of more than 4,300 digits.
_MOST_BITS = 14_000
_ENCODERS = {only: json.JSONEncoder(ensure_ascii=only, default=str) for only in (False, True)}


def json_of(value: Any, ensure_ascii: bool = False) -> str:
    try:
        return _ENCODERS[ensure_ascii].encode(value)
    except Exception:
        return json.dumps(plain(value), ensure_ascii=ensure_ascii)


def plain(value: Any, levels: int = MAX_DEPTH, within: tuple[int, ...] = ()) -> Any:
    """Keys and other objects become text. So does whatever is nested more than `levels` deep, as its JSON."""
    if value is None or isinstance(value, str | float):
        return value
    if isinstance(value, int):
        return value if value.bit_length() <= _MOST_BITS else hex(value)
    if not isinstance(value, dict | list | tuple):
        return _text(value)
    if id(value) in within:
        return "[itself]"
    if not levels:
        with suppress(Exception):
            return json.dumps(value, ensure_ascii=False, default=str)
        return _text(value)
    within += (id(value),)
    if isinstance(value, dict):
        return {_key(key): plain(item, levels - 1, within) for key, item in value.items()}
    return [plain(item, levels - 1, within) for item in value]


def _key(key: Any) -> str:
    if isinstance(key, str):
        return key
    return json.dumps(plain(key)) if key is None or isinstance(key, int | float) else _text(key)


def _text(value: Any) -> str:
    with suppress(Exception):
        return str(value)
    return f"[{type(value).__name__}]"
