"""Outcomes and step labels that people keep apart from their runs, in a spreadsheet."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from forewarn.base.errors import InputError
from forewarn.base.files.sheets import as_written, read_sheet, write_sheet
from forewarn.runs.additions import REPLY_ID, SHARED_IDS
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes
from forewarn.runs.schema import SAFE, Label, Run

Outcome = Literal["success", "failure"]

_SUCCESS = "success succeeded successful pass passed true yes y ok correct 1 1.0 1,0".split()
_FAILURE = "failure failed fail false no n wrong incorrect 0 0.0 0,0".split()
_STEP_KINDS = ("", "error_", "mistake_", "label_", "decisive_", "decisive_error_", "failed_", "wrong_")
_NUMBERS = ("", "_number", "_index", "_no", "_#")
_COLUMNS = {
    "id": ("id", "run_id", "run", "conv_id", "trace_id"),
    "outcome": ("outcome", "result", "success", "passed", "pass"),
    "step": (*(f"{kind}step{end}" for end in _NUMBERS for kind in _STEP_KINDS), "decisive_error"),
    "agent": ("agent", "mistake_agent", "error_agent", "decisive_agent"),
    "reason": ("reason", "mistake_reason", "error_reason", "failure_reason"),
}
_SHOWN_COLUMNS = ("started", "task", "writes", "calls", "last_reply")
"""`write_blank_sheet` adds these for whoever fills in the outcomes."""
# Excel takes 32,767.
_CELL_CHARACTERS = 32_000


def as_outcome(value: Any) -> Outcome | None:
    word = str(value).strip().lower()
    return "success" if word in _SUCCESS else "failure" if word in _FAILURE else None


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


@dataclass(frozen=True)
class _Row:
    outcome: Outcome | None
    step: int | None
    agent: str
    reason: str


class Sheet:
    """A spreadsheet of outcomes and labels. A filled cell replaces the run's value; an empty one keeps it."""

    def __init__(self, path: Path, first_step: int = 0) -> None:
        self._path, self._first_step = path, first_step
        self._rows: dict[str, _Row] = {}
        names, rows = read_sheet(path, _is_header)
        if not _is_header(names):
            raise InputError(f"{path}: a row near the top must name an `id` column, and `outcome` or `step`")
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
        if (row := self._row_for(run)) is None:
            return run
        label, meta = self._label(row, run.label), run.meta
        given = {key: text for key, text in (("agent", row.agent), ("reason", row.reason)) if text}
        if label and (label.step != SAFE or not row.agent):
            label = label.model_copy(update=given)
        elif given:
            meta, self._stepless = meta | {"outcome_note": given}, self._stepless + 1
        return run.model_copy(update={"outcome": row.outcome or run.outcome, "label": label, "meta": meta})

    def _row_for(self, run: Run) -> _Row | None:
        """By the run's id, or by that of a reply which the proxy recorded in it."""
        replies = (str(getattr(step, REPLY_ID, "")) for step in run.steps if step.model_extra)
        names = [name for name in dict.fromkeys((run.id, *replies)) if name in self._rows]
        for name in names:
            is_shared = name != run.id and name in run.meta.get(SHARED_IDS, ())
            if self._owners.setdefault(name, run.id) != run.id or is_shared:
                raise InputError(f"{self._path}: several runs may hold the reply {name!r}; use the runs' ids")
            self._unused.pop(name, None)
        if len({self._rows[name] for name in names}) > 1:
            raise InputError(f"{self._path}: the rows {', '.join(names)} are one run, but differ; keep one")
        return self._rows[names[0]] if names else None

    def _label(self, row: _Row, own: Label | None) -> Label | None:
        if row.step is None or (own and own.step == row.step):
            return own
        fields = {"step": row.step, "agent": None, "labelled_by": self._path.name}
        if row.step != SAFE and own and own.step != SAFE:
            return own.model_copy(update=fields | {"origin": own.origin or "natural"})
        return Label.model_validate(fields | {"origin": None if row.step == SAFE else "natural"})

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
        if not (run_id := as_written(cells.get("id", ""))):
            raise InputError(f"{where}: the id is empty; fill it or remove the row")
        outcome = as_outcome(stated := cells.get("outcome", ""))
        if stated and not outcome:
            raise InputError(f"{where}: cannot read the outcome {stated!r}; write pass or fail")
        step = self._step(where, cells) if cells.get("step") else None
        row = _Row(outcome, step, cells.get("agent", ""), cells.get("reason", ""))
        if self._rows.setdefault(run_id, row) != row:
            raise InputError(f"{where}: an earlier row says otherwise about {run_id!r}; keep one")

    def _step(self, where: str, cells: dict[str, str]) -> int:
        number = re.fullmatch(r"(-1|safe)(?:[.,]0+)?|([0-9]{1,9})(?:[.,]0{1,2})?", cells["step"].lower())
        if not number or (number[2] and int(number[2]) < self._first_step):
            raise InputError(
                f"{where}: cannot read the step {cells['step']!r}; "
                f"write a number from {self._first_step}, or safe"
            )
        return SAFE if number[1] else int(number[2]) - self._first_step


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
        return [run.id, run.outcome or "", *map(_cell, shown)]

    write_sheet(path, ["id", "outcome", *_SHOWN_COLUMNS], map(row, runs))
