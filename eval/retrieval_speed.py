"""How long retrieval takes from a large pool, once the query is embedded."""

import time
from itertools import cycle
from typing import Annotated

import numpy as np

from forewarn.cli import run_script
from forewarn.cli.common import print_json
from forewarn.cli.options import option
from forewarn.rectifier import Pool

_QUERIES = 200


def retrieval_speed(pool: Pool, size: int, count: int) -> dict[str, float]:
    """The pool is filled up with random vectors, since the time does not depend on their values."""
    own = list(pool.indicators)
    queries = pool.embed([item.definition for item in own[:_QUERIES]])
    filling = np.random.default_rng(0).normal(size=(max(0, size - len(own)), 2, queries.shape[1]))
    for indicator, vectors in zip(cycle(own), filling):
        pool.add(indicator, vectors)
    seconds = []
    for _, query in zip(range(_QUERIES), cycle(queries)):
        started = time.perf_counter()
        pool.nearest(query, count)
        seconds.append(time.perf_counter() - started)
    median, high = (round(1000 * float(value), 2) for value in np.percentile(seconds, [50, 95]))
    return {
        "indicators": len(pool.indicators),
        "dimensions": queries.shape[1],
        "median_ms": median,
        "p95_ms": high,
    }


def main(size: Annotated[int, option("How many indicators to search.", min=1, max=10**6)] = 20_000) -> None:
    """Time retrieval from the starter pool, filled up with random vectors."""
    print_json(retrieval_speed(Pool.load("starter"), size, count=5))


if __name__ == "__main__":
    run_script(main)
