"""Outcomes and step labels that people keep apart from their runs, in a spreadsheet."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.sheets import as_written, read_sheet, write_sheet
from forewarn.base.files.storage import located
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes
from forewarn.runs.pieces import SHARED_IDS, ids_of
from forewarn.runs.reports import Report, alarms_in
from forewarn.runs.schema import Run

_STEP_KINDS = ("", "error_", "mistake_", "label_", "decisive_", "decisive_error_", "failed_", "wrong_")
_NUMBERS = ("", "_number", "_index", "_no", "_#")
_COLUMNS = {
    "id": ("id", "run_id", "run", "conv_id", "trace_id"),
    "outcome": ("outcome", "result", "success", "passed", "pass"),
    "step": (*(f"{kind}step{end}" for end in _NUMBERS for kind in _STEP_KINDS), "decisive_error"),
    "agent": ("agent", "mistake_agent", "error_agent", "decisive_agent"),
    "reason": ("reason", "mistake_reason", "error_reason", "failure_reason"),
    "group": ("group",),
}
_SHOWN_COLUMNS = ("started", "task", "writes", "calls", "last_reply", "alarms")
"""`write_blank_sheet` adds these for whoever fills in the outcomes."""
# Excel takes 32,767.
_CELL_CHARACTERS = 32_000


def _columns(names: list[str]) -> dict[str, str]:
    return {
        column: name
        for column, spellings in _COLUMNS.items()
        for name in reversed(spellings)
        if name in names
    }


def _is_header(names: list[str]) -> bool:
    columns = _columns(names)
    return "id" in columns and len(columns) > 1


class Sheet:
    """A spreadsheet of outcomes and labels. A filled cell replaces the run's value; an empty one keeps it."""

    def __init__(self, path: Path, first_step: int = 0) -> None:
        self._path, self._first_step = path, first_step
        self._rows: dict[str, Report] = {}
        names, rows = read_sheet(path, _is_header)
        if not _is_header(names):
            raise InputError(
                f"{path}: a row near the top must name an `id` column, and `outcome`, `step` or `group`"
            )
        columns = _columns(names)
        used = set(columns.values())
        self._unread = [
            name
            for name in dict.fromkeys(names)
            if name not in (*used, *_SHOWN_COLUMNS) and any(row.get(name) for _, row in rows)
        ]
        self._unread += [f"a second {name}" for name in used if names.count(name) > 1]
        self._stepless, self._owners = 0, dict[str, str]()
        for where, row in rows:
            self._add(where, {column: row.get(name, "") for column, name in columns.items()})
        if not self._rows:
            raise InputError(f"{path} has no row below its header; add one for each run")
        self._unused = dict.fromkeys(self._rows)

    def apply(self, run: Run) -> Run:
        """By the run's id, or by that of a reply which the proxy recorded in it."""
        names = [name for name in ids_of(run) if name in self._rows]
        for name in names:
            is_shared = name != run.id and name in run.meta.get(SHARED_IDS, ())
            if self._owners.setdefault(name, run.id) != run.id or is_shared:
                raise InputError(f"{self._path}: several runs may hold the reply {name!r}; use the runs' ids")
            self._unused.pop(name, None)
        if len({row for name in names if not (row := self._rows[name]).false_alarm}) > 1:
            raise InputError(f"{self._path}: the rows {', '.join(names)} are one run, but differ; keep one")
        note = run.meta.get("outcome_note")
        for name in names:
            if (row := self._rows[name]).false_alarm and row.misses(run):
                raise InputError(
                    f"{self._path}: no agent took that step of {name!r}, so it had no false alarm"
                )
            run = row.apply(run, name, self._path.name)
        self._stepless += run.meta.get("outcome_note") is not note
        return run

    def doubts(self) -> list[str]:
        """Warnings about rows and columns that were not used, after the last run. No match is an error."""
        doubts = []
        if self._unused:
            ids = ", ".join(map(repr, list(self._unused)[:5]))
            doubts.append(
                f"{self._path}: {len(self._unused)} of {len(self._rows)} rows match no run ({ids}); "
                "use the ids that `data import` gives, in a column formatted as text"
            )
            if len(self._unused) == len(self._rows):
                raise InputError(doubts[0])
        if self._unread:
            names = ", ".join(name or "(unnamed)" for name in self._unread)
            doubts.append(f"{self._path}: these columns are not read: {names}")
        if self._stepless:
            doubts.append(
                f"{self._path}: {self._stepless} rows give a reason or an agent for a run with no decisive "
                "step, so they are no label; they are kept in meta.outcome_note"
            )
        return doubts

    def _add(self, where: str, cells: dict[str, str]) -> None:
        if not (run_id := as_written(cells.pop("id", ""))):
            raise InputError(f"{where}: the id is empty; fill it or remove the row")
        with located(where):
            row = Report.read(cells | {"group": as_written(cells.get("group", ""))}, self._first_step)
        if self._rows.setdefault(run_id, row) != row:
            raise InputError(f"{where}: an earlier row says otherwise about {run_id!r}; keep one")


def _cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]} [{len(text) - size:,} more characters]"


def _cell(texts: Sequence[str]) -> str:
    """If they do not fit, each gets an even share, so that a long one hides no other."""
    texts = [" ".join(text.split()) for text in texts]
    if len("; ".join(texts)) > _CELL_CHARACTERS:
        texts = [_cut(text, max(40, _CELL_CHARACTERS // len(texts) - 40)) for text in texts]
    return _cut("; ".join(texts), _CELL_CHARACTERS)


def write_blank_sheet(path: Path, runs: Iterable[Run]) -> None:
    """A row for each run, with the outcome that it has so far."""

    def row(run: Run) -> list[str]:
        own = [step for step, is_input in zip(run.steps, run.input_steps(), strict=True) if not is_input]
        calls, writes = [call for step in own for call in step.tool_calls], Writes(Briefing.of(run).tools)
        changes = [call for call in calls if writes(call.name, writes.actions(call))]
        listed = ([call.as_text() for call in some] for some in (changes, calls))
        shown = ([str(run.meta.get("time", ""))], [run.task], *listed, [step.content for step in own[-1:]])
        alarms = [f"step {at}: {reason}" for at, reason in sorted(alarms_in(run).items())]
        return [run.id, run.outcome or "", *map(_cell, (*shown, alarms)), "", ""]

    write_sheet(path, ["id", "outcome", *_SHOWN_COLUMNS, "step", "group"], map(row, runs))
