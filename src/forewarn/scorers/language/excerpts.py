"""Long text made short for a prompt: the parts of a result that matter, and the list of tools."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from forewarn.base.files.plain import json_of
from forewarn.base.files.records import unpacked
from forewarn.checks.text import FILLERS, words_of
from forewarn.runs import ToolCall
from forewarn.runs.briefing import Tool
from forewarn.runs.effects import Writes

GAP = " [...] "
_FIELD_CHARACTERS = (200, 80, 40)
_ARGUMENT_CHARACTERS = (6400, 1600, 400, 200, 100, 40)
_PIECE_END = re.compile(r"(?<=\n)|(?<=[.!?] )")
_PIECE_CHARACTERS, _MOST_CUES = 400, 300


def tool_lists(tools: Sequence[Tool]) -> list[str]:
    """From the fullest to the shortest, for a prompt to take the first that fits."""
    writes, functions = Writes(tools), [tool["function"] for tool in tools]
    groups = {
        title: [function for function in functions if writes(function["name"]) == writing]
        for title, writing in (("These write:", True), ("These read:", False))
    }
    return [
        " ".join(
            f"{title} {'; '.join(_spelt(function, detail) for function in group)}."
            for title, group in groups.items()
            if group
        )
        for detail in (2, 1, 0)
    ]


def _spelt(function: Tool, detail: int) -> str:
    properties = function.get("parameters", {}).get("properties")
    parameters = f"({', '.join(properties if isinstance(properties, dict) else ())})"
    summary = function.get("description", "").strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return "".join([function["name"], parameters, f" {summary}"][: detail + 1]).strip()


def cues_of(text: str) -> frozenset[str]:
    """Whole values, such as a date, and the words that they are made of."""
    text = text[: 20 * _MOST_CUES]
    return frozenset([*_values(text), *words_of(text)][:_MOST_CUES]) - FILLERS


def _values(text: str) -> list[str]:
    return re.findall(r"(?<!\w)\w++(?:[-.@/]\w++)+", text.casefold())


def excerpt(text: str, cues: Collection[str], size: int) -> str:
    """About `size` characters of the text, in its own order."""
    data = unpacked(text)
    if not isinstance(data, dict | list):
        lines = _PIECE_END.split(text)
        width = max(1, min(_PIECE_CHARACTERS, size // 4))
        pieces = [line[start : start + width] for line in lines for start in range(0, len(line), width)]
        return _best(pieces, cues, size, "")
    for longest in _FIELD_CHARACTERS:
        pieces = _pieces(data, longest, size // 3)
        if sum(len(piece) + 2 for piece in pieces) <= size:
            break
    return _best(pieces, cues, size, "; ")


def table_excerpt(text: str, cues: Collection[str], size: int) -> str:
    """Like `excerpt`, but a list of records keeps its count and a record however little room there is."""
    rows = unpacked(text)
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return excerpt(text, cues, size)
    names = f" ({', '.join(rows[0])})"
    is_named = len(names) <= size // 4 and all(row.keys() == rows[0].keys() for row in rows)
    if is_named and max(len(_plain(row, _FIELD_CHARACTERS[-1])) for row in rows) <= size // 2:
        return excerpt(text, cues, size)
    count = f"{len(rows)} record{'s' * (len(rows) > 1)}{names * is_named}"
    for longest in _FIELD_CHARACTERS:
        pieces = [", ".join(_plain(cell, longest) for cell in row.values()) for row in rows]
        if sum(len(piece) + 2 for piece in pieces) <= size:
            break
    room = max(1, size - len(count) - 2 * len(GAP) - 1)
    return _best([count, *(_plain(piece, room) for piece in pieces)], cues, size, "; ")


def call_texts(calls: Sequence[ToolCall]) -> Iterator[str]:
    """Whole, and then with ever shorter values. Each keeps the tools' and the arguments' names."""
    yield " ".join(call.as_text() for call in calls)
    for longest in _ARGUMENT_CHARACTERS:
        yield " ".join(_shortened(call, longest).as_text() for call in calls)


def _shortened(call: ToolCall, longest: int) -> ToolCall:
    def ends(value: Any) -> Any:
        text = value if isinstance(value, str) else json_of(value)
        return value if len(text) <= longest else text[: longest // 2] + GAP + text[-longest // 2 :]

    given = call.arguments
    arguments = ends(given) if isinstance(given, str) else {key: ends(value) for key, value in given.items()}
    return ToolCall(name=call.name, arguments=arguments)


def _pieces(value: Any, longest: int, size: int) -> list[str]:
    """Records stay whole where they fit."""
    if not isinstance(value, dict | list):
        return [_plain(value, longest)]
    if isinstance(value, list):
        if len(value) > 1 and all(
            isinstance(item, dict) and item.keys() == value[0].keys() for item in value
        ):
            # A table names its fields once.
            rows = [", ".join(_plain(cell, longest) for cell in item.values()) for item in value]
            return [f"{len(value)} of ({', '.join(value[0])})", *rows]
        return [_plain(item, longest) for item in value]
    pieces = []
    for key, item in value.items():
        whole = _plain(item, longest)
        first, *rest = (len(whole) > size and _pieces(item, longest, size)) or [whole]
        pieces += [f"{key}: {first}", *rest]
    return pieces


def _plain(value: Any, longest: int) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_plain(item, longest)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_plain(item, longest) for item in value) + "]"
    if isinstance(value, str):
        return value if len(value) <= longest else value[:longest] + "…"
    # Only a computed number has so many digits. One that was given is quoted back, and must stay as it is.
    is_computed = isinstance(value, float) and abs(value) >= 1 and len(repr(value)) > 14
    return json.dumps(round(value, 2) if is_computed else value)


def _best(pieces: list[str], cues: Collection[str], size: int, joint: str) -> str:
    """A cue that few pieces hold counts most. Between equals, the ends win."""
    held = [{word for word in (*_values(piece), *words_of(piece)) if word in cues} for piece in pieces]
    spread = Counter(word for words in held for word in words)
    last = len(pieces) - 1

    def rank(place: int) -> tuple[bool, float, int]:
        weight = sum(math.log(len(pieces) / spread[word]) for word in sorted(held[place]))
        return place != 0, -weight, min(place, last - place)

    kept, room = set[int](), size
    for place in sorted(range(len(pieces)), key=rank):
        cost = len(pieces[place]) + len(joint if {place - 1, place + 1} & kept else GAP)
        if cost <= room or not kept:
            kept.add(place)
            room -= cost
    parts = [(joint if place - 1 in kept else GAP) * bool(place) + pieces[place] for place in sorted(kept)]
    return ("".join(parts) + GAP * (last >= 0 and last not in kept)).strip()
