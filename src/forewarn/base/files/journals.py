"""Append-only JSON Lines files with a line for each finished item, from which a job resumes."""

import glob
import os
import stat
import uuid
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

from filelock import BaseFileLock, FileLock

from forewarn.base.errors import InputError
from forewarn.base.files.records import TORN, is_torn
from forewarn.base.files.storage import OWNER_ONLY, Model, lock_beside, read_models
from forewarn.base.progress import log

_BLOCK = 1 << 16
_private = partial(os.open, mode=OWNER_ONLY)


def _unended_line(file: FileIO) -> bytes:
    end, blocks = file.seek(0, os.SEEK_END), list[bytes]()
    while end and not (blocks and b"\n" in blocks[-1]):
        start = file.seek(max(0, end - (_BLOCK if blocks else 1)))
        blocks.append(file.read(end - start))
        end = start
    return b"".join(reversed(blocks)).rpartition(b"\n")[2]


def append_line(path: Path, line: str) -> None:
    """Any number of threads and processes may add to one file."""
    with FileLock(lock_beside(path), timeout=10), open(path, "a+b", 0, opener=_private) as file:
        unended, size = _unended_line(file), file.seek(0, os.SEEK_END)
        if is_torn(unended.decode(errors="replace")):
            log.warning(f"warning: {path}: {TORN}, so its {len(unended):,} bytes are dropped")
            size, unended = file.truncate(size - len(unended)), b""
        data = b"\n" * bool(unended) + line.encode("utf-8", "backslashreplace")
        try:
            while data:
                data = data[file.write(data) :]
        except BaseException:
            file.truncate(size)
            raise


def appendable(path: Path) -> Path:
    """Makes sure now that lines can be added later, and that not everyone can read them."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=_private) as file:
            file.seek(0)
            start = file.read(64).lstrip()
    except OSError as error:
        raise InputError(f"cannot record to {path} ({error.strerror}); choose another file") from None
    if start and not start.startswith(b'{"'):
        raise InputError(f"{path} exists and is not JSON Lines in UTF-8; record to another file")
    if path.is_file() and path.stat().st_mode & stat.S_IROTH:
        with suppress(PermissionError):
            path.chmod(OWNER_ONLY)
    return path.resolve()


def writers_lock(path: Path) -> BaseFileLock:
    """Shows others that this process is recording to the file. A kill releases it too."""
    return FileLock(path.with_name(f".{path.name}.{uuid.uuid4().hex}.writer"), thread_local=False)


def count_writers(path: Path) -> int:
    count = 0
    for lock in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.writer"):
        try:
            FileLock(lock, timeout=0).acquire().lock.release()
            lock.unlink(missing_ok=True)
        except OSError:
            count += 1
    return count


def mend(path: Path) -> bool:
    """Drops the half line that a kill may have left, and tells whether anything is there."""
    if path.is_file():
        with path.open("rb", buffering=0) as file:
            if _unended_line(file):
                append_line(path, "")
    return path.is_file() and path.stat().st_size > 0


def read_journal(path: Path, model: type[Model]) -> list[Model]:
    return read_models(path, model) if mend(path) else []


def remove_journal(path: Path) -> None:
    """Delete the journal and its lock. Only safe when no other command writes to it."""
    path.unlink(missing_ok=True)
    lock_beside(path).unlink(missing_ok=True)
