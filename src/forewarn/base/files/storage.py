"""Reading typed records, and writing files whole or not at all."""

import gzip
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from forewarn.base.errors import InputError, RecordError, describe, first_line
from forewarn.base.files.plain import json_of, plain
from forewarn.base.files.records import OnBad, stream_records, too_deep

Model = TypeVar("Model", bound=BaseModel)

FOLDER_LOCK, OWNER_ONLY = ".lock", 0o600


@contextmanager
def located(where: str) -> Iterator[None]:
    """Turn the faults of a malformed record into an InputError that says where it is."""
    try:
        yield
    except InputError:
        raise
    except RecordError as error:
        raise InputError(f"{where}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{where}: {describe(error)}; fix or remove the record") from None
    except KeyError as error:
        raise InputError(f"{where}: the field {error} is missing; add it or check the format") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(
            f"{where}: a field has the wrong type ({first_line(error)}); fix the record"
        ) from None


@contextmanager
def skippable(where: str, on_bad: OnBad) -> Iterator[None]:
    """Like `located`, but the error goes to `on_bad`. If that returns, the rest of the block is skipped."""
    try:
        with located(where):
            yield
    except InputError as error:
        on_bad(error)


def stream_models(path: Path, model: type[Model]) -> Iterator[Model]:
    for where, record in stream_records(path):
        with located(where):
            item = model.model_validate(record)
        yield item


def read_models(path: Path, model: type[Model]) -> list[Model]:
    return list(stream_models(path, model))


def read_model(path: Path, model: type[Model]) -> Model:
    items = read_models(path, model)
    if len(items) != 1:
        raise InputError(f"{path}: expected one JSON object, found {len(items)}; restore the file")
    return items[0]


@contextmanager
def drafted(path: Path, private: bool = False) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole. Conversations are `private`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_native_id()}.tmp")
    try:
        draft.touch(OWNER_ONLY if private else 0o666)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def drafted_folder(folder: Path) -> Iterator[Path]:
    """Like `drafted`, for a new folder. The draft's name is fixed, so the next call clears a leftover."""
    draft = folder.with_name(f".{folder.name}.tmp")
    with exclusive(folder):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            draft.replace(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def write_together(texts: Mapping[Path, Iterable[str]], private: bool = True) -> None:
    """No file is replaced until all are whole, so a failure cannot leave old ones beside new."""
    with ExitStack() as stack:
        for path, lines in texts.items():
            draft = stack.enter_context(drafted(path, private))
            # A lone surrogate, as in a cut emoji, becomes its JSON escape.
            opener: Any = gzip.open if path.suffix == ".gz" else open
            with opener(draft, "wt", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.writelines(lines)


def write_text(path: Path, text: str | Iterable[str], private: bool = False) -> None:
    write_together({path: [text] if isinstance(text, str) else text}, private)


def copy_file(source: Path, target: Path) -> None:
    with drafted(target) as draft:
        shutil.copyfile(source, draft)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, value: object) -> None:
    write_text(path, as_json(value))


def as_line(item: BaseModel) -> str:
    """One JSON line, without the fields that hold their default."""
    fields = item.model_dump(exclude_defaults=True)
    version = {"format": item.format} if hasattr(item, "format") else {}
    line = json_of(fields := version | fields)
    if too_deep(fields, line):
        line = json_of(plain(fields))
    return line + "\n"


def data_hash(items: Iterable[BaseModel]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(as_line(item).encode("utf-8", "backslashreplace"))
    return digest.hexdigest()[:16]


def write_models(path: Path | str, items: Iterable[BaseModel]) -> None:
    """As JSON Lines. The file is replaced only once the new one is whole."""
    write_text(Path(path), map(as_line, items), private=True)


def write_groups(groups: Mapping[Path, Iterable[BaseModel]]) -> None:
    """Files that only make sense together, such as splits."""
    with exclusive(next(iter(groups))):
        write_together({path: map(as_line, items) for path, items in groups.items()})


def lock_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def exclusive(path: Path) -> AbstractContextManager[None]:
    """Keep a second command from writing the same output."""
    return _holding(lock_beside(path), path)


def exclusive_folder(folder: Path) -> AbstractContextManager[None]:
    """The lock is inside, since the folder's parent may not be writable."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder")
    return _holding(folder / FOLDER_LOCK, folder)


@contextmanager
def _holding(lock: Path, what: Path) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock, timeout=0).acquire()
    except Timeout:
        raise InputError(f"another command is writing {what}; wait for it or choose another output") from None
    with held:
        yield
