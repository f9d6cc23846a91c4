"""`forewarn scan` on public runs: its ranking of a failed run's steps, and its differences by chance.

    python eval/scan_ranking.py DATA

Manual: docs/results.md
"""

import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from forewarn.auditor.ranking import suspects
from forewarn.base.errors import InputError
from forewarn.base.progress import log, tracked
from forewarn.cli import run_script
from forewarn.cli.common import print_parts, print_result
from forewarn.cli.options import AsJson, Split, option
from forewarn.evaluation.intervals import wilson_interval
from forewarn.labelling.splits import shuffled_tasks
from forewarn.runs import LabelWarning, Run, read_runs
from forewarn.scanning import Scan, Scanner

Figures = dict[str, Any]
Ranker = Callable[[Run], dict[str, list[int]]]

_SPLIT, _TEST_ONLY = ("workbench", "tau2", "mr-gsm8k", "bigbench-mistake"), ("who-and-when", "agentrx-tau")
_HALVED, _TRIES, _MODELS = ("workbench", "tau2"), 200, 3


def scan_bench(
    data: Path, split: str, model: str | None = None, limit: int | None = None
) -> dict[str, Figures]:
    names = [name for name in (*_SPLIT, *_TEST_ONLY * (split == "test")) if (data / name).is_dir()]
    if not names:
        raise InputError(f"{data} has none of the folders {', '.join(_SPLIT + _TEST_ONLY)}")
    rankers: list[Ranker] = [lambda run: {"scan": [suspect.step for suspect in suspects(run)]}]
    if model:
        from surprise import Surprise

        rankers.append(Surprise(model))
    results = {}
    for name in names:
        with warnings.catch_warnings(action="ignore", category=LabelWarning):
            runs = read_runs(data / name)
        for title, own in _parts(name, runs, split).items():
            failed = [run for run in own if run.fault_step is not None]
            chosen = random.Random(0).sample(failed, min(limit or len(failed), len(failed)))
            results[title] = _ranking(tracked(chosen, title), rankers) if chosen else {}
        if name in _HALVED and not (model or limit):
            log.info(f"{name}: comparing random halves")
            results[f"{name}, random halves"] = _halves(runs)
    return results


def _parts(name: str, runs: Sequence[Run], split: str) -> dict[str, list[Run]]:
    if name in _TEST_ONLY:
        parts = defaultdict[str, list[Run]](list)
        for run in runs:
            parts[f"{name}, {run.domain}"].append(run)
        return parts
    # The same two fifths as in real_agents.py.
    order = shuffled_tasks(run.task_key for run in runs)
    test = set(order[: 2 * round(len(order) / 5)])
    return {name: [run for run in runs if (run.task_key in test) == (split == "test")]}


def _ranking(runs: Iterable[Run], rankers: Sequence[Ranker]) -> Figures:
    firsts, threes, truths = Counter[str](), Counter[str](), Counter[int | None]()
    for run in runs:
        truths[run.fault_step] += 1
        for name, order in (item for ranker in rankers for item in ranker(run).items()):
            firsts[name] += run.fault_step in order[:1]
            threes[name] += run.fault_step in order[:3]
    total = truths.total()
    # The constant is picked on the very runs that score it, which flatters it.
    figures: Figures = {"runs": total, "best_constant_step": round(100 * max(truths.values()) / total, 1)}
    for name, hits in firsts.items():
        figures |= {
            f"{name}_first": round(100 * hits / total, 1),
            f"{name}_interval": wilson_interval(hits, total),
            f"{name}_in_three": round(100 * threes[name] / total, 1),
        }
    return figures


def _halves(runs: Sequence[Run]) -> Figures:
    """Of the models with the most runs."""
    scanner, draw, found = Scanner(), random.Random(0), 0
    models = Counter(run.meta.get("model") for run in runs).most_common(_MODELS)
    for model, _ in models:
        scanned = [scanner(run) for run in runs if run.meta.get("model") == model]
        sides = [[replace(item, by=side) for side in "ab"] for item in scanned]
        for _ in range(_TRIES):
            draw.shuffle(sides)
            scan = Scan()
            for place, item in enumerate(sides):
                scan.add(item[place % 2])
            found += any(test["is_clear"] for test in scan.compared("ab")[1]["differences"])
    tries = _TRIES * len(models)
    return {
        "tries": tries,
        "with_a_difference": round(100 * found / tries, 1),
        "interval": wilson_interval(found, tries),
    }


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds the public data sets.")],
    model: Annotated[str | None, option("A small language model, to rank steps by its surprise too.")] = None,
    split: Split = "test",
    limit: Annotated[int | None, option("Rank only so many failed runs of each data set.", min=1)] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how often `scan` ranks the decisive step first, and takes noise for a difference."""
    print_result(scan_bench(data, split, model, limit), as_json, print_parts)


if __name__ == "__main__":
    run_script(main)
