"""Replaying a run with an edit and without it (the control), and comparing the two."""

import re
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from forewarn.base.secrets import MASK
from forewarn.debugger.advisers import Adviser
from forewarn.debugger.checkpoints import Checkpoints
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.results import Branch, Edit, Experiment
from forewarn.debugger.tape import ReplayStopped
from forewarn.debugger.verdicts import (
    HELPFUL,
    LOOKS,
    REPLAYS,
    SIGNIFICANCE,
    asking_again_may_do,
    control_does_as_well,
    finished,
    p_value,
    successes,
    verdict_of,
)
from forewarn.runs import Run

_MASK = re.compile(rf"\[SECRET_\d+\]|{MASK.pattern}")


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
        self._measure(experiment.branches, edit)
        verdict = verdict_of(experiment.branches)
        can_label = verdict == "validated" and not self._is_masked(edit) and not self.run.succeeded
        for size in LOOKS if can_label else ():
            to_come = LOOKS[-1] - len(experiment.branches)
            if (
                experiment.confirmed
                or self.budget.exceeded
                or not finished(experiment.controls)
                or p_value(experiment.branches, experiment.controls, to_come) >= SIGNIFICANCE
            ):
                break
            self._extend(experiment, size, number)
            experiment.p_value = p_value(experiment.branches, experiment.controls)
            experiment.confirmed = experiment.p_value < SIGNIFICANCE
        # An edit gets no credit for what would have happened without it.
        is_needless = self.run.succeeded or control_does_as_well(experiment)
        if edit.instruction and verdict in HELPFUL and not is_needless:
            redo = Edit(step=edit.step, kind="redo")
            started = [self._start(redo, number, repeat) for repeat in range(len(experiment.branches))]
            experiment.unaided = [replay.result() for replay in started]
            self._measure(experiment.unaided[:REPLAYS], redo)
            is_needless = asking_again_may_do(experiment)
        is_moot = self.run.succeeded or (is_needless and verdict in HELPFUL)
        experiment.verdict = "inconclusive" if is_moot else verdict
        experiment.conclusion = self._conclusion(experiment)
        return experiment

    def impossible(self, edit: Edit) -> Experiment | None:
        """A stopped experiment if the team cannot take the edit's message, else None. It calls no agent."""
        if not edit.message:
            return None
        no_calls = Budget(0)
        branch = self.team.replay(self.checkpoints, edit, f"{self.seed}/trial", no_calls.spend)
        if branch.outcome != "stopped" or branch.steps or no_calls.exceeded:
            return None
        conclusion = f"the edit could not be made, because {branch.cause}"
        return Experiment(edit=edit, branches=[branch], verdict="inconclusive", conclusion=conclusion)

    def recovers_unaided(self, experiment: Experiment) -> bool:
        """Whether the team can still succeed from just before the step, with no help."""
        edit = Edit(step=experiment.edit.step, kind="redo")
        seeds = (f"{self.seed}/{self.run.id}/{edit.step}/unaided/{repeat}" for repeat in range(LOOKS[0]))
        fresh = (self.team.replay(self.checkpoints, edit, seed, self.budget.spend) for seed in seeds)
        return any(branch.outcome == "success" for branch in experiment.unaided or fresh)

    def _start(self, edit: Edit, number: int, repeat: int) -> Future[Branch]:
        seed = f"{self.seed}/{self.run.id}/{edit.step}/{number}/{edit.kind}/{repeat}"
        return self.threads.submit(self.team.replay, self.checkpoints, edit, seed, self.budget.spend)

    def _extend(self, experiment: Experiment, size: int, number: int) -> None:
        both, done = (experiment.edit, Edit(step=experiment.edit.step, kind="keep")), len(experiment.branches)
        for edited, kept in [[self._start(edit, number, n) for edit in both] for n in range(done, size)]:
            experiment.branches.append(edited.result())
            experiment.controls.append(kept.result())

    def _is_masked(self, edit: Edit) -> bool:
        """The control would then keep a mask in place of the original, and fail for that alone."""
        return _MASK.search(self.run.steps[edit.step].as_text()) is not None

    def _whole(self, branch: Branch, edit: Edit) -> Run:
        return self.run.model_copy(update={"steps": [*self.run.steps[: edit.step], *branch.steps]})

    def _repeats(self, branch: Branch, edit: Edit) -> bool:
        return bool(branch.steps) and branch.steps[0].as_text() == self.run.steps[edit.step].as_text()

    def _measure(self, branches: list[Branch], edit: Edit) -> None:
        """Notes in each replay whether it followed the edit, and how far it got."""
        for branch in finished(branches):
            run, changed = self._whole(branch, edit), bool(branch.steps) and not self._repeats(branch, edit)
            branch.followed = None if self._is_masked(edit) else changed
            if branch.followed and self.adviser and edit.kind in ("instruction", "plan"):
                branch.followed = self.adviser.followed(run, edit)
            if not self.milestones:
                branch.progress = float(branch.outcome == "success")
            elif self._before is not None and (after := self._reached(run)) is not None:
                branch.progress = (after - self._before) / len(self.milestones)

    def _conclusion(self, experiment: Experiment) -> str:
        branches, controls = experiment.branches, finished(experiment.controls)
        played = (*branches, *experiment.controls, *experiment.unaided)
        stops = Counter(branch.cause for branch in played if branch.cause)
        stopped = "".join(f"; {count} stopped because {cause}" for cause, count in stops.most_common(1))
        counts = f"{successes(branches)} of {len(branches)} replays succeed"
        if not finished(branches):
            return f"every replay stopped, the first because {branches[0].cause}"
        if not controls:
            return f"{counts}, but no control ran to its end{stopped}"
        counts += f", and {successes(controls)} of {len(controls)} without the edit"
        counts += f" (p = {experiment.p_value:.2g})" if experiment.confirmed else ""
        return counts + self._meaning(experiment) + stopped

    def _meaning(self, experiment: Experiment) -> str:
        """What the counts show, as a clause to follow them."""
        edit, ended, unaided = experiment.edit, finished(experiment.branches), finished(experiment.unaided)
        if self._is_masked(edit):
            return "; the step holds a masked secret, so its control is unfair and there is no label"
        if self.run.succeeded:
            breaks = not successes(ended) and all(own.outcome != "failure" for own in experiment.controls)
            return ", so the edit breaks a run that succeeded" if breaks else "; the run needed no repair"
        if control_does_as_well(experiment):
            return ", so this step is not the cause, or the failure is flaky"
        if asking_again_may_do(experiment):
            counts = f"{successes(unaided)} of {len(unaided)} succeed"
            return f"; the instruction is not shown to beat just asking again, where {counts}"
        if experiment.verdict != "inconclusive" or len(ended) < 2:
            is_close = experiment.verdict == "validated" and not experiment.confirmed
            return ", which is too close for a label" * is_close
        if repeats := sum(self._repeats(branch, edit) for branch in ended):
            repeated = f"; the agent repeated its message in {repeats} of {len(ended)} replays"
            return "; the edit leaves the step as it was" if edit.message else repeated
        failed = next(branch for branch in ended if branch.outcome == "failure")
        if lacked := self.adviser and self.adviser.lacked(self._whole(failed, edit), edit):
            return f"; the agent seemed to lack {lacked}"
        return "; no two replays are known to have followed the edit to the same result"
