"""Append-only JSON Lines files with a line for each finished item, from which a job resumes."""

import json
import os
from io import FileIO
from pathlib import Path

from filelock import FileLock

from forewarn.base.errors import InputError
from forewarn.base.files.storage import Model, lock_beside, read_models

_BLOCK = 1 << 16


def _unended_line(file: FileIO) -> bytes:
    end, blocks = file.seek(0, os.SEEK_END), list[bytes]()
    while end and not (blocks and b"\n" in blocks[-1]):
        start = file.seek(max(0, end - (_BLOCK if blocks else 1)))
        blocks.append(file.read(end - start))
        end = start
    return b"".join(reversed(blocks)).rpartition(b"\n")[2]


def _is_torn(line: bytes) -> bool:
    """A kill leaves the start of a record. An editor may leave a whole one with no newline."""
    try:
        json.JSONDecoder().raw_decode(line.decode(errors="replace"))
    except ValueError:
        return line.startswith(b'{"') or line == b"{"
    return False


def append_line(path: Path, line: str) -> None:
    """Any number of threads and processes may add to one file."""
    with FileLock(lock_beside(path), timeout=10), path.open("a+b", buffering=0) as file:
        unended, size = _unended_line(file), file.seek(0, os.SEEK_END)
        if _is_torn(unended):
            size, unended = file.truncate(size - len(unended)), b""
        data = b"\n" * bool(unended) + line.encode("utf-8", "backslashreplace")
        try:
            while data:
                data = data[file.write(data) :]
        except BaseException:
            file.truncate(size)
            raise


def appendable(path: Path) -> Path:
    """Makes sure now that lines can be added later."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            start = file.read(64).lstrip()
    except OSError as error:
        raise InputError(f"cannot record to {path} ({error.strerror}); choose another file") from None
    if start and not start.startswith(b'{"'):
        raise InputError(f"{path} exists and is not JSON Lines in UTF-8; record to another file")
    return path.resolve()


def mend(path: Path) -> bool:
    """Drops the half line that a kill may have left, and tells whether anything is there."""
    if path.is_file():
        with path.open("rb", buffering=0) as file:
            unended = _unended_line(file)
        if unended:
            append_line(path, "")
    return path.is_file() and path.stat().st_size > 0


def read_journal(path: Path, model: type[Model]) -> list[Model]:
    return read_models(path, model) if mend(path) else []


def remove_journal(path: Path) -> None:
    """Delete the journal and its lock. Only safe when no other command writes to it."""
    path.unlink(missing_ok=True)
    lock_beside(path).unlink(missing_ok=True)
