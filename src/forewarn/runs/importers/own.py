"""A user's own importer, named as `file.py:function`."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from forewarn.base.errors import InputError, RecordError, with_kind
from forewarn.base.user_code import load_callable
from forewarn.runs.importers.origin import Origin
from forewarn.runs.schema import Run


def own_converter(reference: str) -> Callable[[dict[str, Any], Origin], list[Run] | None]:
    function = load_callable(reference)
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise InputError(f"{reference} must take (record, origin)") from None

    def convert(record: dict[str, Any], origin: Origin) -> list[Run] | None:
        try:
            made = function(record, origin)
            items = [made] if isinstance(made, Run | dict | str) else list(made or ())
        except ValidationError:
            raise
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[:2][-1].lineno
            raise RecordError(f"{reference} failed at its line {line} ({with_kind(error)})") from None
        if made is None:
            origin.notes[f"records are skipped, because {reference} returned None"] += 1
            return None
        if not all(isinstance(item, Run | dict) for item in items):
            raise RecordError(f"{reference} must return a Run, a list of them, or None")
        return [Run.model_validate(item) for item in items]

    return convert
