"""`data import`: converts any importable files to one file of runs, a run at a time."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.records import refuse
from forewarn.base.progress import log
from forewarn.runs import LabelWarning, Run, write_runs
from forewarn.runs.importers import stream_runs
from forewarn.runs.outcomes import Sheet
from forewarn.runs.redaction import Redactor
from forewarn.runs.references import labelled_by_reference
from forewarn.runs.summary import Tally, summary_line


def import_runs(
    sources: Sequence[str],
    output: Path,
    file_format: str | None,
    skip_bad: bool,
    sheet: Sheet | None,
    redact: bool,
) -> str:
    """Returns a summary. Nothing is written unless it all goes through."""
    tally, redactor, skipped = Tally(), Redactor(), 0

    def skip(error: InputError) -> None:
        nonlocal skipped
        skipped += 1
        log.warning(f"skipped: {error}")

    def amend(run: Run) -> Run:
        run = sheet.apply(run) if sheet else run
        # Before the redactor, which may mask an expected call unlike the real one.
        run = labelled_by_reference(run)
        return tally.add(redactor(run) if redact else run)

    def runs() -> Iterator[Run]:
        yield from stream_runs(
            *sources, file_format=file_format, on_bad=skip if skip_bad else refuse, amend=amend
        )
        if not tally.summary()["runs"]:
            raise InputError("every record was skipped, so there is nothing to write")
        for doubt in sheet.doubts() if sheet else ():
            warnings.warn(doubt, LabelWarning, stacklevel=2)

    write_runs(output, runs())
    summary = summary_line(tally)
    if skipped:
        summary += f", {skipped} skipped"
    if redact:
        summary += f", {redactor.counts['SECRET']} secrets and {redactor.counts['EMAIL']} addresses masked"
    return summary
