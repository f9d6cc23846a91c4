"""Errors for bad input, and one-line descriptions of other exceptions."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

from forewarn.base.secrets import without_secrets

_WRITE_FAILED = re.compile(r"\(os error (27|28|122)\)|file write failed|inline_container.*unexpected pos")


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


class InputError(ValueError):
    """Bad input. The message is one line with the cause and the remedy."""


class RecordError(ValueError):
    """A bad record. The file's reader adds the file and line, and raises it as an InputError."""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def with_kind(error: BaseException) -> str:
    """The error's type and first line, since a message from the user's own code may say little alone."""
    return without_secrets(f"{type(error).__name__}: {first_line(error)}")


def write_failure(error: BaseException) -> str | None:
    """The cause, if a file could not be written. torch, safetensors and tokenizers raise no OSError."""
    if isinstance(error, OSError):
        return error.strerror and f"{error.filename or 'cannot write'}: {error.strerror}"
    return f"cannot write: {first_line(error)}" if _WRITE_FAILED.search(str(error)) else None


def describe(error: _Invalid) -> str:
    """Pydantic's report on one line, naming each bad field."""
    problems = []
    for problem in error.errors()[:3]:
        field = ".".join(str(part) for part in problem["loc"])
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        problems.append(f"{field}: {cause}" if field else cause)
    return "; ".join(problems)
