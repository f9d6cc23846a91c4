"""Replaying a run with an edit and without it (the control), and comparing the two."""

import re
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from forewarn.base.secrets import MASK
from forewarn.debugger.advisers import Adviser
from forewarn.debugger.checkpoints import Checkpoints
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.results import Branch, Edit, Experiment
from forewarn.debugger.tape import ReplayStopped
from forewarn.debugger.verdicts import (
    LOOKS,
    REPLAYS,
    SIGNIFICANCE,
    control_does_as_well,
    finished,
    p_value,
    successes,
    verdict_of,
)
from forewarn.runs import Run

_MASK = re.compile(rf"\[SECRET_\d+\]|{MASK.pattern}")
_TRIED = "the edit was only tried"


class Budget:
    def __init__(self, calls: int) -> None:
        self.limit, self.spent, self.exceeded = calls, 0, False
        self._lock = threading.Lock()

    def take(self) -> bool:
        with self._lock:
            self.exceeded |= self.spent >= self.limit
            self.spent += not self.exceeded
            return not self.exceeded

    def spend(self) -> None:
        if not self.take():
            raise ReplayStopped(f"the budget of {self.limit} calls was spent")


@dataclass
class EditTester:
    """Tests edits of one recorded run."""

    team: Replayable
    checkpoints: Checkpoints
    budget: Budget
    threads: Executor
    adviser: Adviser | None
    seed: str

    def __post_init__(self) -> None:
        self.run = self.checkpoints.run
        own, adviser = self.team.milestones(self.checkpoints), self.adviser
        self.milestones = list(own) or (adviser.milestones(self.run) if adviser else [])
        self._reached: Callable[[Run], int | None] = lambda run: sum(test(run) for test in own.values())
        if adviser and self.milestones and not own:
            self._reached = lambda run: adviser.reached(run, self.milestones)
        self._before = self._reached(self.run)

    def test(self, edit: Edit, number: int = 0) -> Experiment:
        """`number` tells apart the edits of one step, so that each has replays of its own."""
        experiment = Experiment(edit=edit)
        self._extend(experiment, REPLAYS, number)
        for branch in experiment.branches:
            self._measure(branch, edit)
        experiment.verdict = verdict_of(experiment.branches)
        for size in LOOKS if experiment.verdict == "validated" and not self._is_masked(edit) else ():
            to_come = LOOKS[-1] - len(experiment.branches)
            if (
                self.budget.exceeded
                or not finished(experiment.controls)
                or p_value(experiment.branches, experiment.controls, to_come) >= SIGNIFICANCE
            ):
                break
            self._extend(experiment, size, number)
            experiment.p_value = p_value(experiment.branches, experiment.controls)
            if experiment.p_value < SIGNIFICANCE:
                experiment.confirmed = True
                break
        experiment.conclusion = self._conclusion(experiment)
        return experiment

    def impossible(self, edit: Edit) -> Experiment | None:
        """A stopped experiment if the team cannot take the edit's message, else None. It calls no agent."""

        def call_nobody() -> None:
            raise ReplayStopped(_TRIED)

        if not edit.message:
            return None
        branch = self.team.replay(self.checkpoints, edit, f"{self.seed}/trial", call_nobody)
        if branch.outcome != "stopped" or branch.steps or branch.cause == _TRIED:
            return None
        experiment = Experiment(edit=edit, branches=[branch], verdict=verdict_of([branch]))
        experiment.conclusion = self._conclusion(experiment)
        return experiment

    def recovers_unaided(self, step: int) -> bool:
        """Whether the team can still succeed from just before the step, with no help."""
        edit = Edit(step=step, kind="redo")
        seeds = (f"{self.seed}/{self.run.id}/{step}/unaided/{repeat}" for repeat in range(LOOKS[0]))
        return any(
            self.team.replay(self.checkpoints, edit, seed, self.budget.spend).outcome == "success"
            for seed in seeds
        )

    def _extend(self, experiment: Experiment, size: int, number: int) -> None:
        def replay(edit: Edit, repeat: int) -> Branch:
            seed = f"{self.seed}/{self.run.id}/{edit.step}/{number}/{edit.kind}/{repeat}"
            return self.team.replay(self.checkpoints, edit, seed, self.budget.spend)

        control = Edit(step=experiment.edit.step, kind="keep")
        pairs = [
            [self.threads.submit(replay, edit, repeat) for edit in (experiment.edit, control)]
            for repeat in range(len(experiment.branches), size)
        ]
        experiment.branches += [edited.result() for edited, _ in pairs]
        experiment.controls += [kept.result() for _, kept in pairs]

    def _is_masked(self, edit: Edit) -> bool:
        """The control would then keep a mask in place of the original, and fail for that alone."""
        return _MASK.search(self.run.steps[edit.step].as_text()) is not None

    def _whole(self, branch: Branch, edit: Edit) -> Run:
        return self.run.model_copy(update={"steps": [*self.run.steps[: edit.step], *branch.steps]})

    def _measure(self, branch: Branch, edit: Edit) -> None:
        if branch.outcome == "stopped":
            return
        run = self._whole(branch, edit)
        changed = bool(branch.steps) and branch.steps[0].as_text() != self.run.steps[edit.step].as_text()
        branch.followed = None if self._is_masked(edit) else changed
        if branch.followed and self.adviser and edit.kind in ("instruction", "plan"):
            branch.followed = self.adviser.followed(run, edit)
        if not self.milestones:
            branch.progress = float(branch.outcome == "success")
        elif self._before is not None and (after := self._reached(run)) is not None:
            branch.progress = (after - self._before) / len(self.milestones)

    def _conclusion(self, experiment: Experiment) -> str:
        branches, controls = experiment.branches, experiment.controls
        with_edit = f"{successes(branches)} of {len(branches)} replays succeed"
        counts = f"{with_edit}, and {successes(controls)} of {len(finished(controls))} without the edit"
        if not finished(branches):
            return f"every replay stopped, because {branches[0].cause}"
        if self._is_masked(experiment.edit):
            return f"{counts}; the step holds a masked secret, so its control is unfair and there is no label"
        if experiment.confirmed:
            return f"{counts} (p = {experiment.p_value:.2g})"
        if control_does_as_well(branches, controls):
            return f"{counts}, so this step is not the cause, or the failure is flaky"
        stops = Counter(branch.cause for branch in (*branches, *controls) if branch.cause)
        stopped = f"; a replay stopped because {stops.most_common(1)[0][0]}" if stops else ""
        if not finished(controls):
            return f"{with_edit}, but no control ran to its end{stopped}"
        if experiment.verdict == "validated":
            return f"{counts}, which is too close for a label{stopped}"
        if experiment.verdict == "inconclusive" and len(finished(branches)) > 1:
            return f"{counts}; the agent seemed to lack {self._lacked(experiment)}{stopped}"
        return counts + stopped

    def _lacked(self, experiment: Experiment) -> str:
        edit, original = experiment.edit, self.run.steps[experiment.edit.step].as_text()
        failed = [branch for branch in experiment.branches if branch.outcome == "failure"]
        if failed and all(branch.steps and branch.steps[0].as_text() == original for branch in failed):
            return "a reason to say anything else: it repeated its message"
        named = self.adviser.lacked(self._whole(failed[0], edit), edit) if self.adviser and failed else None
        return named or "a steady way to carry the edit through: its replays disagree"
