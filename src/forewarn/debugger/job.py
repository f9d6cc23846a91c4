"""Debugging the runs of files or checkpoint folders, so that an interrupted job loses nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.journals import append_line, read_journal
from forewarn.base.files.storage import as_line, data_hash, exclusive_folder
from forewarn.base.progress import log
from forewarn.base.user_code import call_named
from forewarn.debugger.checkpoints import Checkpoints, checkpoint_folders, read_checkpoints
from forewarn.debugger.debugger import Debugger
from forewarn.debugger.practice import PracticeReplay
from forewarn.debugger.replayable import RAISED, Replayable
from forewarn.debugger.results import Edit, Investigation
from forewarn.runs import Run, write_runs
from forewarn.runs.importers import stream_runs
from forewarn.runs.redaction import key_redactor
from forewarn.runs.schema import text_key

RESULTS_FILE, LABELS_FILE = "debug.jsonl", "labelled.jsonl"


@dataclass(frozen=True)
class Case:
    """A run to debug, with its checkpoints if it was recorded for replay."""

    run: Run
    checkpoints: Checkpoints | None = None

    def replayable(self, team: Replayable | None) -> tuple[Replayable, Checkpoints] | None:
        if self.checkpoints:
            fits = team and team.framework == self.checkpoints.head.framework
            return (team, self.checkpoints) if team and fits else None
        practice = PracticeReplay()
        return (practice, found) if (found := practice.checkpoints(self.run)) else None


def load_team(reference: str) -> Replayable:
    team = call_named(reference)
    if not isinstance(team, Replayable):
        raise InputError(
            f"{reference} must return an adapter's `replayable(...)`, not a {type(team).__name__}"
        )
    return team


def stream_cases(sources: Sequence[str], file_format: str | None = None) -> Iterator[Case]:
    plain = []
    for source in dict.fromkeys(sources):
        folders = checkpoint_folders(Path(source)) if Path(source).is_dir() else []
        plain += [] if folders else [source]
        for folder in folders:
            try:
                checkpoints = read_checkpoints(folder)
                yield Case(checkpoints.run, checkpoints)
            except InputError as error:
                if len(folders) == 1:
                    raise
                log.warning(f"warning: skipped {folder}: {error}")
    yield from map(Case, stream_runs(*plain, file_format=file_format) if plain else ())


def failed_cases(cases: Sequence[Case], ids: Sequence[str]) -> list[Case]:
    """Those named, or else all that are not known to have succeeded."""
    if unknown := set(ids) - {case.run.id for case in cases}:
        raise InputError(f"there is no run {min(unknown)!r}")
    chosen = [
        case for case in cases if (case.run.id in ids if ids else case.run.steps and not case.run.succeeded)
    ]
    if not cases:
        raise InputError("no run could be read")
    if not chosen:
        raise InputError(
            "every run succeeded, so there is nothing to debug; name one with --run to test it anyway"
        )
    return chosen


def saved_results(out: Path) -> list[Investigation]:
    return read_journal(out / RESULTS_FILE, Investigation)


def debug_cases(
    debugger: Debugger,
    cases: Sequence[Case],
    team: Replayable | None,
    edits: Sequence[Edit],
    out: Path,
    settings: str,
    mend: bool = True,
) -> Iterator[Investigation]:
    """Debug each case, and save the results and labels in the folder `out`, as `forewarn debug` does.

    A saved result is used again if the run, the edits and `settings` (any text that names your setup) match.
    With `mend`, one that has no hypothesis or whose team raised an error is not.
    """
    with exclusive_folder(out):
        saved = saved_results(out)
        usable = (item for item in saved if not mend or (item.hypotheses and not met_an_error(item)))
        done = {item.fingerprint: item for item in usable}
        keys = [text_key(f"{settings} {data_hash([case.run, *edits])}") for case in cases]
        if reused := sum(key in done for key in keys):
            log.info(
                f"{reused} results are from {out / RESULTS_FILE}; choose another --out to replay them again"
            )
        try:
            for key, case in zip(keys, cases, strict=True):
                if key not in done:
                    done[key] = _investigate(debugger, case, team, edits)
                    done[key].fingerprint = key
                    append_line(out / RESULTS_FILE, as_line(done[key]))
                    saved.append(done[key])
                yield done[key]
        finally:
            write_runs(out / LABELS_FILE, earliest_labels(saved))


def take_back_labels(out: Path, is_meant: Callable[[Run], bool]) -> list[Investigation]:
    """Remove those runs' labels, and keep their replays. Returns all the results as they now are."""
    with exclusive_folder(out):
        saved = saved_results(out)
        for found in saved:
            if found.label and is_meant(found.run):
                found.notes.append(f"The label at step {found.label.step} was taken back.")
                found.label = found.no_later_than = None
        write_runs(out / LABELS_FILE, earliest_labels(saved))
        write_runs(out / RESULTS_FILE, saved)
    return saved


def met_an_error(found: Investigation) -> bool:
    experiments = (item for hypothesis in found.hypotheses for item in hypothesis.experiments)
    return any(
        branch.cause.startswith(RAISED) for item in experiments for branch in (*item.branches, *item.controls)
    )


def earliest_labels(results: Sequence[Investigation]) -> list[Run]:
    """One for each run, however often it has been debugged. A repair at an earlier step cancels a label."""
    repairs = defaultdict[str, list[int]](list)
    for item in results:
        repairs[item.run.id] += [] if item.no_later_than is None else [item.no_later_than]
    labelled = [
        run
        for item in results
        if (run := item.labelled_run()) and all(step >= (run.fault_step or 0) for step in repairs[run.id])
    ]
    latest_first = sorted(labelled, key=lambda run: -(run.fault_step or 0))
    return list({run.id: run for run in latest_first}.values())[::-1]


def _investigate(
    debugger: Debugger, case: Case, team: Replayable | None, edits: Sequence[Edit]
) -> Investigation:
    if replayable := case.replayable(team):
        # The replays' steps are new, and have not been masked as the checkpoints' were.
        fields = debugger.debug(*replayable, edits).model_dump()
        return Investigation.model_validate(key_redactor().masked(fields))
    framework = case.checkpoints and case.checkpoints.head.framework
    remedy = f"name its {framework} team with --team" if framework else "record it with checkpoints"
    if edits:
        raise InputError(f"run {case.run.id} cannot be replayed; {remedy}")
    found = debugger.suggest(case.run)
    found.notes.append(f"Unverified: nothing was replayed. To test these, {remedy}.")
    return found
