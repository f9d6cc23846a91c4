"""The check on a user's list of the tools that write. A misspelt name would switch checks off in silence."""

from collections.abc import Iterable

from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing


class ListedWrites:
    def __init__(self, names: Iterable[str] | None) -> None:
        self._unseen = set(names or ())

    def see(self, run: Run) -> None:
        if self._unseen:
            self._unseen -= {tool["function"]["name"] for tool in Briefing.of(run).tools}
            self._unseen -= {call.name for step in run.steps for call in step.tool_calls}

    def check(self) -> None:
        if unknown := ", ".join(sorted(self._unseen)):
            raise InputError(f"--writes names {unknown}, but the runs have no such tool; check the spelling")
