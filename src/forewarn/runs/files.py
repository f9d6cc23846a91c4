"""Reading JSON as people save it, and writing files whole or not at all."""

import codecs
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from forewarn.errors import InputError, describe, first_line

Model = TypeVar("Model", bound=BaseModel)
Located = tuple[str, Any]
"""Where a record stands, for messages, and the record."""


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_records(path: Path) -> list[Located]:
    """The records of a Parquet, JSON or JSON Lines file. A top-level list is a list of records."""
    if path.suffix == ".parquet":
        return _read_parquet(path)
    text = read_text(path)
    decoder = json.JSONDecoder()
    records: list[Located] = []
    position, line = 0, 1
    while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A cut line of JSON Lines is only noticed on the next one.
            at = line if records else error.lineno
            raise InputError(f"{path}, line {at}: invalid JSON ({error.msg}); fix or remove it") from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: JSON is nested too deeply; fix or remove it") from None
        if isinstance(value, list):
            records += [(f"{path}, record {number}", item) for number, item in enumerate(value, 1)]
        else:
            records.append((f"{path}, line {line}", value))
        line += text.count("\n", start, position)
    return records


def _read_parquet(path: Path) -> list[Located]:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.read_table(path).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not readable as Parquet ({first_line(error)})") from None
    return [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)]


@contextmanager
def located(where: str) -> Iterator[None]:
    """Turn the faults of a malformed record into an InputError that says where it is."""
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        raise InputError(f"{where}: {describe(error)}; fix or remove the record") from None
    except KeyError as error:
        raise InputError(f"{where}: the field {error} is missing; add it or check the format") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{where}: a field has the wrong type ({first_line(error)}); fix the record"
        ) from None


def read_models(path: Path, model: type[Model]) -> list[Model]:
    items = []
    for where, record in read_records(path):
        with located(where):
            items.append(model.model_validate(record))
    return items


def read_model(path: Path, model: type[Model]) -> Model:
    items = read_models(path, model)
    if len(items) != 1:
        raise InputError(f"{path}: expected one JSON object, found {len(items)}; restore the file")
    return items[0]


def write_text(path: Path, text: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        # A lone surrogate, as in a cut emoji, becomes its JSON escape.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def as_line(item: BaseModel) -> str:
    """One JSON line, without the fields that hold their default."""
    fields = item.model_dump(exclude_defaults=True)
    version = {"format": item.format} if hasattr(item, "format") else {}
    return json.dumps(version | fields, ensure_ascii=False, default=str) + "\n"


def data_hash(items: Iterable[BaseModel]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(as_line(item).encode("utf-8", "backslashreplace"))
    return digest.hexdigest()[:16]


def write_models(path: Path | str, items: Iterable[BaseModel]) -> None:
    write_text(Path(path), "".join(as_line(item) for item in items))


@contextmanager
def exclusive(lock: Path, what: Path) -> Iterator[None]:
    """Keep a second command from writing to the same output."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    held = FileLock(lock, timeout=0)
    try:
        held.acquire()
    except Timeout:
        raise InputError(f"another command is writing {what}; wait for it or choose another output") from None
    try:
        yield
    finally:
        held.release()
