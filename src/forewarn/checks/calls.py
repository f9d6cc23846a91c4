"""A step's tool calls, with their arguments flattened into single values, each of a kind such as date."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal

from forewarn.base.files.plain import plain
from forewarn.base.files.records import unpacked
from forewarn.checks.calendar import ISO_DATE, iso_dates
from forewarn.checks.people import is_personal
from forewarn.checks.text import quoted, stem, value_key, words_of
from forewarn.runs import ToolCall
from forewarn.runs.commands import Action
from forewarn.runs.effects import Writes, inferred_to_write, is_writing_verb, name_words

Kind = Literal["blank", "flag", "number", "date", "address", "id", "word", "text"]

_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+|\w+://\S+")
_ID_NAME = re.compile(r"(?:^|[_\W]|(?<=[a-z])(?=[A-Z]))(?i:id|uuid|sku|ref|code|number|key)s?$")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,3})(?:\.\d+)?")
_RUNNING = frozenset("exec execute interpreter pytest python run test tests".split())
_MOST_VALUES, _VALUE_CHARACTERS = 200, 4000


@lru_cache(4096)
def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def kind_of(name: str, value: Any) -> Kind:
    if value is None or value == "":
        return "blank"
    if isinstance(value, bool):
        return "flag"
    text = str(value)
    if ISO_DATE.match(iso_dates(text[:40])):
        return "date"
    if ("@" in text or "://" in text) and _ADDRESS.fullmatch(text):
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
    key: str
    """The value, the same in every spelling."""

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

    @property
    def discreet_use(self) -> str:
        """For a pattern that is no fault in itself, and so must not be put down to someone's details."""
        return f"{self.tool} uses a value for {self.name}" if self.is_personal else self.use

    @property
    def is_personal(self) -> bool:
        return self.kind == "address" or is_personal(self.name)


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
    actions: tuple[Action, ...] = ()
    """What its shell command or SQL does."""

    @classmethod
    def of(cls, call: ToolCall, writes: Writes, day_first: bool = False) -> "Call":
        given = parsed if isinstance(parsed := unpacked(call.arguments), dict) else call.arguments
        try:
            text = json.dumps(given, sort_keys=True)
            values = list(islice(_values("input", given), _MOST_VALUES + 1))
        except (TypeError, ValueError, RecursionError):
            # Values that JSON cannot hold are read in the form in which they will be recorded.
            return cls.of(call.model_copy(update={"arguments": plain(given)}), writes, day_first)
        name = call.name[:_VALUE_CHARACTERS]
        arguments = [_argument(name, *named, day_first) for named in values[:_MOST_VALUES]]
        cut = sum(max(0, len(value) - _VALUE_CHARACTERS) for _, value in values if isinstance(value, str))
        if len(values) > _MOST_VALUES:
            cut = max(1, len(text) - sum(len(argument.text) for argument in arguments))
        actions = writes.actions(call)
        return cls(name, call.id, writes(name, actions), given, arguments, f"{name} {text}", cut, actions)

    @property
    def may_test(self) -> bool:
        """Whether it runs tests, or a program that could hold some."""
        if self.actions:
            return any(action.tests or action.writes is None for action in self.actions)
        return not _RUNNING.isdisjoint(name_words(self.name))

    @cached_property
    def stems(self) -> list[str]:
        """The stems of the tool's name from its verb on, since no spelling marks where a namespace ends."""
        words = name_words(self.name)
        verbs = [place for place, word in enumerate(words) if is_writing_verb(word)]
        # A verb that is also a noun, as in "order status", counts only if there is no other.
        sure = [place for place in verbs if inferred_to_write(f"{words[place]} status")]
        return [stem(word) for word in words[(sure or verbs or [0])[0] :]] or [self.name]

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


def _argument(tool: str, name: str, value: Any, day_first: bool) -> Argument:
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    name, text = name[:_VALUE_CHARACTERS], text[:_VALUE_CHARACTERS]
    kind = kind_of(name, text if isinstance(value, str) else value)
    words = words_of(iso_dates(text) if kind == "date" else text)
    return Argument(tool, name, text, kind, words, value_key(text, day_first))
