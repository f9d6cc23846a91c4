"""What a log says about a run beside its messages. It is kept in `meta`, where no auditor reads it."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from forewarn.base.files.records import unpacked

_SECRET = re.compile(r"(api_?key|access_token|^token|secret|password|authorization|headers)$", re.IGNORECASE)
_LONGEST_VALUE = 1000


def kept(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that are neither empty nor secret. A logged request may hold its API key."""
    inner = (
        (key, kept(value) if isinstance(value, Mapping) else value)
        for key, value in fields.items()
        if value is not None
    )
    return {key: value for key, value in inner if value not in ("", {}, []) and not _SECRET.search(key)}


def own_metadata(record: Mapping[str, Any], read: Collection[str]) -> dict[str, Any]:
    """The record's `metadata`, and its other short values that are not `read`."""
    found = {
        key: value
        for key, value in record.items()
        if key not in read
        and isinstance(value, str | int | float)
        and len(str(value)) <= _LONGEST_VALUE
        and unpacked(value) is value
    }
    for key in ("meta", "metadata"):
        if isinstance(stated := unpacked(record.get(key)), Mapping):
            found.pop(key, None)
            found |= stated
    return found


def nanoseconds(value: Any) -> int:
    """From a date, a count since 1970 in any usual unit, or JavaScript's pair of seconds and nanoseconds."""
    if isinstance(value, list):
        return int(value[0]) * 10**9 + int(value[1])
    if isinstance(value, str) and not re.fullmatch(r"[0-9.]+", value):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return round((value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp() * 1e6) * 1000
    count = float(value) if isinstance(value, str) and "." in value else value or 0
    count = int(count) if isinstance(count, str) else count
    while 1e9 <= count < 1e17:
        count *= 1000
    return int(count)


def time_text(value: Any) -> str | None:
    """In ISO 8601. Text stays as it was written."""
    if isinstance(value, str) or not value:
        return value or None
    with suppress(ValueError, TypeError, LookupError, OverflowError, OSError):
        return datetime.fromtimestamp(nanoseconds(value) // 1000 / 1e6, UTC).isoformat()
    return None
