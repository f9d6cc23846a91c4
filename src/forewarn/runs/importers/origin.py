"""Where a record comes from, for formats whose ids or labels depend on that."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forewarn.base.files.records import STDIN, read_records
from forewarn.base.files.storage import located

Record = dict[str, Any]
"""One JSON object of a log."""


@dataclass
class Origin:
    path: Path
    folder: Path = Path()
    """The file's folder, inside the one that was given."""
    number: int = 0
    notes: Counter[str] = field(default_factory=Counter)
    """What was skipped or is doubtful, to be reported once for the file."""
    opened: set[str] = field(default_factory=set)
    """The other files that this one has referred to, so that none is read twice."""
    _companions: dict[str, Any] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        return "stdin" if self.path == STDIN else Path(self.path.name.removesuffix(".gz")).stem

    @property
    def default_id(self) -> str:
        return f"{(self.folder / self.stem).as_posix()}-{self.number}"

    def companion(self, name: str, digest: Callable[[list[Any]], Any]) -> Any:
        """What `digest` makes of the records of a file beside this one, or None if there is none."""
        if name not in self._companions:
            path = self.path.with_name(name)
            with located(str(path)):
                records = [record for _, record in read_records(path)] if path.is_file() else None
                self._companions[name] = None if records is None else digest(records)
        return self._companions[name]
