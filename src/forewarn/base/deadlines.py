"""The current call's deadline, kept in a context variable so that work stops once the caller gives up."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

USUAL_SECONDS = 30
LONGEST_WAIT = 1e6
"""Stands for no limit. Locks overflow on infinity, and on Windows after 49 days."""

_current = ContextVar["Deadline | None"]("deadline", default=None)


@dataclass
class Deadline:
    seconds: float
    stated: bool = True
    """False if the caller gave none. A guessed deadline decides whether to queue, but stops no work."""
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return min(self.started + self.seconds - time.monotonic(), LONGEST_WAIT)

    @property
    def spare(self) -> float:
        """What may be spent on extras, such as a reason, if the verdict is still to arrive in time."""
        return self.left - min(1, self.seconds / 4)

    def cancel(self) -> None:
        self.seconds = 0


def current_deadline() -> Deadline | None:
    return _current.get()


def seconds_left() -> float:
    return deadline.left if (deadline := _current.get()) and deadline.stated else math.inf


def is_time_up() -> bool:
    return (deadline := _current.get()) is not None and deadline.left <= 0


@contextmanager
def until(deadline: Deadline | None) -> Iterator[None]:
    """Set the deadline for this thread or task. A new thread starts with none."""
    token = _current.set(deadline)
    try:
        yield
    finally:
        _current.reset(token)
