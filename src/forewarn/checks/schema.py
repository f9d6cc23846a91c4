"""Checks whether a call fits its tool's schema."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

from forewarn.checks.calls import Call
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import quoted

# Validating is slow for each value, so a huge list goes unchecked.
_MOST_CHARACTERS = 50_000


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list) and len(value) > 0


def check_schema(draft: Draft, memory: Memory, found: Findings) -> None:
    for call in draft.calls if memory.tools else ():
        if call.name not in memory.tools:
            which = "" if memory.briefing.tools else " that the auditor learned with"
            found.flag("unknown tool", f"{call.name} is not one of the tools{which}")
        elif not isinstance(schema := memory.tools[call.name].get("parameters"), dict):
            continue
        elif not isinstance(call.given, dict):
            found.flag("bad arguments", f"the arguments of {call.name} are not a JSON object")
        elif len(call.signature) <= _MOST_CHARACTERS or not any(map(_is_nested, call.given.values())):
            _check_arguments(call, call.given, schema, found)


def _check_arguments(call: Call, given: dict[str, Any], schema: dict[str, Any], found: Findings) -> None:
    if isinstance(known := schema.get("properties"), dict) and known:
        found.measure("parameters left out", len(known.keys() - given.keys()))
        for name in islice(given, 200) if schema.get("additionalProperties") in (None, False) else ():
            if name not in known:
                found.flag("bad arguments", f"{call.name} has no parameter {name}")
    for error in _errors(schema, given):
        name = ".".join(map(str, error.path))
        # Floats make `multipleOf` unreliable, and OpenAPI's schemas allow null by `nullable`.
        if error.validator == "multipleOf" or (
            error.instance is None and "'nullable': True" in str(error.schema)
        ):
            continue
        if error.validator == "required":
            missing = [key for key in error.validator_value if key not in error.instance]
            found.flag("bad arguments", f"{call.name} lacks {', '.join(missing)}, which its schema requires")
        elif error.validator != "additionalProperties":
            value = f" {quoted(error.instance)}" if isinstance(error.instance, str) else ""
            rule = f"{error.validator}: {error.validator_value}".replace('"', "'")[:100]
            found.flag(
                "bad arguments", f"{call.name} has {name or 'arguments'}{value}, against its schema ({rule})"
            )


def _errors(schema: dict[str, Any], given: dict[str, Any]) -> list[Any]:
    from referencing.exceptions import Unresolvable

    validator = _validator(json.dumps(schema))
    try:
        return list(islice(validator.iter_errors(given), 5)) if validator else []
    except (Unresolvable, RecursionError):
        return []


@lru_cache(1024)
def _validator(schema: str) -> Any:
    """None for a schema that is itself invalid, which is no fault of the agent's."""
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry

    try:
        Draft202012Validator.check_schema(parsed := json.loads(schema))
    except SchemaError:
        return None
    # With its own empty registry, it fetches no reference from the network.
    return Draft202012Validator(parsed, registry=Registry())
