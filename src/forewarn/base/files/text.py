"""Decodes files to text. No other module decides what a file's encoding is."""

import gzip
import io
import json
import warnings
import zlib
from pathlib import Path
from typing import Any

import chardet

from forewarn.base.errors import InputError, first_line

# No second Latin code page, because a detector mistakes those for one another.
_OTHER_SCRIPTS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030")


def json_text(start: bytes, data: Any) -> io.TextIOWrapper:
    """JSON's rule tells the forms of Unicode apart by the first bytes. Bad bytes become surrogates."""
    return io.TextIOWrapper(data, json.detect_encoding(start), errors="surrogateescape")


def read_text(path: Path, fallback: str | None = None) -> str:
    """With `fallback`, a file that is not Unicode is in that code page, or in that of another script."""
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the file is cut or damaged ({first_line(error)}); copy it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        if fallback is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
        detected = chardet.detect(data, max_bytes=len(data), include_encodings=[fallback, *_OTHER_SCRIPTS])
        encoding = detected["encoding"] or fallback
        text = data.decode(encoding, "replace")
        guess = f"{path} is not UTF-8, and was read as {encoding}"
        example = next((row for row in text.splitlines() if not row.isascii()), "")[-80:]
        warnings.warn(f"{guess}; if {example!r} is garbled, save the file as UTF-8", stacklevel=2)
    return text.replace("\r\n", "\n").replace("\r", "\n")
