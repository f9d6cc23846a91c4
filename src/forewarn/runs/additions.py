"""Lines of a proxy's recording that add steps, verdicts or a report to a run, and the runs that they make."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import Field
from pydantic_core import from_json

from forewarn.base.errors import InputError, RecordError
from forewarn.base.files.records import OnBad, refuse, stream_records
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import located, lock_beside, skippable, write_models
from forewarn.runs.corrections import BY_A_PERSON
from forewarn.runs.pieces import REPORTS, SHARED_IDS, Pieces, ids_of, merged_meta
from forewarn.runs.reports import REPLY_ID, REVIEW, Outcome, Report, alarms_in
from forewarn.runs.schema import SAFE, Run, Versioned

Json = dict[str, Any]

PROXY_SOURCE, ADDS_TO = "live/proxy", "adds_to"
_REPORTER = f"{BY_A_PERSON}, through the proxy"
_ORPHANS = "lines are skipped, because they add to a run that is not above them in the file"
_UNCLAIMED = "reports are skipped, because no run has their id; give the files of all the proxies together"
_AMBIGUOUS = "reports are skipped, because their id may be of several runs; use the last reply's ids"
_MISSED = "reports have their step left out, because it is no agent's step in their run; steps count from 0"


class Addition(Versioned):
    adds_to: str
    at: int | None = None
    """How many steps the run had before these."""
    steps: list[Json] = Field(default_factory=list)
    verdicts: dict[int, Json] = Field(default_factory=dict)
    outcome: Outcome | None = None
    group: str | None = None
    report: Json | None = None
    """A `Report` with its `time` and the `id` that it gave. Its run may be in another proxy's file."""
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
            run |= {"id": self.becomes, "outcome": None, "group": None}
            meta.pop(REPORTS, None)
        steps += self.steps
        for index, verdict in self.verdicts.items():
            steps[index]["verdict"] = verdict
        run |= self.model_dump(include={"outcome", "group"}, exclude_none=True)
        run["meta"] = merged_meta(meta, self.meta | ({REPORTS: [self.report]} if self.report else {}))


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


def _with_reports(run: Run) -> Run:
    """In the order in which they came, to whichever proxy. A later one replaces what it contradicts."""
    (reports := run.meta.get(REPORTS, [])).sort(key=lambda given: given["time"])
    # Applied to one piece, they may have marked steps that the whole run shows were not meant.
    for at in set(range(len(run.steps))) - alarms_in(run).keys() if reports else ():
        (run.steps[at].model_extra or {}).pop(REVIEW, None)
    run.label = None if run.label and run.label.labelled_by == _REPORTER else run.label
    for given in reports:
        if (report := Report.model_validate(given)).misses(run):
            report = Report(outcome=report.outcome, group=report.group)
        run = report.apply(run, given["id"], _REPORTER, given["time"])
        if run.label and run.outcome == ("failure" if run.label.step == SAFE else "success"):
            run = run.model_copy(update={"label" if report.outcome else "outcome": None})
    return run


class GrowingRuns:
    """Recorded runs. They wait on disk, since any later line or file may add to them."""

    def __init__(self) -> None:
        self.notes, self._lines = Counter[str](), Shelf[tuple[str, Json]]()
        self._runs: list[list[int]] = []
        self._by_id: dict[str, list[int]] = {}
        self.strays: list[Addition] = []
        """Reports on runs that are not above them."""

    def add(self, where: str, record: Json) -> None:
        if not is_addition(record):
            self._runs.append(places := [])
        elif not (places := self._by_id.get(str(record[ADDS_TO]), [])):
            if record.get("report"):
                self.strays.append(Addition.model_validate(record))
            else:
                self.notes[_ORPHANS] += 1
            return
        places.append(self._lines.append((where, record)))
        self._by_id[run_named_in(record)] = places

    @property
    def has_grown(self) -> bool:
        return len(self._lines) > len(self._runs)

    def pieces(self, on_bad: OnBad) -> Iterator[tuple[str, Run]]:
        """Each run with the lines that add to it."""
        for places in self._runs:
            (where, run), *additions = map(self._lines.__getitem__, places)
            for line, addition in additions:
                with skippable(line, on_bad):
                    Addition.model_validate(addition).apply(run)
            with skippable(where, on_bad):
                piece = Run.model_validate(run)
                # A run of one line has its reports applied, and a person may have corrected it since.
                yield where, _with_reports(piece) if additions else piece

    def runs(self, on_bad: OnBad) -> Iterator[tuple[str, Run]]:
        """Those of one conversation are joined, and get the reports that were sent to other proxies."""
        pieces, places = Pieces(), list[str]()
        for where, run in self.pieces(on_bad):
            pieces[len(places)] = run
            places.append(where)
        with skippable("the recordings", on_bad):
            self._hand_out(pieces)
            pieces.join()
        for number in pieces:
            with skippable(places[number], on_bad):
                run = pieces[number]
                reports = map(Report.model_validate, run.meta.get(REPORTS, ()))
                self.notes.update(_MISSED for report in reports if report.misses(run))
                yield places[number], _with_reports(run) if number in pieces.changed else run

    def _hand_out(self, pieces: Pieces) -> None:
        owners = defaultdict[str, dict[int, str | None]](dict)
        for number in pieces if self.strays else ():
            run = pieces[number]
            for name in (*ids_of(run), *(shared := run.meta.get(SHARED_IDS, ()))):
                owners[name][number] = None if name in shared else run.id
        for stray in self.strays:
            named = set(owners[stray.adds_to].values())
            if len(named) != 1 or None in named:
                self.notes[_AMBIGUOUS if named else _UNCLAIMED] += 1
                continue
            for number in owners[stray.adds_to]:
                if stray.report not in (reports := (run := pieces[number]).meta.setdefault(REPORTS, [])):
                    reports.append(stray.report)
                    pieces[number] = run
                    pieces.changed.add(number)


def record_in(line: bytes) -> Json:
    """The JSON object on a line, or an empty one if there is none."""
    # The first is twice as quick, but refuses half of an emoji and a byte-order mark.
    for parse in (from_json, json.loads) if line else ():
        with suppress(ValueError, RecursionError):
            return record if isinstance(record := parse(line), dict) else {}
    return {}


def consolidate(path: Path) -> None:
    """Makes each run one line. If any line does not fit, the file stays as it is."""
    with FileLock(lock_beside(path), timeout=10), suppress(InputError), located(str(path)):
        growing = GrowingRuns()
        for where, record in stream_records(path):
            growing.add(where, record)
        if growing.has_grown and not growing.notes:
            mode = path.stat().st_mode
            write_models(path, chain((run for _, run in growing.pieces(refuse)), growing.strays))
            path.chmod(mode)
