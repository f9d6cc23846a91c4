"""CSV as spreadsheets save it, in any of their encodings and with any of their separators."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.storage import drafted
from forewarn.base.files.text import read_text

_TITLE_LINES = 30
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def read_sheet(
    path: Path, is_header: Callable[[list[str]], bool] = bool
) -> tuple[list[str], list[tuple[str, dict[str, str]]]]:
    """The columns, in lower case with underscores, and each row with where it stands.

    The lines above the first that `is_header` are a title.
    """
    lines = read_text(path, fallback="cp1252").split("\n")
    stated = re.fullmatch(r"sep=(.)", next(filter(None, lines), ""))
    filled = ((number, line) for number, line in enumerate(lines) if line.strip(",;\t "))
    candidates = [
        (number, delimiter)
        for number, line in islice(filled, bool(stated), _TITLE_LINES)
        for delimiter in ([stated[1]] if stated else sorted(",;\t", key=line.count, reverse=True))
    ]
    csv.field_size_limit(max(sum(map(len, lines)) + len(lines), csv.field_size_limit()))
    headers = (
        (number, delimiter)
        for number, delimiter in candidates
        if is_header(_names(next(csv.reader([lines[number]], delimiter=delimiter, skipinitialspace=True))))
    )
    first, delimiter = next(headers, candidates[0] if candidates else (0, ","))
    rows = _filled_rows(path, lines, first, delimiter)
    names, records = _names(next(rows, ("", []))[1]), []
    for where, row in rows:
        if any(row[len(names) :]):
            raise InputError(f"{where}: there are more cells than columns; quote text that holds a comma")
        records.append((where, {name: row[names.index(name)] for name in names[: len(row)]}))
    return names, records


def write_sheet(path: Path, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a byte order mark for Excel. An apostrophe keeps a text from being run as a formula."""
    with (
        drafted(path, private=True) as draft,
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(
            ["'" + cell if isinstance(cell, str) and cell.startswith(_FORMULA) else cell for cell in row]
            for row in chain([names], rows)
        )


def as_written(cell: str) -> str:
    """Without the apostrophe that `write_sheet` gave it."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]


def _filled_rows(path: Path, lines: list[str], first: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    text = io.StringIO("\n".join(lines[first:]))
    reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {first + reader.line_num}", cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {first + reader.line_num}: not CSV ({error}); save it as CSV"
        ) from None
