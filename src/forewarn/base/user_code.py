"""A user's own function or class: finding the one that they name, and calling it."""

import hashlib
import importlib
import inspect
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from forewarn.base.errors import InputError, with_kind

Result = TypeVar("Result")

_REFERENCE = re.compile(r"(?:.+\.py|[A-Za-z_][\w.]*):[A-Za-z_]\w*")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def anchored(reference: str, folder: Path) -> str:
    """The reference with its file's path made absolute. A relative path starts from `folder`."""
    place, _, name = reference.rpartition(":")
    return f"{(folder / place).resolve()}:{name}" if place.endswith(".py") else reference


def load_callable(reference: str) -> Callable[..., Any]:
    """`file.py:name` or `module:name`."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise InputError(f"cannot read {reference!r}; write file.py:name or module:name")
    # As when Python runs a script, so that it finds the files beside it.
    sys.path.append(str(Path(place).resolve().parent if place.endswith(".py") else Path.cwd()))
    try:
        names = runpy.run_path(place) if place.endswith(".py") else vars(importlib.import_module(place))
    except Exception as error:
        raise InputError(f"cannot load {place} ({with_kind(error)})") from None
    if not callable(names.get(name)):
        raise InputError(f"{place} has no function or class {name}")
    return names[name]


def call_named(reference: str) -> Any:
    make = load_callable(reference)
    try:
        return make()
    except Exception as error:
        raise InputError(f"{reference} failed ({with_kind(error)})") from None


def code_version(reference: str) -> str:
    """The name and a hash of its file. What that file imports is not hashed."""
    place, _, name = reference.rpartition(":")
    file = place if place.endswith(".py") else importlib.import_module(place).__file__
    return f"{name} {hashlib.sha256(Path(file).read_bytes() if file else b'').hexdigest()[:16]}"


def ignoring_unknown_keywords(function: Callable[..., Result]) -> Callable[..., Result]:
    """A user's function need not declare keywords that it has no use for."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return lambda *arguments, **_: function(*arguments)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function
    return lambda *arguments, **offered: function(
        *arguments, **{key: value for key, value in offered.items() if key in parameters}
    )
