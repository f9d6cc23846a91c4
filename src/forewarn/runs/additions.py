"""Lines of a proxy's recording that add steps, verdicts or an outcome to a run earlier in the file."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import Field

from forewarn.base.errors import InputError, RecordError
from forewarn.base.files.plain import json_of
from forewarn.base.files.records import OnBad
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import drafted, located, lock_beside, skippable
from forewarn.runs.instructions import Instructions
from forewarn.runs.schema import Run, Versioned

Json = dict[str, Any]

PROXY_SOURCE, ADDS_TO, REPLY_ID = "live/proxy", "adds_to", "reply_id"
_MARK = f'"{ADDS_TO}"'.encode()
_HEAD_BYTES = 40


class Addition(Versioned):
    adds_to: str
    at: int | None = None
    """How many steps the run had before these."""
    steps: list[Json] = Field(default_factory=list)
    verdicts: dict[int, Json] = Field(default_factory=dict)
    outcome: Literal["success", "failure"] | None = None
    meta: Json = Field(default_factory=dict)

    def apply(self, run: Json) -> None:
        steps, meta = run["steps"], run.setdefault("meta", {})
        if self.at not in (None, len(steps)) or any(
            not 0 <= index < len(steps) + len(self.steps) for index in self.verdicts
        ):
            raise RecordError(
                f"this line does not follow on from the {len(steps)} steps of {self.adds_to}, "
                "so an earlier line is missing or repeated; restore the file or remove the line"
            )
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
            self._runs.append(places := [self._lines.append((where, record))])
            self._by_id[str(record.get("id"))] = places
        elif known := self._by_id.get(str(record[ADDS_TO])):
            known.append(self._lines.append((where, record)))
        else:
            self._notes[
                "lines are skipped, because they add to a run that is not above them in the file"
            ] += 1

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
    """Makes each run one line. Any line that cannot be joined stays as it is."""
    with FileLock(lock_beside(path), timeout=10), path.open("rb") as lines, path.open("rb") as lookup:
        waiting, offset = defaultdict[str, list[int]](list), 0
        for line in lines:
            if _MARK in line[:_HEAD_BYTES] and is_addition(record := record_in(line)):
                waiting[str(record[ADDS_TO])].append(offset)
            offset += len(line)
        if not waiting:
            return
        joined, offset = set[int](), lines.seek(0)
        with drafted(path) as draft, draft.open("wb") as out:
            draft.chmod(path.stat().st_mode)
            for line in lines:
                start, offset = offset, offset + len(line)
                if start in joined:
                    continue
                run = record_in(line)
                places = waiting.pop(str(run.get("id")), []) if may_grow(run) else []
                with suppress(InputError), located(str(path)):
                    for place in places:
                        lookup.seek(place)
                        Addition.model_validate(record_in(lookup.readline())).apply(run)
                    line = (json_of(run) + "\n").encode("utf-8", "backslashreplace") if places else line
                    joined.update(places)
                out.write(line)
