"""LangGraph's inputs and updates as plain JSON. Reading them back imports and runs nothing."""

import dataclasses
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args, get_type_hints

from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langgraph.types import Command, Send
from pydantic import BaseModel

from forewarn.base.errors import InputError


def dumped(value: Any, known: Sequence[BaseMessage] = ()) -> Any:
    """A message among `known`, the node's input, is stored as its place there."""
    places = {message.id: place for place, message in enumerate(known)}

    def dump(item: Any) -> Any:
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, BaseMessage):
            if item.id and item.id in places and item == known[places[item.id]]:
                return {"known": places[item.id]}
            # Otherwise the graph would give it another id in each replay.
            item.id = item.id or str(uuid.uuid4())
            return {"message": message_to_dict(item)}
        if isinstance(item, list):
            # After an edit the history differs, and must not be put back as it was.
            if known and item[: len(known)] == list(known):
                return {"history_then": dump(item[len(known) :])}
            return [dump(part) for part in item]
        if isinstance(item, dict) and all(isinstance(key, str) for key in item):
            return {"dict": {key: dump(part) for key, part in item.items()}}
        if isinstance(item, Command):
            return {"command": {key: dump(getattr(item, key)) for key in ("graph", "update", "goto")}}
        if isinstance(item, Send):
            return {"send": [item.node, dump(item.arg)]}
        if type(item) in (tuple, set):
            return {type(item).__name__: [dump(part) for part in item]}
        if isinstance(item, BaseModel) or (dataclasses.is_dataclass(item) and not isinstance(item, type)):
            names = (
                type(item).model_fields
                if isinstance(item, BaseModel)
                else [field.name for field in dataclasses.fields(item)]
            )
            return {"record": [type(item).__qualname__, {name: dump(getattr(item, name)) for name in names}]}
        raise InputError(
            f"a {type(item).__name__} in the graph's state cannot be saved as JSON; keep plain data there"
        )

    return dump(value)


def loaded(value: Any, known: Sequence[BaseMessage], records: dict[str, type]) -> Any:
    def load(item: Any) -> Any:
        match item:
            case list():
                return [load(part) for part in item]
            case {"history_then": rest}:
                return [*known, *load(rest)]
            case {"known": place}:
                return known[place]
            case {"message": message}:
                return messages_from_dict([message])[0]
            case {"dict": fields}:
                return {key: load(part) for key, part in fields.items()}
            case {"command": fields}:
                return Command(**{key: load(part) for key, part in fields.items()})
            case {"send": [node, argument]}:
                return Send(node, load(argument))
            case {"tuple": parts}:
                return tuple(load(parts))
            case {"set": parts}:
                return set(load(parts))
            case {"record": [name, fields]}:
                if name not in records:
                    raise InputError(
                        f"the checkpoints hold a {name}, which the graph's state does not declare as a type"
                    )
                return records[name](**{key: load(part) for key, part in fields.items()})
        return item

    return load(value)


def declared_records(schemas: Sequence[Any]) -> dict[str, type]:
    """The pydantic models and dataclasses that a state's annotations name. Only these are ever built."""
    found: dict[str, type] = {}
    waiting, seen = list(schemas), set()
    while waiting:
        if id(hint := waiting.pop()) in seen:
            continue
        seen.add(id(hint))
        waiting += get_args(hint)
        if isinstance(hint, type) and not issubclass(hint, BaseMessage):
            if issubclass(hint, BaseModel) or dataclasses.is_dataclass(hint):
                found[hint.__qualname__] = hint
            with suppress(NameError, TypeError):
                waiting += get_type_hints(hint).values()
    return found
