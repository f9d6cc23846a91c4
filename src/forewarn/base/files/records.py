"""Streams records from JSON, JSON Lines or Parquet, gzipped or not, with limits on size and depth."""

import gzip
import io
import json
import re
import sys
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn, TextIO

from forewarn.base.errors import InputError, first_line
from forewarn.base.files.text import json_text

Located = tuple[str, Any]
"""A record's file and line, for error messages, and the record."""
OnBad = Callable[[InputError], None]

STDIN = Path("-")
MAX_CHARACTERS = 500_000_000
MAX_DEPTH = 100
MAX_CONTAINERS, MAX_VALUES = 10_000_000, 50_000_000
"""In one JSON value. Each costs far more memory than its text, which for `{},` is three characters."""
_CHUNK = 2**20
TORN = "the last line is only half written"

_SPACE = re.compile(r"[ \t\n\ufeff]*")
_SPLIT_IT = "save it as JSON Lines, a run on each line"
_CONTROL = re.compile("[\x01-\x08\x0e-\x1a]")
_CUT_VALUE = re.compile(r"[\w.+-]{0,9}")
_UNDECODED = re.compile("[\udc80-\udcff]")


def refuse(error: InputError) -> NoReturn:
    raise error from None


def too_deep(value: Any, text: str | None = None) -> bool:
    """Given the value's JSON `text`, a count of its brackets usually settles it."""
    if text is not None and text.count("{") + text.count("[") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list | tuple)]
        if not nested:
            return False
        level = [inner for item in nested for inner in (item.values() if isinstance(item, dict) else item)]
    return True


class ValueCount:
    """Counts what JSON text holds, a piece at a time and without building any of it."""

    def __init__(self, most: int | None = None) -> None:
        self._most, self._containers, self._commas = most, 0, 0
        self._in_string, self._escape = 0, ""

    def fits(self, piece: str) -> bool:
        piece = (self._escape + piece).replace("\\\\", "").replace('\\"', "")
        parts = piece.split('"')
        outside = "".join(parts[self._in_string :: 2])
        self._in_string, self._escape = (self._in_string + len(parts) - 1) % 2, "\\" * piece.endswith("\\")
        self._containers += outside.count("{") + outside.count("[")
        self._commas += outside.count(",")
        return self._containers <= MAX_CONTAINERS and self._containers + self._commas <= (
            self._most or MAX_VALUES
        )


def _chunks(text: str) -> Iterator[str]:
    return (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))


def unpacked(value: Any) -> Any:
    """The object or list that a string holds as JSON. Anything else comes back as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    if len(value) > _CHUNK and not all(map(ValueCount().fits, _chunks(value))):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        return value
    return value if too_deep(parsed, value) else parsed


def shown(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def flattened(where: str, value: Any) -> Iterator[Located]:
    """Each item of a list as a record, or else the value itself."""
    if not isinstance(value, list):
        yield where, value
        return
    place = where.removesuffix(", line 1")
    yield from ((f"{place}, record {number}", item) for number, item in enumerate(value, 1))


def stream_records(path: Path, on_bad: OnBad = refuse) -> Generator[Located, None, None]:
    for where, value in read_values(path, on_bad):
        yield from flattened(where, value)


def read_records(path: Path) -> list[Located]:
    return list(stream_records(path))


def read_values(path: Path, on_bad: OnBad = refuse) -> Iterator[Located]:
    """The top-level values of JSON or JSON Lines, or Parquet's rows. Content decides, not the file's name."""
    name = shown(path)
    try:
        with ExitStack() as stack:
            data: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            start, data = _peek(data)
            if start.startswith(b"\x1f\x8b"):
                start, data = _peek(gzip.GzipFile(fileobj=data))
            if start == b"PAR1":
                yield from _parquet_rows(name, path, data)
            else:
                yield from _json_values(name, json_text(start, data), on_bad)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        on_bad(InputError(f"{name}: the file is cut or damaged ({first_line(error)}); copy it again"))
    except MemoryError:
        raise InputError(f"{name}: one JSON value does not fit in memory; {_SPLIT_IT}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}; check the path") from None


def values_in(name: str, data: Any) -> Iterator[Located]:
    """The top-level JSON values of an open binary file."""
    return _json_values(name, json_text(*_peek(data)), refuse)


def first_keys(path: Path) -> set[str]:
    """The fields of a file's first record, which tell what the file holds."""
    with closing(stream_records(path)) as records:
        _, record = next(records, ("", None))
    return set(record) if isinstance(record, dict) else set()


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back. A pipe cannot seek, and may give fewer than `peek` asks."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self._start, self._rest = start, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start[: len(buffer)] or self._rest.read1(len(buffer))
        self._start = self._start[len(data) :]
        buffer[: len(data)] = data
        return len(data)


def _peek(data: Any) -> tuple[bytes, io.BufferedReader]:
    start = data.read(4)
    return start, io.BufferedReader(_Rejoined(start, data), 2**16)


def _parquet_rows(name: str, path: Path, data: Any) -> Iterator[Located]:
    import pyarrow
    import pyarrow.parquet

    try:
        with ExitStack() as stack:
            plain = stack.enter_context(path.open("rb")) if path != STDIN and path.is_file() else None
            if not (plain and plain.read(4) == b"PAR1"):
                plain = io.BytesIO(data.read(MAX_CHARACTERS))  # type: ignore[assignment]
            batches = pyarrow.parquet.ParquetFile(plain).iter_batches(256)
            for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield f"{name}, row {number}", {key: _without_nulls(value) for key, value in row.items()}
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{name}: not readable as Parquet ({first_line(error)})") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each nested object every key that any of them has."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _lines(name: str, text: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(_CHUNK), ""), 1):
        if not line.endswith("\n") or len(line) > MAX_CHARACTERS:
            line = _whole(f"{name}, line {number}", line, text, to_line_end=True)
        if not _SPACE.fullmatch(line):
            yield number, line


def _whole(where: str, start: str, text: TextIO, to_line_end: bool = False) -> str:
    """The rest of a value. One that would not fit in memory is refused before it has all been read."""
    pieces, size, values = [start], 0, ValueCount()
    while True:
        if (size := size + len(pieces[-1])) > MAX_CHARACTERS:
            raise InputError(f"{where}: one JSON value is over {MAX_CHARACTERS:,} characters; {_SPLIT_IT}")
        if not all(map(values.fits, _chunks(pieces[-1]))):
            limits = f"{MAX_CONTAINERS:,} objects and lists, or {MAX_VALUES:,} values"
            raise InputError(f"{where}: one JSON value holds over {limits}; {_SPLIT_IT}")
        if not pieces[-1] or (to_line_end and pieces[-1].endswith("\n")):
            return "".join(pieces)
        pieces.append(text.readline(_CHUNK) if to_line_end else text.read(_CHUNK))


def _json_values(name: str, text: TextIO, on_bad: OnBad) -> Iterator[Located]:
    lines = _lines(name, text)
    if (first := next(lines, None)) is None:
        return
    try:
        yield from list(_decoded(name, *first))
    except InputError:
        yield from _document(name, first[0], _whole(name, first[1], text), on_bad)
    else:
        yield from _each_line(name, lines, on_bad)


def is_torn(line: str) -> bool:
    """Whether it is the start of a record, as a kill leaves, and not a whole one with no newline."""
    try:
        json.JSONDecoder().raw_decode(line := line.rstrip("\0"))
    except (ValueError, RecursionError) as error:
        is_cut = str(error).startswith("Unterminated") or _CUT_VALUE.fullmatch(line, getattr(error, "pos", 0))
        return bool(is_cut) and line.lstrip("[").startswith("{") and not line.endswith("\n")
    return False


def _each_line(name: str, lines: Iterable[tuple[int, str]], on_bad: OnBad) -> Iterator[Located]:
    for number, line in lines:
        try:
            yield from list(_decoded(name, number, line.rstrip("\n")))
        except InputError as error:
            if is_torn(line):
                warnings.warn(f"{name}, line {number}: {TORN}, so it is left out", stacklevel=1)
            else:
                on_bad(error)


def _document(name: str, number: int, text: str, on_bad: OnBad) -> Iterator[Located]:
    """Values that span lines, or else JSON Lines whose first line is broken."""
    try:
        yield from list(_decoded(name, number, text))
    except InputError as error:
        lines = [(place, line) for place, line in enumerate(io.StringIO(text), number) if line.strip()]
        whole = sum(line[0] in "{[" and unpacked(line) is not line for _, line in lines[1:21])
        if whole and 2 * whole >= len(lines[1:21]) and lines[0][1].strip() != "[":
            yield from _each_line(name, lines, on_bad)
        else:
            cut = f"{name}, line {number}: the file breaks off in its first record; it is only half written"
            on_bad(InputError(cut) if is_torn(text) else error)


def _decoded(name: str, line: int, text: str) -> Iterator[Located]:
    if not text.isascii() and (byte := _UNDECODED.search(text)):
        line += text.count("\n", 0, byte.start())
        if _CONTROL.search(text, 0, 4096):
            raise InputError(f"{name} is a binary file, such as a database or protobuf; export it as JSON")
        raise InputError(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8")
    decoder, position = json.JSONDecoder(), 0
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
            if too_deep(value, text[start:position]):
                raise RecursionError
        except RecursionError:
            cause = f"JSON is nested too deeply (over {MAX_DEPTH} levels)"
            raise InputError(f"{name}, line {line}: {cause}; fix or remove it") from None
        except ValueError as error:
            line += text.count("\n", start, min(getattr(error, "pos", start), len(text.rstrip())))
            cause = getattr(error, "msg", "a number is too long")
            raise InputError(f"{name}, line {line}: invalid JSON ({cause}); fix or remove it") from None
        yield f"{name}, line {line}", value
        line += text.count("\n", start, position)
