"""A cache of recent runs' CheckRunners, so that a run that is sent again is read only where it is new."""

import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from forewarn.checks.evidence import Findings
from forewarn.checks.runner import CheckRunner
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing, prefix_keys

# Each one lengthens the garbage collector's pauses, by about 0.1 ms.
_RUNS_KEPT = 320
# The checks' indices take about 40 bytes for a character.
_CHARACTERS_KEPT = 5_000_000


def _room(runner: CheckRunner) -> int:
    """A runner's size in the cache. The floor limits their number, and the cap lets one huge run stay."""
    return min(max(runner.size, _CHARACTERS_KEPT // _RUNS_KEPT), _CHARACTERS_KEPT)


class RunnerPool:
    def __init__(self, new_runner: Callable[[Briefing], CheckRunner] = CheckRunner) -> None:
        self._new_runner = new_runner
        self._idle, self._lock = LRUCache[int, CheckRunner](_CHARACTERS_KEPT, _room), threading.Lock()

    def findings(self, briefing: Briefing, steps: Sequence[Step], first: int) -> list[Findings | None]:
        """For the steps from `first` on. The last is not kept, since a gate may ask about another."""
        keys, last = prefix_keys(briefing, steps[:-1]), len(steps) - 1
        with self._lock:
            read = next((count for count in range(min(first, last), 0, -1) if keys[count] in self._idle), 0)
            runner = self._idle.pop(keys[read]) if read else None
        runner, found = runner or self._new_runner(briefing), []
        for number, step in enumerate(steps[read:], read):
            if number >= first:
                found.append(runner.check(step, keep=number < last))
            elif number < last:
                runner.keep(step)
        with self._lock:
            self._idle[keys[-1]] = runner
        return found
