"""Runs that several files hold, as when a person has corrected a label."""

from collections.abc import Iterable, Iterator, Sequence

from forewarn.base.errors import InputError
from forewarn.base.files.records import OnBad
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import skippable
from forewarn.base.progress import log
from forewarn.runs.reports import REVIEW, reviewed_runs
from forewarn.runs.schema import FOUND_GROUP, Run

BY_A_PERSON = "a person"
"""Opens `labelled_by` of a correction."""
USED_TWICE = "{}: the id {!r} is used twice; give each run its own"
_VERDICT = ("label", "outcome")


def is_corrected(run: Run) -> bool:
    return bool(run.label and (run.label.labelled_by or "").startswith(BY_A_PERSON))


def is_lesson(run: Run) -> bool:
    """Whether `reviewed_runs` cut it from another. It has no outcome, so it neither calibrates nor tests."""
    return is_corrected(run) and REVIEW in run.meta


def each_once(
    found: Iterable[tuple[str, Run]], sources: Sequence[str], on_bad: OnBad
) -> Iterator[tuple[str, Run]]:
    """The runs wait on disk, since any later source may relabel them. Each comes with where it is."""

    def source_at(where: str) -> int:
        # Traces and recordings come out last, wherever they were named.
        return max(range(len(sources)), key=lambda at: where.startswith(sources[at]) * len(sources[at]))

    shelf, places, repeated = Shelf[tuple[str, Run]](), dict[str, int](), set[str]()
    for where, run in found:
        with skippable(where, on_bad):
            if run.id in places:
                before, other = shelf[places[run.id]]
                if source_at(before) == source_at(where):
                    raise InputError(USED_TWICE.format(where, run.id))
                if not _is_same(other, run):
                    raise InputError(f"{USED_TWICE.format(where, run.id)}, since {before} is a different run")
                is_later = source_at(where) > source_at(before)
                where, run = (where, unified(other, run)) if is_later else (before, unified(run, other))
                repeated.add(run.id)
            places[run.id] = shelf.append((where, run))
    if repeated:
        log.info(f"Runs that several files hold, each read once with its latest label: {len(repeated):,}")
    yield from map(shelf.__getitem__, places.values())


def _is_same(one: Run, other: Run) -> bool:
    """A recorded run may have gone on since it was copied, and been given more instructions."""
    if one.task != other.task or bool(one.steps) != bool(other.steps):
        return False
    systems = [run.meta.get("system") for run in (one, other)]
    if len(one.steps) == len(other.steps) and all(systems) and systems[0] != systems[1]:
        return False
    pairs = zip(one.steps, other.steps, strict=False)
    return all((mine.agent, mine.as_text()) == (theirs.agent, theirs.as_text()) for mine, theirs in pairs)


def unified(earlier: Run, later: Run) -> Run:
    whole = max(earlier, later, key=lambda run: (len(run.steps), len(list(reviewed_runs(run)))))

    def authority(run: Run) -> tuple[bool, ...]:
        # That a run was sound so far does not overrule its failing afterwards.
        is_outdated = run.succeeded and len(run.steps) < len(whole.steps) and whole.failed
        return run.succeeded or run.failed, not is_outdated, is_corrected(run)

    loser, winner = sorted((earlier, later), key=authority)
    agrees = (loser.succeeded, loser.failed) == (winner.succeeded, winner.failed)
    given = [run.group for run in (later, earlier) if run.group and not run.group.startswith(FOUND_GROUP)]
    fields = {name: getattr(winner, name) or (getattr(loser, name) if agrees else None) for name in _VERDICT}
    return whole.model_copy(update=fields | {"group": given[0] if given else earlier.group})
