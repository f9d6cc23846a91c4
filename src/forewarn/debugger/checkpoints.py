"""Saving and reading a recorded run: a file that describes it, and one for each entry of its tape."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.storage import located, read_model, write_models
from forewarn.debugger.tape import Entry, tool_channel
from forewarn.runs import Run
from forewarn.runs.redaction import key_redactor
from forewarn.runs.schema import Versioned

Delta = list[Any]
HEAD_FILE = "checkpoints.json"


def difference(old: Any, new: Any) -> Delta:
    # Unlike `==`, this tells 1 from True.
    if repr(old) == repr(new):
        return ["same"]
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            "fields",
            {key: difference(old[key], item) if key in old else ["new", item] for key, item in new.items()},
        ]
    if type(old) is type(new) and isinstance(new, list | str):
        pairs = enumerate(zip(old, new, strict=False))
        kept = next(
            (index for index, (one, other) in pairs if repr(one) != repr(other)), min(len(old), len(new))
        )
        if kept > (32 if isinstance(new, str) else 0):
            return ["extends", kept, new[kept:]]
    return ["new", new]


def applied(old: Any, delta: Delta) -> Any:
    match delta:
        case ["same"]:
            return old
        case ["new", value]:
            return value
        case ["extends", int(kept), rest]:
            return old[:kept] + rest
        case ["fields", dict(fields)]:
            return {key: applied(old.get(key), change) for key, change in fields.items()}
    raise ValueError("its value is not a known kind of difference")


class Head(Versioned):
    framework: str
    start: Any
    """What the team was given."""
    run: Run
    """Without its steps."""
    entries: int | None = None
    """None until the run has ended."""


@dataclass(frozen=True)
class Checkpoints:
    """A recorded run, with every reply and tool result that is needed to replay it from any step."""

    head: Head
    entries: list[Entry]

    @property
    def run(self) -> Run:
        steps = [step for entry in self.entries for step in entry.steps]
        return self.head.run.model_copy(update={"steps": steps})


class CheckpointWriter:
    def __init__(self, folder: Path, head: Head) -> None:
        if folder.exists():
            raise InputError(f"{folder} already holds a run; give this one another id")
        self._folder, self._count, self._latest = folder, 0, dict[str, Any]()
        self._redactor = key_redactor()
        self.failed = False
        """Tells a full disk from a team's own OSError, such as a refused connection."""
        self._write_head(head)

    def add(self, entry: Entry) -> None:
        # The channel spells a tool's arguments as JSON, in which a secret may look different.
        fields = self._redactor.masked(
            entry.model_dump(exclude_defaults=True, exclude={"channel"}) | {"call": entry.call}
        )
        call = fields.pop("call")
        masked = Entry(**fields, channel=tool_channel(*call) if call else entry.channel)
        change = difference(self._latest.get(masked.author), masked.value)
        stored = masked.model_copy(update={"value": change})
        try:
            write_models(self._folder / f"{self._count:06}.json", [stored])
        except OSError:
            self.failed = True
            raise
        self._latest[masked.author], self._count = masked.value, self._count + 1

    def finish(self, head: Head) -> None:
        self._write_head(head.model_copy(update={"entries": self._count}))

    def _write_head(self, head: Head) -> None:
        masked = Head.model_validate(self._redactor.masked(head.model_dump()))
        write_models(self._folder / HEAD_FILE, [masked])


def checkpoint_folders(path: Path) -> list[Path]:
    """`path` is one run's folder, or a folder of those."""
    inner = (file.parent for file in path.glob(f"*/{HEAD_FILE}"))
    return [path] if (path / HEAD_FILE).is_file() else sorted(inner)


def read_checkpoints(folder: str | PathLike[str]) -> Checkpoints:
    head, entries, latest = read_model(Path(folder, HEAD_FILE), Head), [], dict[str, Any]()
    count = len(list(Path(folder).glob("[0-9]*.json"))) if head.entries is None else head.entries
    for number in range(count):
        entry = read_model(path := Path(folder, f"{number:06}.json"), Entry)
        with located(str(path)):
            entry.value = latest[entry.author] = applied(latest.get(entry.author), entry.value)
        entries.append(entry)
    return Checkpoints(head, entries)
