"""Inspect's logs, as JSON or as `.eval` archives. Each sample's epoch is a run."""

import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError, RecordError, first_line
from forewarn.base.files.records import Located, values_in
from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import text_of
from forewarn.runs.redaction import each_text
from forewarn.runs.reports import as_outcome
from forewarn.runs.schema import Run

_GRADES = {"C": "success", "I": "failure", "P": "failure", "N": "failure"}
_HEADERS = ("header.json", "_journal/start.json")


def matches(record: Record) -> bool:
    is_log = isinstance(record.get("eval"), dict) and "version" in record and "messages" not in record
    return is_log or {"epoch", "messages", "target", "input"} <= record.keys()


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def archived(path: Path) -> Iterator[Located]:
    """Each sample, as a log of its own."""
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile
    try:
        with zipfile.ZipFile(path) as archive:

            def member(name: str) -> Any:
                with archive.open(name) as data:
                    return next(values_in(f"{path}, {name}", data), ("", {}))[1]

            names = dict.fromkeys(archive.namelist())
            if not (header := next((member(name) for name in _HEADERS if name in names), None)):
                raise InputError(
                    f"{path} is a ZIP archive, and no log of Inspect's; unpack it, or export JSON"
                )
            for name in (name for name in names if name.startswith("samples/") and name.endswith(".json")):
                yield f"{path}, {name}", {"version": 2, "eval": header.get("eval"), "samples": [member(name)]}
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path}: the archive is cut or damaged ({first_line(error)}); copy it again"
        ) from None


def convert(record: Record, origin: Origin) -> list[Run]:
    if "eval" in record and not record.get("samples"):
        raise RecordError("this log holds no samples; run the evaluation without --no-log-samples")
    return [_run(sample, record.get("eval") or {}, origin) for sample in record.get("samples", [record])]


def _run(sample: Record, about: Record, origin: Origin) -> Run:
    attachments, target = sample.get("attachments") or {}, sample.get("target")
    events = [event for event in sample.get("events") or () if event.get("event") == "model"]
    messages = [
        message | ({"name": message.get("function")} if message["role"] == "tool" else {})
        for message in _attached(sample["messages"], attachments)
    ]
    scores = {name: score.get("value") for name, score in (sample.get("scores") or {}).items()}
    outcomes = {_GRADES.get(str(value)) or as_outcome(value) for value in scores.values()}
    tools = {tool["name"]: tool for event in events for tool in event.get("tools") or ()}
    fields = {
        "id": f"{(origin.folder / origin.stem).as_posix()}-{sample['id']}-{sample['epoch']}",
        "group": f"{about['task']}-{sample['id']}" if about.get("task") else None,
        "domain": about.get("task"),
        "messages": messages,
        "tools": _attached(list(tools.values()), attachments),
        "answer": "\n".join(target) if isinstance(target, list) else text_of(target) or None,
        "outcome": (next(iter(outcomes)) if len(outcomes) == 1 else None) or ("mixed" if outcomes else None),
        "model": about.get("model"),
        "timestamp": sample.get("started_at"),
        "metadata": (sample.get("metadata") or {}) | {"scores": scores},
    }
    return chats.convert(fields | chats.given_fields(sample), origin, "inspect")


def _attached(value: Any, attachments: Record) -> Any:
    """A long text is stored once, and referred to."""
    texts = {f"attachment://{key}": text for key, text in attachments.items()}
    return each_text(value, lambda text, _: texts.get(text, text)) if texts else value
