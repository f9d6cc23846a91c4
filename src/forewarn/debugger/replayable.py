"""A team that can be recorded, and then replayed with an edit."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from forewarn.base.errors import InputError, with_kind
from forewarn.debugger.checkpoints import Checkpoints, CheckpointWriter, Head
from forewarn.debugger.results import Branch, Edit
from forewarn.debugger.tape import DIVERGED, Tape
from forewarn.runs import Run

RAISED = "the team raised "
_FOLDER_NAME = re.compile(r"\w[\w.-]{0,99}")


class Replayable(ABC):
    """A team that the debugger can record and replay. For your own loop, subclass it and write `play`.

    `make` builds a fresh team. `check` says whether a run succeeded, and alone sees its `answer`.
    """

    framework: ClassVar[str]

    def __init__(
        self, make: Callable[[], Any], check: Callable[[Run], bool], *, safe_tools: Collection[str] = ()
    ) -> None:
        if not callable(make) or not callable(check):
            raise InputError("give a function that builds a fresh team, and one that checks a run")
        self.make, self._check = make, check
        self.safe_tools = {safe_tools} if isinstance(safe_tools, str) else set(safe_tools)

    @abstractmethod
    def play(self, start: Any, tape: Tape, seed: str) -> bool | None:
        """Run a fresh team, asking every agent and tool through the tape. It may give its own outcome."""

    def play_live(self, team: Any, task: Any) -> None:
        """Run a team that `make` built, with no tape."""
        raise InputError(
            f"a {self.framework} team cannot run behind a gate here; use LangGraph, AutoGen or AG2"
        )

    def opening(self, task: Any) -> tuple[str, Any]:
        """The task as text, and as JSON for `play`."""
        if not isinstance(task, str):
            raise InputError(f"the task must be text, not {type(task).__name__}")
        return task, task

    def milestones(self, checkpoints: Checkpoints) -> dict[str, Callable[[Run], bool]]:
        """Named tests of how far a run got, if the team has any."""
        return {}

    def record(
        self,
        task: Any,
        folder: str | PathLike[str] | None = None,
        *,
        answer: str | None = None,
        run_id: str | None = None,
    ) -> Checkpoints:
        """Run the team for real. Each step is saved in `folder`/`run_id` as it is taken."""
        text, start = self.opening(task)
        if not _FOLDER_NAME.fullmatch(run_id := run_id or uuid.uuid4().hex[:12]):
            raise InputError(f"the id {run_id!r} cannot name a folder; use letters, digits, - and _")
        run = Run(id=run_id, task=text, steps=[], answer=answer, source=f"live/{self.framework}")
        head = Head(framework=self.framework, start=start, run=run)
        writer = CheckpointWriter(Path(folder, run_id), head) if folder else None
        tape = Tape(keep=writer.add) if writer else Tape()
        try:
            own = self.play(start, tape, "")
        except Exception as error:
            if writer and not (writer.failed or tape.stopped or isinstance(error, InputError)):
                head.run.outcome, head.run.meta = "failure", tape.told.meta | {"error": with_kind(error)}
                writer.finish(head)
            raise
        if tape.stopped:
            raise tape.stopped
        head.run.meta |= tape.told.meta
        checkpoints = Checkpoints(head, tape.entries)
        head.run.outcome = "success" if self.succeeded(checkpoints.run, own) else "failure"
        if writer:
            writer.finish(head)
        return checkpoints

    def replay(
        self, checkpoints: Checkpoints, edit: Edit, seed: str = "", spend: Callable[[], None] = lambda: None
    ) -> Branch:
        """`spend` is called before each call of an agent, and may stop the replay."""
        if checkpoints.head.framework != self.framework:
            raise InputError(
                f"run {checkpoints.head.run.id} is from {checkpoints.head.framework}, "
                f"and the team from {self.framework}"
            )
        if edit.step >= (size := len(checkpoints.run.steps)):
            raise InputError(f"there is no step {edit.step}: the run has {size} steps")
        tape, own, raised = Tape(checkpoints.entries, edit, self.safe_tools, spend), None, ""
        try:
            own = self.play(checkpoints.head.start, tape, seed)
        except InputError:
            raise
        except Exception as error:
            raised = with_kind(error)
        steps = tape.branch
        # Ending as the recording did is the failure itself. Any other exception may be an outage.
        failed_alike = raised and raised == checkpoints.head.run.meta.get("error")
        if tape.stopped or not tape.restored or (raised and not failed_alike):
            cause = str(tape.stopped or (RAISED + raised if raised else DIVERGED))
            return Branch(steps=steps, outcome="stopped", cause=cause)
        if failed_alike:
            return Branch(steps=steps, outcome="failure")
        run = checkpoints.head.run.model_copy(update={"steps": tape.steps, "outcome": None, "label": None})
        return Branch(steps=steps, outcome="success" if self.succeeded(run, own) else "failure")

    def succeeded(self, run: Run, own: bool | None = None) -> bool:
        """The outcome `own` that `play` returned, or if that is None, the result of `check`."""
        if own is not None:
            return own
        try:
            result = self._check(run)
        except Exception as error:
            raise InputError(f"the team's check failed on run {run.id} ({with_kind(error)})") from None
        if result not in (True, False):
            raise InputError(f"the team's check returned {type(result).__name__}; return True or False")
        return bool(result)
