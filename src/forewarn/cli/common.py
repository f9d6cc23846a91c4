"""Printing that several commands share, and their guard against overwriting an input."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from forewarn.base.errors import InputError
from forewarn.evaluation.limits import Limit

_TABLES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet")
_REPORT_ONLY = ("agent_accuracy", "delay")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_result(result: Any, as_json: bool, as_text: Callable[[Any], None]) -> None:
    (print_json if as_json else as_text)(result)


def print_parts(result: dict[str, dict[str, Any]]) -> None:
    for title, figures in result.items():
        stated = (f"{name} {value}" for name, value in figures.items() if value is not None)
        print(f"{title}: {', '.join(stated)}".replace("_", " "))


def printable(text: str) -> str:
    """One line with no control characters, since a run or a pool may come from anyone."""
    return "".join(character if character.isprintable() else " " for character in text)


def refuse_overwrite(outputs: Sequence[Path], sources: Sequence[str]) -> None:
    for output in outputs:
        if output.suffix.lower() in _TABLES:
            raise InputError(
                f"the result is JSON Lines and no table; write it to {output.with_suffix('.jsonl')}"
            )
        if output.exists() and any(output.resolve().is_relative_to(Path(path).resolve()) for path in sources):
            raise InputError(f"{output} is also an input; choose another output")


def listed_names(given: Sequence[str] | None) -> list[str] | None:
    """The names in an option that is repeated, or that separates them by commas or spaces."""
    return [name for text in given or () for name in text.replace(",", " ").split()] or None


def end_if_breached(limits: Sequence[Limit], figures: Mapping[str, float | None]) -> None:
    if breaches := [breach for limit in limits if (breach := limit.breach(figures))]:
        print(*(f"failed: {breach}" for breach in breaches), sep="\n", file=sys.stderr)
        sys.exit(1)


def print_table(
    titles: Sequence[str],
    rows: Mapping[str, Sequence[str]] | Sequence[tuple[str, Sequence[str]]],
    width: int = 120,
    row_title: str = "",
) -> None:
    table = Table(row_title, *titles, box=None)
    for name, cells in rows.items() if isinstance(rows, Mapping) else rows:
        table.add_row(name, *cells)
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_scores(scores: dict[str, Any], as_json: bool, slices: Sequence[str] = ("by_domain",)) -> None:
    from forewarn.evaluation import tables

    if as_json:
        print_json(scores)
        return
    is_report = "plain" in scores
    if is_report:
        print(*tables.headline(scores), sep="\n", end="\n\n")
    for warning in scores.get("warnings", ()):
        print(printable(warning), end="\n\n")
    for lines in (scores["notes"], scores["changes"]) if is_report else ():
        print(*map(printable, lines), sep="\n", end="\n\n" * bool(lines))
    if scores.get("by_rate"):
        # So wide that a command is never folded.
        print_table(*tables.rate_table(scores), width=10_000, row_title="Rate")
        print(tables.ABOUT_RATES, end="\n\n")
    if is_report:
        print(tables.ABOUT_METRICS)
    titles = {key: title for key, title in tables.columns(scores).items() if key not in _REPORT_ONLY}
    rows = list(tables.contenders(scores).items())
    parts = [scores[key] for key in slices if len(scores[key]) > 1]
    rows[1:1] = [(f"  {domain}", row) for part in parts for domain, row in part.items()]
    print_table(
        list(titles.values()),
        {title: [tables.figure(row, metric) for metric in titles] for title, row in rows},
        width=140,
    )
    meanings = [f"{title}: {tables.MEANINGS[key]}" for key, title in titles.items()]
    ending = meanings if is_report else scores.get("notes", ())
    print(tables.counts_line(scores), *tables.promise_lines(scores), *ending, sep="\n")
