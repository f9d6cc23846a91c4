"""Spreads a long job over the processor's cores, with the results that one process would give."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import islice
from typing import Any

from forewarn.base.background import Item, Result, in_thread
from forewarn.base.errors import InputError

# One process reads the items, and cannot keep more workers busy.
_MOST_WORKERS, _MOST_IN_A_BATCH = 4, 32
_SECONDS_ALONE, _BATCHES_A_SECOND = 0.25, 20
_work: Callable[[Any], Any]


def on_all_cores(
    work: Callable[[Item], Result], items: Iterable[Item], may_fork: bool = True
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. Workers are forked, so only items and results are pickled."""
    rest, spent = iter(items), 0.0
    # A short job ends here. A long one has by then loaded all that its workers will need.
    for count, item in enumerate(rest, 1):
        started, result = time.perf_counter(), work(item)
        spent += time.perf_counter() - started
        yield item, result
        if may_fork and spent > _SECONDS_ALONE and (workers := _workers()) > 1:
            size = min(1 + int(count / spent / _BATCHES_A_SECOND), _MOST_IN_A_BATCH)
            yield from _in_workers(work, iter(lambda: list(islice(rest, size)), []), workers)  # noqa: B023


def _workers() -> int:
    # A fork is unsafe on other systems, and wherever another thread may hold a lock.
    if sys.platform != "linux" or threading.active_count() > 1 or multiprocessing.parent_process():
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


def _in_workers(work: Callable[..., Any], batches: Iterator[list[Any]], workers: int) -> Iterator[Any]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    sent, warned = deque[tuple[list[Any], Future[Any]]](), dict[Any, Any]()
    try:
        while True:
            sent.extend((own, pool.submit(_do, own)) for own in islice(batches, 4 * workers - len(sent)))
            if not sent:
                return
            batch, future = sent.popleft()
            results, cautions = future.result()
            for caution in cautions:
                warnings.warn_explicit(*caution, registry=warned)
            yield from zip(batch, results, strict=True)
    except BrokenExecutor:
        raise InputError("a worker process was killed; free some memory and repeat the command") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    """Only the parent answers Ctrl-C. If it is killed, its workers end too."""
    global _work
    _work, parent = work, multiprocessing.parent_process()
    assert parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    in_thread(parent.join).add_done_callback(lambda _: os._exit(1))
    # The collector would otherwise touch, and so copy, all of the parent's memory.
    gc.freeze()


def _do(batch: list[Any]) -> tuple[list[Any], list[Any]]:
    cautions = list[Any]()
    warnings.showwarning = lambda *caution, **_: cautions.append(caution[:4])
    return list(map(_work, batch)), cautions
