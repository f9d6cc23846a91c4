"""Splitting runs by task, so that a run and its faulty twin stay together."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from forewarn.base.errors import InputError
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import write_groups
from forewarn.labelling.grouping import TaskFinder, in_group
from forewarn.runs import Run, read_runs
from forewarn.runs.summary import Tally

SPLITS = ("train", "validation", "calibration", "test")
DEFAULT_SHARES = {"validation": 0.05, "calibration": 0.2, "test": 0.2}
_RUNS_OF_A_TASK = 50

Splits = dict[str, list[Run]]


class _Shelved(NamedTuple):
    """As much of a run as decides its split."""

    id: str
    task_key: str
    split: str | None
    place: int


Placed = TypeVar("Placed", Run, _Shelved)


def by_task(runs: Iterable[Placed]) -> dict[str, list[Placed]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.task_key].append(run)
    return dict(groups)


def shuffled_tasks(keys: Iterable[str], seed: int = 0) -> list[str]:
    """Two tasks keep their order whatever others there are."""
    return sorted(set(keys), key=lambda key: hashlib.sha256(ascii((seed, key)).encode()).digest())


def task_folds(keys: Iterable[str], count: int) -> dict[str, int]:
    return {key: place % count for place, key in enumerate(shuffled_tasks(keys))}


def split_runs(
    runs: Iterable[Placed], shares: Mapping[str, float] = DEFAULT_SHARES, seed: int = 0
) -> dict[str, list[Placed]]:
    """`shares` are the held-out splits' shares of the tasks; the rest trains.

    A run that already names its split, as AFTraj's test runs do, stays there. If any names `test`,
    the test split is exactly those runs, and the other runs of their tasks are set aside as `overlap`.
    """
    if any(share < 0 for share in shares.values()) or not sum(shares.values()) < 1:
        raise InputError("the held-out shares must be at least 0 and add up to less than 1, such as 0.2 each")
    splits: dict[str, list[Placed]] = {name: [] for name in SPLITS}
    free = {}
    for key, group in by_task(runs).items():
        pins = {run.split for run in group if run.split}
        if not pins:
            free[key] = group
            continue
        if len(pins) > 1:
            raise InputError(
                f"the task of run {group[0].id} is pinned to {' and '.join(sorted(pins))}; choose one"
            )
        (home,) = pins
        for run in group:
            splits.setdefault("overlap" if home == "test" and not run.split else home, []).append(run)
    order = shuffled_tasks(free, seed)
    for name in ("test", "calibration", "validation"):
        size = 0 if splits[name] else round(shares.get(name, 0) * len(free))
        splits[name] += [run for key in order[:size] for run in free[key]]
        order = order[size:]
    splits["train"] += [run for key in order for run in free[key]]
    return splits


def split_into(folder: Path, runs: Iterable[Run], shares: Mapping[str, float], seed: int) -> dict[str, Tally]:
    """`grouped`, `split_runs` and `write_splits`, with the runs on disk meanwhile."""
    shelf, finder = Shelf[Run](), TaskFinder()
    members = [_Shelved(run.id, run.task_key, run.split, shelf.append(finder.see(run))) for run in runs]
    groups = finder.groups()
    splits = split_runs(
        (own._replace(task_key=groups.get(own.task_key, own.task_key)) for own in members), shares, seed
    )
    tallies = {name: Tally() for name in splits}

    def written(name: str) -> Iterator[Run]:
        return (tallies[name].add(in_group(shelf[member.place], groups)) for member in splits[name])

    write_groups({folder / f"{name}.jsonl": written(name) for name in splits})
    return tallies


def sampled_tasks(runs: Iterable[Run], most: int) -> tuple[list[Run], int]:
    """At most so many runs, of tasks drawn at random, in their own order. Also how many runs there were."""
    seen = Counter[bytes]()

    def ranked() -> Iterator[tuple[int, bytes, int, Run]]:
        for place, run in enumerate(runs):
            seen[key := hashlib.sha256(ascii(("sample", run.task_key)).encode()).digest()[:8]] += 1
            # So that one task with thousands of runs does not crowd out the rest.
            yield seen[key] // _RUNS_OF_A_TASK, key, place, run

    kept = sorted(heapq.nsmallest(most, ranked()), key=lambda entry: entry[2])
    return [run for *_, run in kept], seen.total()


def check_disjoint(splits: Splits) -> None:
    homes: dict[str, str] = {}
    for name in SPLITS:
        for run in splits[name]:
            if (home := homes.setdefault(run.task_key, name)) != name:
                raise InputError(
                    f"the task of run {run.id} is in both {home} and {name}; split with `forewarn data split`"
                )


def write_splits(folder: Path, splits: Splits) -> None:
    write_groups({folder / f"{name}.jsonl": runs for name, runs in splits.items()})


def read_splits(folder: Path) -> Splits:
    paths = {name: folder / f"{name}.jsonl" for name in SPLITS}
    return {
        name: read_runs(path) if path.is_file() and path.stat().st_size else []
        for name, path in paths.items()
    }
