"""A step's tool calls, with their arguments flattened into single values, each of a kind such as date."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from forewarn.base.files.plain import plain
from forewarn.base.files.records import unpacked
from forewarn.checks.calendar import ISO_DATE
from forewarn.checks.text import quoted, stem, words_of
from forewarn.runs import ToolCall
from forewarn.runs.effects import name_words

Kind = Literal["blank", "flag", "number", "date", "address", "id", "word", "text"]

_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+|\w+://\S+")
_ID_NAME = re.compile(r"(?:^|[_\W]|(?<=[a-z])(?=[A-Z]))(?i:id|uuid|sku|ref|code|number|key)s?$")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,3})(?:\.\d+)?")
_MOST_VALUES, _VALUE_CHARACTERS = 200, 4000


def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def kind_of(name: str, value: Any) -> Kind:
    if value is None or value == "":
        return "blank"
    if isinstance(value, bool):
        return "flag"
    text = str(value)
    if ISO_DATE.match(text):
        return "date"
    if _ADDRESS.fullmatch(text):
        return "address"
    if is_id_name(name) and len(text) <= 80:
        return "id"
    if isinstance(value, int | float) or _PLAIN_NUMBER.fullmatch(text):
        return "number"
    if " " not in text and len(text) <= 80 and sum(map(str.isdigit, text)) >= 3:
        return "id"
    return "word" if text.count(" ") < 3 and len(text) <= 40 else "text"


@dataclass(frozen=True)
class Argument:
    tool: str
    name: str
    text: str
    kind: Kind
    words: list[str]

    @property
    def shown(self) -> str:
        return f"{self.name} {quoted(self.text)}"

    @property
    def place(self) -> str:
        return f"{self.tool}.{self.name}"

    @property
    def use(self) -> str:
        """The opening of a sentence of evidence."""
        return f"{self.tool} uses {self.shown}"


@dataclass(frozen=True)
class Call:
    name: str
    id: str | None
    writes: bool
    given: dict[str, Any] | str
    arguments: list[Argument]
    signature: str
    """The name and arguments as text, by which a repeated call is recognised."""
    characters_cut: int = 0

    @classmethod
    def of(cls, call: ToolCall, writes: bool) -> "Call":
        given = parsed if isinstance(parsed := unpacked(call.arguments), dict) else call.arguments
        try:
            text = json.dumps(given, sort_keys=True)
            values = list(islice(_values("input", given), _MOST_VALUES + 1))
        except (TypeError, ValueError, RecursionError):
            # Values that JSON cannot hold are read in the form in which they will be recorded.
            return cls.of(call.model_copy(update={"arguments": plain(given)}), writes)
        name = call.name[:_VALUE_CHARACTERS]
        arguments = [_argument(name, *named) for named in values[:_MOST_VALUES]]
        cut = sum(max(0, len(value) - _VALUE_CHARACTERS) for _, value in values if isinstance(value, str))
        if len(values) > _MOST_VALUES:
            cut = max(1, len(text) - sum(len(argument.text) for argument in arguments))
        return cls(name, call.id, writes, given, arguments, f"{name} {text}", cut)

    @property
    def stems(self) -> list[str]:
        """The stems of the tool's name, without any namespace. The verb is usually the first."""
        return [stem(word) for word in name_words(self.name.rpartition(".")[2])] or [self.name]

    def of_kind(self, *kinds: Kind) -> list[Argument]:
        return [argument for argument in self.arguments if argument.kind in kinds]


def _values(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _values(name, item)
    else:
        yield name, value


def _argument(tool: str, name: str, value: Any) -> Argument:
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    name, text = name[:_VALUE_CHARACTERS], text[:_VALUE_CHARACTERS]
    kind = kind_of(name, text if isinstance(value, str) else value)
    return Argument(tool, name, text, kind, words_of(text))
