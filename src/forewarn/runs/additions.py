"""Lines of a proxy's recording that add steps, verdicts or an outcome to a run earlier in the file."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import Field

from forewarn.base.errors import InputError, RecordError
from forewarn.base.files.records import OnBad, refuse, stream_records
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import located, lock_beside, skippable, write_models
from forewarn.runs.instructions import Instructions
from forewarn.runs.schema import Run, Versioned

Json = dict[str, Any]

PROXY_SOURCE, ADDS_TO, REPLY_ID = "live/proxy", "adds_to", "reply_id"
_ORPHANS = "lines are skipped, because they add to a run that is not above them in the file"
SHARED_IDS = "shared_ids"
"""In a run's meta, the ids that may as well be those of another conversation, which opened alike."""


class Addition(Versioned):
    adds_to: str
    at: int | None = None
    """How many steps the run had before these."""
    steps: list[Json] = Field(default_factory=list)
    verdicts: dict[int, Json] = Field(default_factory=dict)
    outcome: Literal["success", "failure"] | None = None
    meta: Json = Field(default_factory=dict)
    shared: bool = False
    """Another conversation has been just like this one so far, and one of them has gone on."""
    becomes: str | None = None
    """The id under which a shared run goes on. Only the client that went on knows it."""

    def apply(self, run: Json) -> None:
        steps, meta = run["steps"], run.setdefault("meta", {})
        if self.at not in (None, len(steps)) or any(
            not 0 <= index < len(steps) + len(self.steps) for index in self.verdicts
        ):
            raise RecordError(
                f"this line does not follow on from the {len(steps)} steps of {self.adds_to}, "
                "so an earlier line is missing or repeated; restore the file or remove the line"
            )
        if self.shared:
            meta[SHARED_IDS] = sorted({*meta.get(SHARED_IDS, ()), *names_in(run)})
        if self.becomes:
            run |= {"id": self.becomes, "outcome": None}
        steps += self.steps
        for index, verdict in self.verdicts.items():
            steps[index]["verdict"] = verdict
        run |= {"outcome": self.outcome} if self.outcome else {}
        told = Instructions()
        for given in (meta, self.meta) if self.meta.keys() & {"system", "tools"} else ():
            told.add_system(given.get("system", ""))
            told.add_tools(given.get("tools"))
        attempts = [*meta.get("attempts", ()), *self.meta.get("attempts", ())]
        meta |= self.meta | told.meta | ({"attempts": attempts} if attempts else {})


def run_named_in(record: Json) -> str:
    return str(record.get("becomes") or record.get(ADDS_TO) or record.get("id"))


def names_in(record: Json) -> list[str]:
    """The ids of a line's run and replies."""
    replies = (step[REPLY_ID] for step in record.get("steps", ()) if REPLY_ID in step)
    return [run_named_in(record), *replies]


def may_grow(record: Json) -> bool:
    return record.get("source") == PROXY_SOURCE and isinstance(record.get("steps"), list)


def is_addition(record: Json) -> bool:
    return ADDS_TO in record and "task" not in record


class GrowingRuns:
    """One file's recorded runs. They wait on disk, since any later line may add to them."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes, self._lines = notes, Shelf[tuple[str, Json]]()
        self._runs: list[list[int]] = []
        self._by_id: dict[str, list[int]] = {}

    def add(self, where: str, record: Json) -> None:
        if not is_addition(record):
            self._runs.append(places := [])
        elif not (places := self._by_id.get(str(record[ADDS_TO]), [])):
            self._notes[_ORPHANS] += 1
            return
        places.append(self._lines.append((where, record)))
        self._by_id[run_named_in(record)] = places

    @property
    def has_grown(self) -> bool:
        return len(self._lines) > len(self._runs)

    def runs(self, on_bad: OnBad) -> Iterator[tuple[str, Run]]:
        for places in self._runs:
            (where, run), *additions = map(self._lines.__getitem__, places)
            for line, addition in additions:
                with skippable(line, on_bad):
                    Addition.model_validate(addition).apply(run)
            with skippable(where, on_bad):
                yield where, Run.model_validate(run)


def record_in(line: bytes) -> Json:
    """The JSON object on a line, or an empty one if there is none."""
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def consolidate(path: Path) -> None:
    """Makes each run one line. If any line does not fit, the file stays as it is."""
    with FileLock(lock_beside(path), timeout=10), suppress(InputError), located(str(path)):
        growing = GrowingRuns(orphans := Counter[str]())
        for where, record in stream_records(path):
            growing.add(where, record)
        if growing.has_grown and not orphans:
            mode = path.stat().st_mode
            write_models(path, (run for _, run in growing.runs(refuse)))
            path.chmod(mode)
