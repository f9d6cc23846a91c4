"""A prefix cache in this process, for callers that keep no session of their own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from forewarn.models.local_session import LocalSession, shared_length


class PrefixCache:
    """Starts each call from the stored prompt that shares the most with it. Calls take turns."""

    def __init__(self, new_session: Callable[[], LocalSession], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._new_session = new_session
        self._stored: list[LocalSession] = []
        self._turn = threading.Lock()

    @property
    def bytes(self) -> int:
        return sum(session.bytes for session in self._stored)

    def emptied(self) -> "PrefixCache":
        return PrefixCache(self._new_session, self.max_bytes)

    def logits(
        self, ids: Sequence[int], positions: Sequence[int], tokens: Sequence[int]
    ) -> list[list[float]]:
        with self._nearest(list(ids)) as session:
            return session.logits(ids, positions, tokens)

    def generate(self, ids: Sequence[int], max_tokens: int, done: Callable[[list[int]], bool]) -> list[int]:
        with self._nearest(list(ids)) as session:
            return session.generate(ids, max_tokens, done)

    @contextmanager
    def _nearest(self, ids: list[int]) -> Iterator[LocalSession]:
        with self._turn:
            best = max(self._stored, key=lambda stored: shared_length(stored.ids, ids), default=None)
            # A fork, because another team may be on the same task and still need the original.
            session = best.fork() if best else self._new_session()
            yield session
            if best and shared_length(best.ids, session.ids) == len(best.ids):
                self._stored.remove(best)
            self._stored.append(session)
            while len(self._stored) > 1 and self.bytes > self.max_bytes:
                del self._stored[0]
