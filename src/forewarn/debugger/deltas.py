"""A JSON value as its difference from an earlier one, so that a state which only grows is stored once."""

from typing import Any

Delta = list[Any]


def difference(old: Any, new: Any) -> Delta:
    # Unlike `==`, this tells 1 from True.
    if repr(old) == repr(new):
        return ["same"]
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            "fields",
            {key: difference(old[key], item) if key in old else ["new", item] for key, item in new.items()},
        ]
    if type(old) is type(new) and isinstance(new, list | str):
        pairs = enumerate(zip(old, new, strict=False))
        kept = next(
            (index for index, (one, other) in pairs if repr(one) != repr(other)), min(len(old), len(new))
        )
        if kept > (32 if isinstance(new, str) else 0):
            return ["extends", kept, new[kept:]]
    return ["new", new]


def applied(old: Any, delta: Delta) -> Any:
    match delta:
        case ["same"]:
            return old
        case ["new", value]:
            return value
        case ["extends", int(kept), rest]:
            return old[:kept] + rest
        case ["fields", dict(fields)]:
            return {key: applied(old.get(key), change) for key, change in fields.items()}
    raise ValueError("its value is not a known kind of difference")
