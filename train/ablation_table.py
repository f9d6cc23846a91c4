"""The figures of ablate.py: means over seeds, with intervals that resample both tasks and seeds."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from forewarn.base.errors import InputError
from forewarn.cli.common import print_table
from forewarn.evaluation import metrics, tables
from forewarn.evaluation.metrics import Draws, Scores
from forewarn.evaluation.predictions import Prediction

ARMS = ("base", "bppo", "grpo", "both")


class Name(NamedTuple):
    arm: str
    """Or a rival."""
    swept: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.arm, *self.swept))


BySeed = dict[int, list[Prediction]]
Results = dict[Name, BySeed]


def over_seeds(seeds: Sequence[dict[str, Draws]], least: float = 0) -> Scores:
    """All seeds have the same draws of tasks, and each draw also gets its own draw of seeds."""
    picks = np.random.default_rng(0).integers(len(seeds), size=(len(seeds), metrics.RESAMPLES + 1))
    picks[:, 0] = range(len(seeds))
    means = {}
    for name in seeds[0]:
        values = np.take_along_axis(np.array([seed[name].values for seed in seeds]), picks, 0)
        # A seed with no alarm has no ASS.
        mean = np.ma.masked_invalid(values).mean(0).filled(np.nan)
        means[name] = Draws(mean, max(seed[name].tasks for seed in seeds))
    return metrics.with_intervals(means, least)


def _arm(by_seed: BySeed) -> Scores:
    def mean(domain: str | None = None) -> Scores:
        parts = (
            [row for row in own if domain in (None, metrics.paper_domain(row))] for own in by_seed.values()
        )
        return over_seeds([*map(metrics.metric_draws, parts)])

    present = {metrics.paper_domain(row) for own in by_seed.values() for row in own}
    return mean() | {
        "by_paper_domain": {name: mean(name) for name in ("Math", "Coding", "Agentic") if name in present},
        "seeds": {seed: metrics.summarise(own) for seed, own in by_seed.items()},
    }


def _difference(results: Results, name: Name, other: Name) -> Scores | None:
    """Seed by seed. The base model has no seed, so it stands beside each."""
    own, theirs = results[name], results[other]
    theirs = dict.fromkeys(own, theirs[0]) if other.arm == "base" else theirs
    # A sweep of the data may change the runs that are scored, and then there are no pairs.
    with suppress(InputError):
        if pairs := [metrics.paired_draws(own[seed], theirs[seed]) for seed in own if seed in theirs]:
            return over_seeds(pairs, least=-100)
    return None


def summarised(results: Results, comparisons: Iterable[tuple[Name, Name]]) -> dict[str, Any]:
    pairs = [pair for pair in dict.fromkeys(comparisons) if pair[0] != pair[1] and {*pair} <= {*results}]
    return {
        "arms": {str(name): _arm(results[name]) for arm in ARMS for name in results if name.arm == arm},
        "rivals": {str(name): _arm(own) for name, own in results.items() if name.arm not in ARMS},
        "differences": {
            f"{name} less {other}": found
            for name, other in pairs
            if (found := _difference(results, name, other))
        },
    }


def print_ablation(result: dict[str, Any]) -> None:
    first = next(iter(next(iter(result["arms"].values()))["seeds"].values()))
    shown = ("exact_f1", "on_time_f1", "far", "ass", "alarms_on_failures", "alarms_on_successes")
    titles = {key: title for key, title in tables.columns(first).items() if key in shown}
    if first["alarms_on_failures"] is None:
        titles.pop("alarms_on_failures")

    def cells(scores: Scores) -> list[str]:
        both = ((tables.figure(scores, key), tables.interval(scores, key)) for key in titles)
        return [f"{figure} ({interval})" if interval else figure for figure, interval in both]

    rows = []
    for name, arm in result["arms"].items():
        rows.append((name, cells(arm)))
        rows += [(f"  {domain}", cells(own)) for domain, own in arm["by_paper_domain"].items()]
    rows += [(f"rival: {name}", cells(own)) for name, own in result["rivals"].items()]
    rows += [(name, cells(own)) for name, own in result["differences"].items()]
    print_table([*titles.values()], rows, width=200)
    print(f"Scored on the {result['split']} split. Means over seeds, with 95% intervals.")
    for name, arm in result["arms"].items():
        counts = [own["counts"] for own in arm["seeds"].values()]
        unjudged = ", ".join(str(own["unjudged"]) for own in counts)
        seeds = "" if name.startswith("base") else f", seeds {', '.join(map(str, arm['seeds']))}"
        print(f"{name}{seeds}: {counts[0]['runs']} runs, unjudged {unjudged}")
    if result["unfinished"]:
        print(f"Not finished, and left out: {', '.join(result['unfinished'])}")
