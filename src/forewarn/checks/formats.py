"""Reading the data in a tool's result, so that the checks find the same in any format."""

import ast
import csv
import io
import json
import re
import threading
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import yaml

from forewarn.base.files.records import MAX_DEPTH, too_deep, unpacked
from forewarn.checks.calendar import written_moment
from forewarn.runs.effects import reads_as_refusal

# Python 3.11's parser keeps its depth in one place for all threads.
_parsing = threading.Lock()
_FENCE = re.compile(r"```[\w-]*\r?\n(.*)```", re.DOTALL)
_HEADING = re.compile(r"[^\n]{1,100}[:.]\s++(?<=\n)(?=```|[|{\[])")
_NAME = r"[\w#][\w./#()-]{0,60}+(?: [\w./#()-]{1,60}+){0,2}"
_HEADER = re.compile(rf'"?{_NAME}"?(?:([,;\t])"?{_NAME}"?)+\r?\n')
_RULED = re.compile(r"[^\n|]*+\|[^\n]*+\n[ :|]*+-[ :|-]*+\r?(?:\n|$)")
_YAML = re.compile(rf"(?:---\n)?(?:- |['\"]?{_NAME}['\"]?:\s)")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None, "": None}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, csv.Error, yaml.YAMLError)


def read_result(text: str) -> tuple[str, Any]:
    """The text inside any envelope, and the object or list that it holds. Prose holds only itself."""
    data = _literal(text := text.removeprefix("\ufeff"))
    blocks = data.get("content", [data]) if isinstance(data, dict) else data
    is_marked = isinstance(data, dict) and isinstance(data.get("isError"), bool)
    if isinstance(blocks, list) and (blocks or is_marked) and all(map(_is_text_block, blocks)):
        text, parts = "\n".join(item["text"] for item in blocks), [_data(item["text"]) for item in blocks]
        if is_marked and data["isError"]:
            return text, {"error": text or True}
        return text, parts[0] if len(parts) == 1 else parts
    return text, _data(text) if isinstance(data, str) else data


def _is_text_block(item: Any) -> bool:
    is_text = isinstance(item, dict) and item.get("type") == "text" and isinstance(item.get("text"), str)
    return is_text and item.keys() <= {"type", "text", "annotations", "meta", "_meta"}


def _literal(text: str) -> Any:
    """Frameworks often print a tool's Python value."""
    if isinstance(data := unpacked(text), str) and text.startswith(("{'", "[{'", "['")):
        with _parsing, suppress(*_UNREADABLE):
            return text if too_deep(parsed := ast.literal_eval(text)) else parsed
    return data


def _data(text: str) -> Any:
    if (heading := _HEADING.match(text)) and not reads_as_refusal(heading[0]):
        return text if isinstance(data := _bare_data(text[heading.end() :]), str) else data
    return _bare_data(text)


def _bare_data(text: str) -> Any:
    text = fenced[1] if (fenced := _FENCE.fullmatch(text.strip())) else text
    if not isinstance(data := _literal(text), str):
        return data
    with suppress(*_UNREADABLE):
        for parse in (_json_lines, _xml, _markdown, _csv, _yaml):
            if (data := parse(text.strip())) is not None and not too_deep(data):
                return _without_columns(data)
    return text


def _typed(cell: str) -> Any:
    if number := _NUMBER.fullmatch(cell := cell.strip()):
        return float(cell) if number[1] else int(cell)
    return _CONSTANTS.get(cell.lower(), cell)


def _without_columns(data: Any) -> Any:
    """A table must name its columns even where it holds only bare values, or a value for each key or day."""
    if not (isinstance(data, list) and data and all(isinstance(row, dict) for row in data)):
        return data
    names, rows = [name.lower() for name in data[0]], [list(row.values()) for row in data]
    if {len(row) for row in rows} == {1} and (len(rows) > 1 or names == ["value"]):
        return [value for (value,) in rows]
    if {len(row) for row in rows} == {2} and (
        names[1] == "value" or all(written_moment(str(day)) and type(n) in (int, float) for day, n in rows)
    ):
        return {str(key): value for key, value in rows}
    return data[0] if len(data) == 1 else data


def _table(names: list[str], *rows: list[str]) -> list[dict[str, Any]]:
    """Raises ValueError for a ragged one, which is more likely prose."""
    return [dict(zip(map(str.strip, names), map(_typed, row), strict=True)) for row in rows if row]


def _json_lines(text: str) -> Any:
    return list(map(json.loads, text.split("\n"))) if text.startswith('{"') else None


def _csv(text: str) -> Any:
    if header := _HEADER.match(text):
        return _table(*csv.reader(io.StringIO(text, newline=""), delimiter=header[1]))
    return [_typed(line) for line in text.splitlines()[1:]] if re.match(r"value\r?\n", text) else None


def _markdown(text: str) -> Any:
    if not _RULED.match(text):
        return None
    # A last line such as "(3 rows)" is no part of it.
    table, _, last = text.rpartition("\n")
    text = table.strip() if "|" not in last and not reads_as_refusal(unpacked(last)) else text
    lines = (line.strip().removeprefix("|").removesuffix("|") for line in text.split("\n"))
    names, _, *rows = ([cell.replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)] for line in lines)
    return _table(names, *rows)


def _xml(text: str) -> Any:
    # A declared entity could expand without end, and a page is no record.
    if not text.startswith("<") or re.search("<!DOCTYPE|<html", text, re.IGNORECASE):
        return None
    data = _element(root := ElementTree.fromstring(text))
    if isinstance(data, dict | list | None):
        return data or []
    # Another tag, such as `error`, is part of the message.
    return root.text if root.tag in ("result", "response", "output") else None


def _element(element: ElementTree.Element) -> Any:
    fields: dict[str, list[Any]] = {}
    for child in element:
        label = next(iter(child.attrib)) if len(child.attrib) == 1 else None
        is_named = label in ("key", "name", "date") and (child.text or not child.tail)
        name = child.attrib.pop(str(label)) if is_named else child.tag.rpartition("}")[2]
        fields.setdefault(name, []).append(_element(child))
    own = {name: _typed(value) for name, value in element.attrib.items() if name != "type"}
    if not fields:
        text = _typed(element.text or "")
        return own | ({} if text is None else {"value": text}) if own else text
    name, values = next(iter(fields.items()))
    if len(fields) == 1 and not own and (len(values) > 1 or name == "item" or isinstance(values[0], dict)):
        return values
    return own | {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _yaml(text: str) -> Any:
    """Built from the parser's events, since a loader expands aliases and reads the id 0012 as 10."""
    is_sentence = "\n" not in text and text[:1].isupper()
    if not _YAML.match(text) or is_sentence or (text[0] != "-" and reads_as_refusal(text)):
        return None
    nests: list[list[Any]] = [[]]
    for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(event, yaml.AliasEvent) or len(nests) > MAX_DEPTH:
            return None
        if isinstance(event, yaml.ScalarEvent):
            nests[-1].append(event.value if event.style else _typed(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            nests.append([])
        elif isinstance(event, yaml.CollectionEndEvent):
            items, is_map = nests.pop(), isinstance(event, yaml.MappingEndEvent)
            nests[-1].append(dict(zip(map(str, items[::2]), items[1::2], strict=True)) if is_map else items)
    (data,) = nests[0]
    is_bullets = isinstance(data, list) and any(isinstance(item, str) and " " in item for item in data)
    return None if is_bullets or not isinstance(data, dict | list) else data
