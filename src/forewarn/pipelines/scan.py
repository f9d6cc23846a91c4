"""The job of `forewarn scan`: reads runs, and writes their findings, a summary and a page."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from forewarn.base.cores import on_all_cores
from forewarn.base.errors import InputError
from forewarn.base.files.plain import json_of
from forewarn.base.files.sheets import write_sheet
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import as_json, exclusive_folder, write_models, write_text, write_together
from forewarn.base.progress import log
from forewarn.pipelines.listed_writes import ListedWrites
from forewarn.runs import Run
from forewarn.runs.importers import stream_runs
from forewarn.scanning import Finding, Scan, ScannedRun, Scanner
from forewarn.scanning.comparison import Groups, Json
from forewarn.scanning.findings import ALARM, TITLES
from forewarn.scanning.report import write_report
from forewarn.scanning.summary import ANY_FINDING, ANY_RULE

SUMMARY_FILE, REPORT_FILE = "scan.json", "report.html"
REGRESSIONS = "regressions"
_PROGRESS_SECONDS = 15
_FINDING_COLUMNS = ("run", "step", "agent", "kind", "check", "tool", "text", "outcome", "by")
_SUSPECT_COLUMNS = ("run", "rank", "step", "agent", "reason", "risk", "by")
_KIND_COUNTS = ("kind", "check", "tool", "findings", "runs", "failed", "succeeded")
_KIND_SHARES = ("share", "of_failed", "of_succeeded", "difference")


def scan(
    sources: Sequence[str], out: Path, scanner: Scanner, by: str | None = None, file_format: str | None = None
) -> Json:
    """Another scan into the same folder replaces the first."""
    _refuse_unfit(out, sources)
    groups, total = Groups(by) if by else None, Scan(scanner.rules.kinds if scanner.rules else ())
    findings, suspects, shown, places = Shelf[Finding](), Shelf[Json](), Shelf[Run](), dict[int, int]()
    listed = ListedWrites(scanner.writes)
    with exclusive_folder(out):
        for place, scanned in enumerate(_scanned(sources, scanner, groups, file_format)):
            listed.see(scanned.run)
            findings.extend(scanned.findings)
            suspects.extend(_suspect_rows(scanned))
            if total.add(scanned):
                places[place] = shown.append(scanned.run)
        listed.check()
        if groups:
            groups.check()
        summary = total.summary(groups.names if groups else ())
        summary |= {
            "by": groups and groups.field,
            "sources": [str(Path(source).resolve()) for source in sources],
        }
        # First, since it marks the folder as a scan's.
        write_text(out / SUMMARY_FILE, as_json(summary), private=True)
        write_models(out / "findings.jsonl", findings)
        write_together({out / "suspects.jsonl": (json_of({"format": 1} | row) + "\n" for row in suspects)})
        _write_table(out / "findings.csv", _FINDING_COLUMNS, map(dict, findings))
        _write_table(out / "suspects.csv", _SUSPECT_COLUMNS, suspects)
        shares = [f"{name}{end}" for name in _KIND_SHARES for end in ("", "_low", "_high")]
        _write_table(out / "kinds.csv", [*_KIND_COUNTS, *shares], map(_kind_row, summary["kinds"]))
        write_report(out / REPORT_FILE, summary, lambda place: shown[places[place]])
    return summary


def limited_names(scanner: Scanner) -> list[str]:
    """The names of the percentages that this scan will give, for `--fail-if`."""
    rules = [ANY_RULE, *scanner.rules.kinds] if scanner.rules else []
    checks = [check for check in TITLES if check != ALARM or scanner.auditor]
    return ["failures", ANY_FINDING, *rules, *checks]


def figures(summary: Json, scanner: Scanner) -> dict[str, float | None]:
    found: dict[str, Any] = dict.fromkeys(limited_names(scanner), 0.0) | summary["checks"]
    known = summary["failed"] + summary["succeeded"]
    found["failures"] = 100 * summary["failed"] / known if known else None
    tests = [test for group in summary["groups"][1:] for test in group["differences"]]
    worse = sum(test["is_clear"] and test["change"]["value"] > 0 for test in tests)
    is_blind = not summary["groups"] or any(group["blind"] for group in summary["groups"][1:])
    return found | {REGRESSIONS: None if is_blind and not worse else worse}


def _refuse_unfit(out: Path, sources: Sequence[str]) -> None:
    for source in map(Path, sources):
        if out.resolve().is_relative_to(source.resolve()) or source.resolve().parent == out.resolve():
            raise InputError(
                f"the results in {out} would mix with the runs in {source}; choose another --out"
            )
    is_used = out.is_dir() and any(not path.name.startswith(".") for path in out.iterdir())
    if out.is_file() or (is_used and not (out / SUMMARY_FILE).is_file()):
        raise InputError(f"{out} holds something other than a scan; choose another --out")


def _scanned(
    sources: Sequence[str], scanner: Scanner, groups: Groups | None, file_format: str | None
) -> Iterator[ScannedRun]:
    # Two versions' runs of one task often have the same id.
    batches = [[source] for source in dict.fromkeys(sources)] if groups else [list(sources)]
    runs = (
        (run, groups.of(run, batch[0]) if groups else None)
        for batch in batches
        for run in stream_runs(*batch, file_format=file_format)
    )

    def found_in(job: tuple[Run, str | None]) -> dict[str, Any]:
        """Without the run, which a worker need not send back."""
        return vars(scanner(*job)) | {"run": None}

    shown = time.monotonic()
    for count, ((run, _), found) in enumerate(on_all_cores(found_in, runs, scanner.may_fork), 1):
        yield ScannedRun(**found | {"run": run})
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            log.info(f"scanned {count:,} runs")


def _suspect_rows(scanned: ScannedRun) -> Iterator[Json]:
    for rank, suspect in enumerate(scanned.suspects, 1):
        yield {"run": scanned.run.id, "rank": rank} | asdict(suspect) | {"by": scanned.by}


def _kind_row(kind: Json) -> Json:
    ends = {
        f"{name}_{end}".removesuffix("_value"): value
        for name in _KIND_SHARES
        for end, value in (kind[name] or {}).items()
    }
    return {name: kind[name] for name in _KIND_COUNTS} | ends


def _write_table(path: Path, names: Sequence[str], rows: Iterable[Json]) -> None:
    write_sheet(path, names, ([row.get(name) for name in names] for row in rows))
