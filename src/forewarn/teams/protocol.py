"""What Forewarn needs from a team in order to re-run it from the middle."""

from typing import Any, Protocol, runtime_checkable

from forewarn.runs import Run, Step
from forewarn.runs.schema import Versioned


class Snapshot(Versioned):
    """A team's state just before a step. It is plain JSON, so it restores in another process."""

    task: str
    steps: list[Step]
    state: dict[str, Any]


@runtime_checkable
class Team(Protocol):
    def run(self, task: str) -> Run:
        """Work on a task from the start. The run carries its outcome."""

    def snapshot(self, step: int) -> Snapshot:
        """The state of the latest run just before `step`."""

    def resume(self, snapshot: Snapshot) -> Run:
        """Go on from a snapshot. Tools that ran before it do not run again."""
