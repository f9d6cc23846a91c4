"""Progress, as log lines. The command line sends them to standard error."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from forewarn.base.secrets import without_secrets


def _masked(record: logging.LogRecord) -> bool:
    record.msg = without_secrets(str(record.msg))
    return True


log = logging.getLogger("forewarn")
log.addFilter(_masked)

Item = TypeVar("Item")
_EVERY_SECONDS = 15


def clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02d}"


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total, self._first = title, total, done
        self._started = self._shown = time.monotonic()

    def update(self, done: int, detail: str = "") -> None:
        now = time.monotonic()
        if done > self._first and (done >= self._total or now - self._shown >= _EVERY_SECONDS):
            self._shown, spent = now, now - self._started
            left = spent / (done - self._first) * (self._total - done)
            log.info(f"{self._title}: {done}/{self._total}, {clock(spent)} spent, {clock(left)} left{detail}")


def tracked(items: Sequence[Item], title: str) -> Iterator[Item]:
    progress = Progress(title, len(items))
    for done, item in enumerate(items, 1):
        yield item
        progress.update(done)


def log_counts(counts: Mapping[str, int]) -> None:
    for what, count in counts.items():
        if count:
            log.info(f"  {what}: {count:,}")
