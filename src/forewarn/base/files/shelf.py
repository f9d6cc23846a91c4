"""Objects kept in a temporary file, for commands that must hold more runs than fit in memory."""

import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Shelf(Generic[Item]):
    """Like a list that only grows. The file has no name, so nobody else can write what is unpickled."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the shelf.
        weakref.finalize(self, self._file.close)
        self._ends, self._lock = array("q", [0]), threading.Lock()

    def append(self, item: Item) -> int:
        """Returns the item's index."""
        data = pickle.dumps(item)
        with self._lock:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(data))
            return len(self) - 1

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, place: int) -> Item:
        place = range(len(self))[place]
        with self._lock:
            self._file.seek(self._ends[place])
            data = self._file.read(self._ends[place + 1] - self._ends[place])
        return pickle.loads(data)

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))
