"""Background threads and a shared event loop, which keep working after the main thread has ended."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_starting = threading.Lock()


def in_thread(work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Run in a new daemon thread. A thread pool would refuse work once the main thread has ended."""
    future: Future[Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="forewarn", daemon=True).start()
    return future


def as_finished(
    work: Callable[[Item], Result], items: Sequence[Item], at_once: int
) -> Iterator[tuple[int, Result]]:
    """Each item's index and result. A failure cancels the items that have not begun."""
    if at_once == 1:
        yield from enumerate(map(work, items))
        return
    pool = ThreadPoolExecutor(at_once)
    try:
        indices = {pool.submit(work, item): index for index, item in enumerate(items)}
        yield from ((indices[future], future.result()) for future in as_completed(indices))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_to_end(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine on a new event loop, which works even if the caller has one, as in a notebook."""
    return in_thread(contextvars.copy_context().run, asyncio.run, work).result()


class _Threads(ThreadPoolExecutor):
    def submit(self, work: Any, /, *arguments: Any, **_: Any) -> Future[Any]:
        return in_thread(work, *arguments)


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Threads())
    in_thread(loop.run_forever)
    return loop


def in_loop(work: Coroutine[Any, Any, Result]) -> Future[Result]:
    """Connections and concurrency limits belong to one event loop, so every request runs on this one."""
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """Block on a client's call from synchronous code."""
    future = in_loop(work)
    try:
        return future.result()
    finally:
        future.cancel()
