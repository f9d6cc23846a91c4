"""The error that users can fix themselves."""

from collections.abc import Sequence
from typing import Any, Protocol


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


class InputError(ValueError):
    """Bad input. The message is one line with the cause and the remedy."""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def with_kind(error: BaseException) -> str:
    """For an error in the user's own code, whose message alone may say little."""
    return f"{type(error).__name__}: {first_line(error)}"


def describe(error: _Invalid) -> str:
    """Pydantic's report on one line, naming each bad field."""
    problems = []
    for problem in error.errors()[:3]:
        field = ".".join(str(part) for part in problem["loc"])
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        problems.append(f"{field}: {cause}" if field else cause)
    return "; ".join(problems)
