"""The queue of calls to a scorer. A call that could not finish in its caller's time is refused at once.

A refused step must still be read before its run's next one can be judged. So under overload, runs that have
fallen behind are refused first. If all were treated alike, the scorer would spend its time catching up.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from forewarn.base.deadlines import LONGEST_WAIT, Deadline, current_deadline

OVERLOADED = "the auditor is overloaded"
# Of a caller's time, the share that the queue may be expected to take. The rest absorbs a wrong estimate.
_PATIENCE, _PATIENCE_FOR_A_NEW_RUN, _LONG_WAIT = 0.5, 0.375, 0.25
_OVERLOAD_SECONDS, _LOOK_SECONDS = 5, 0.25
_DECAY, _STEPS_REMEMBERED = 0.95, 4096


class Overloaded(RuntimeError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{OVERLOADED}: {cause}")


@dataclass(eq=False)
class _Call:
    size: float
    deadline: Deadline | None
    called: threading.Event = field(default_factory=threading.Event)
    has_turn: bool = False


class Turns:
    """Lets `places` calls run at once. If `independent`, as at a hosted model, none slows another."""

    def __init__(self, places: int, independent: bool = False) -> None:
        self.most_calls = math.inf
        """The most calls that may be in progress or waiting."""
        self._places, self._independent = places, independent
        self._lock = threading.Lock()
        self._waiting, self._running = deque[_Call](), set[_Call]()
        self._admitted = LRUCache[int, None](_STEPS_REMEMBERED)
        self._seconds = self._work = self._busy = 0.0
        self._changed = self._refused = self._moved = -math.inf

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def stalled_seconds(self) -> float:
        """How long calls have been in progress with none ending."""
        return time.monotonic() - self._moved if self._running else 0

    @property
    def is_pressed(self) -> bool:
        """Whether a call was lately refused or has waited long, so that optional work should be skipped."""
        first = next((call.deadline for call in self._waiting.copy() if call.deadline), None)
        is_behind = first is not None and first.left < (1 - _LONG_WAIT) * min(first.seconds, LONGEST_WAIT)
        was_full = time.monotonic() < self._refused + _OVERLOAD_SECONDS
        return (was_full or is_behind) and current_deadline() is not None

    @contextmanager
    def take(self, steps: Iterable[tuple[Hashable, float]], overhead: float = 0) -> Iterator[None]:
        """`steps` has the task and then each step, as its identity and the work of reading it."""
        keys, sizes = [0], []
        for identity, size in steps:
            keys.append(hash((keys[-1], identity)))
            sizes.append(size)
        with self._lock:
            read = next((count for count in range(len(sizes), 0, -1) if keys[count] in self._admitted), 0)
            call = _Call(overhead + sum(sizes[read:]), current_deadline())
            self._admit(call, unread=len(sizes) - read)
            # With the step before, since a gate may ask about another draft.
            for key in keys[-2:] if len(sizes) > 2 else keys[-1:]:
                self._admitted[key] = None
            self._waiting.append(call)
            self._hand_on()
        with self._held(call):
            yield

    @contextmanager
    def take_next(self) -> Iterator[None]:
        """For the rest of a call that has had its turn. Its time counts towards what calls usually take."""
        with self._lock:
            self._waiting.appendleft(call := _Call(0, current_deadline()))
            self._hand_on()
        with self._held(call):
            yield

    @contextmanager
    def _held(self, call: _Call) -> Iterator[None]:
        try:
            while not call.called.wait(_LOOK_SECONDS) and not (call.deadline and call.deadline.left <= 0):
                pass
            if not call.has_turn:
                self._refused = time.monotonic()
                raise Overloaded("the calls before this one took too long")
            yield
        finally:
            self._leave(call)

    def _admit(self, call: _Call, unread: int) -> None:
        calls, now = [*self._running, *self._waiting], time.monotonic()
        if not (call.deadline and calls) or (self._independent and len(calls) < self._places):
            return
        patience = _PATIENCE
        if unread > 1 and self.is_pressed:
            patience = _PATIENCE_FOR_A_NEW_RUN / (unread - 1)
        seconds = self._pace * sum(other.size for other in (*calls, call))
        if seconds > patience * call.deadline.left or len(calls) >= self.most_calls:
            self._refused = now
            raise Overloaded(f"{len(calls)} steps are ahead of this one, about {seconds:.1f} seconds of work")

    @property
    def _pace(self) -> float:
        """The seconds that a unit of work has lately taken."""
        return self._seconds / self._work if self._work else 0

    def _tick(self) -> None:
        now = time.monotonic()
        if self._running:
            share = len(self._running) / self._places if self._independent else 1
            self._busy += share * (now - self._changed)
        self._changed = now

    def _leave(self, call: _Call) -> None:
        with self._lock:
            self._tick()
            if call.has_turn:
                self._running.remove(call)
                self._moved = self._changed
                self._seconds, self._busy = _DECAY * self._seconds + self._busy, 0
                self._work = _DECAY * self._work + call.size
                self._shed()
            elif call in self._waiting:
                self._waiting.remove(call)
            self._hand_on()

    def _shed(self) -> None:
        """Refuses now the waiting calls that can no longer finish in time."""
        seconds, kept = 0.0, deque[_Call]()
        for call in self._waiting:
            own = self._pace * call.size
            if call.deadline and (seconds + own if len(self._waiting) > 1 else 0) >= call.deadline.left:
                call.called.set()
            else:
                seconds += own
                kept.append(call)
        self._waiting = kept

    def _hand_on(self) -> None:
        self._tick()
        self._moved = self._moved if self._running else self._changed
        while self._waiting and len(self._running) < self._places:
            self._running.add(call := self._waiting.popleft())
            call.has_turn = True
            call.called.set()
