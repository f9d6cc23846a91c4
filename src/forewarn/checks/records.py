"""Parsing a tool's result into records. Each is one object, linked to the others in its list."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from forewarn.checks.calendar import iso_dates, moment_of
from forewarn.checks.calls import Argument, Kind, kind_of
from forewarn.checks.people import is_personal
from forewarn.checks.text import FILLERS, stem, value_key, words_of

MOST_PEERS = 40
_MOST_RECORDS, _MOST_FIELDS, _FIELD_CHARACTERS = 500, 60, 200


@dataclass(eq=False)
class ShownRecord:
    fields: dict[str, str]
    kinds: dict[str, Kind]
    peers: list["ShownRecord"]
    """The list that holds it, itself included."""
    step: int
    children: list["ShownRecord"] = field(default_factory=list)

    def of_kind(self, *kinds: Kind) -> dict[str, str]:
        return {name: text for name, text in self.fields.items() if self.kinds[name] in kinds}

    @cached_property
    def ids(self) -> list[str]:
        """The ids that tell it from another record in its list. The first is taken for its own."""
        shared = next((peer.fields for peer in self.peers if peer is not self), {})
        ids = self.of_kind("id").items()
        return [text for name, text in ids if shared.get(name) != text and not is_personal(name)]

    def field_of(self, argument: Argument) -> str:
        """The field by which the argument names it."""
        return next(name for name, text in self.of_kind("id").items() if value_key(text) == argument.key)

    @cached_property
    def stems(self) -> frozenset[str]:
        """The words by which a person might describe it."""
        texts = self.of_kind("word", "text", "address").values()
        own = {stem(word) for text in texts for word in words_of(text) if word not in FILLERS}
        return frozenset(own.union(*(child.stems for child in self.children)))

    @cached_property
    def values(self) -> frozenset[str]:
        own = set(map(value_key, self.fields.values()))
        return frozenset(own.union(*(child.values for child in self.children)))

    @cached_property
    def moment(self) -> datetime | None:
        dates = (text for name, text in self.of_kind("date").items() if not is_personal(name))
        return next(map(moment_of, dates), None)


Target = tuple[Argument, ShownRecord]
"""An argument, and the record that it names."""


@dataclass
class ReadResult:
    records: list[ShownRecord] = field(default_factory=list)
    lists: list[list[str]] = field(default_factory=list)
    """Lists of bare values, such as the ids of records that could be read next."""
    series: list[float] = field(default_factory=list)
    """A result that is only numbers."""
    size: int = 0
    day_first: bool = False


def contents_of(data: Any, step: int, day_first: bool) -> ReadResult:
    found = ReadResult(day_first=day_first)
    if isinstance(data, dict | list):
        items = list(data.values()) if isinstance(data, dict) else data
        if all(isinstance(item, int | float) and not isinstance(item, bool) for item in items):
            found.series = [float(item) for item in items if abs(item) < 1e300]
        found.size = len(data) if isinstance(data, list) or found.series else 1
        if not found.series:
            _collect(data, step, found)
    return found


def _collect(value: Any, step: int, found: ReadResult) -> list[ShownRecord]:
    if isinstance(value, dict):
        # An object of objects is a list, keyed by their ids.
        keyed = value and all(isinstance(item, dict) for item in value.values())
        items = (
            [item if key in map(str, item.values()) else {"id": key, **item} for key, item in value.items()]
            if (keyed and all(kind_of("", key) == "id" for key in value))
            else [value]
        )
    else:
        items = value
    peers: list[ShownRecord] = []
    if bare := [str(item) for item in items if isinstance(item, str | int | float)]:
        found.lists.append(bare[:_MOST_RECORDS])
    for item in items:
        if isinstance(item, dict) and len(found.records) < _MOST_RECORDS:
            peers.append(record := ShownRecord({}, {}, peers, step))
            found.records.append(record)
            _fill(record, item, found)
        elif isinstance(item, list):
            _collect(item, step, found)
    return peers


def _fill(record: ShownRecord, item: dict[Any, Any], found: ReadResult) -> None:
    for key, value in item.items():
        name = str(key)
        if (
            isinstance(value, dict)
            and not any(isinstance(inner, dict | list) for inner in value.values())
            and (not any(kind_of(str(inner), "x") == "id" for inner in value))
        ):
            # A group of plain fields, such as an address, belongs to its record.
            _fill(record, value, found)
        elif isinstance(value, dict | list):
            record.children += _collect(value, record.step, found)
        elif len(record.fields) < _MOST_FIELDS and name not in record.fields:
            text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
            text, kind = text[:_FIELD_CHARACTERS], kind_of(name, value)
            record.fields[name] = iso_dates(text, found.day_first) if kind == "date" else text
            record.kinds[name] = kind
