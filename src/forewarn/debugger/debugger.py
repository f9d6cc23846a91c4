"""Debugging one failed run: split it into trials, pick suspect steps, edit them and replay."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

from forewarn.auditor.auditor import Auditable, as_auditor
from forewarn.auditor.ranking import suspects
from forewarn.base.errors import InputError
from forewarn.checks.text import FILLERS
from forewarn.debugger.advisers import Adviser, announced_trials
from forewarn.debugger.checkpoints import Checkpoints
from forewarn.debugger.experiments import Budget, EditTester
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.results import Edit, Experiment, Hypothesis, Investigation
from forewarn.debugger.verdicts import successes
from forewarn.models.chat import ChatModel
from forewarn.runs import Label, Run
from forewarn.runs.summary import agents_steps

_PIECE = re.compile(r"\w+(?:[.,]\d+)*|\W")
_VALUE = re.compile(r"\w+(?:[.,]\d+)*")
RAN_OUT = "calls ran out; raise --max-calls."


def repaired_text(experiment: Experiment) -> str:
    steps = next(branch for branch in experiment.branches if branch.outcome == "success").steps
    return steps[0].as_text() if steps else ""


def starts_here(run: Run, experiment: Experiment) -> bool:
    """Whether no agent spoke before the step, or it made up a number in place of one that the run had."""
    if experiment.edit.step <= min(agents_steps(run), default=0):
        return True
    wrong, right, known = (
        {word for word in own if re.search(r"\d", word)} for own in _words(run, experiment)
    )
    return bool(wrong and right) and wrong.isdisjoint(known) and right <= known


def may_start_here(run: Run, experiment: Experiment) -> bool:
    """Whether what the edit removes is new. It may still be an old mistake in new words."""
    wrong, _, known = _words(run, experiment)
    return bool(wrong) and wrong.isdisjoint(known)


def _words(run: Run, experiment: Experiment) -> tuple[set[str], set[str], set[str]]:
    """The words that the edit removes, those that it adds, and those that came before the step."""

    def of(text: str) -> set[str]:
        return {word.replace(",", "") for word in _VALUE.findall(text.casefold())}.difference(FILLERS)

    step = experiment.edit.step
    before, after = of(run.steps[step].as_text()), of(repaired_text(experiment))
    told = [run.task, str(run.meta.get("system") or ""), *(item.as_text() for item in run.steps[:step])]
    return before - after, after - before, of(" ".join(told))


def label_from(run: Run, experiment: Experiment, verified: bool = True) -> Label:
    step = run.steps[index := experiment.edit.step]
    author = "the debugger, replay-verified" if verified else "the debugger, as a guess"
    reason = _difference(step.agent, step.as_text(), repaired_text(experiment))
    label = Label(step=index, agent=step.agent, reason=reason, origin="replay", labelled_by=author)
    return label.model_copy(update={"verified": verified, "p_value": experiment.p_value})


def _difference(agent: str, wrong: str, right: str) -> str:
    before, after = (_PIECE.findall(text)[:4000] for text in (wrong, right))
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    if not (changes := [change for change in matcher.get_opcodes() if change[0] != "equal"]):
        return f"The run succeeds when {agent} does this step again."
    # From the first change to the last, so that a rewritten sentence is not told as one changed word.
    old = "".join(before[changes[0][1] : changes[-1][2]]).strip(" ,")[:70]
    new = "".join(after[changes[0][3] : changes[-1][4]]).strip(" ,")[:70]
    return f"{agent} used {old} instead of {new or 'nothing'}." if old else f"{agent} left out {new}."


@dataclass(frozen=True)
class Debugger:
    """Tests which step made a run fail. Suspects come from `auditor`, or else `model`, or else the checks."""

    auditor: Auditable | None = None
    model: ChatModel | None = None
    top: int = 3
    max_calls: int = 2000
    at_once: int = 4
    seed: int = 0
    max_run_tokens: int = 6000
    max_answer_tokens: int = 1024

    def __post_init__(self) -> None:
        if self.auditor is not None:
            # What is no auditor is refused now, and not at the first run.
            as_auditor(self.auditor)

    def suggest(self, run: Run) -> Investigation:
        """For a plain log. Nothing is replayed, so nothing is verified."""
        budget = Budget(self.max_calls)
        found, adviser = self._suspect(run, budget, ())
        for hypothesis in found.hypotheses:
            hypothesis.experiments = [Experiment(edit=self._first_edit(run, hypothesis, adviser))]
        return _closed(found, budget, adviser)

    def debug(self, team: Replayable, checkpoints: Checkpoints, edits: Sequence[Edit] = ()) -> Investigation:
        """Edit the suspected steps and replay the run. With `edits`, only those are tested."""
        run, budget = checkpoints.run, Budget(self.max_calls)
        found, adviser = self._suspect(run, budget, edits)
        with ThreadPoolExecutor(self.at_once) as replays, ThreadPoolExecutor(self.at_once) as trials:
            try:
                tester = EditTester(team, checkpoints, budget, replays, adviser, str(self.seed))

                def examine(hypothesis: Hypothesis) -> list[Experiment]:
                    if own := [pair for pair in enumerate(edits) if pair[1].step == hypothesis.step]:
                        return [tester.impossible(edit) or tester.test(edit, number) for number, edit in own]
                    return self._experiments(tester, self._first_edit(run, hypothesis, adviser))

                examined = trials.map(examine, found.hypotheses)
                for hypothesis, experiments in zip(found.hypotheses, examined, strict=True):
                    hypothesis.experiments = experiments
                _conclude(found, tester)
            except BaseException:
                # The replays in progress then stop at their next call.
                budget.limit = 0
                raise
        found.replayed, found.milestones = True, tester.milestones
        return _closed(found, budget, adviser)

    def _suspect(
        self, run: Run, budget: Budget, edits: Sequence[Edit]
    ) -> tuple[Investigation, Adviser | None]:
        if not run.steps:
            raise InputError(f"run {run.id} has no step to debug")
        if beyond := [edit.step for edit in edits if edit.step >= len(run.steps)]:
            raise InputError(f"there is no step {beyond[0]}: run {run.id} has {len(run.steps)} steps")
        limits = (self.max_run_tokens, self.max_answer_tokens)
        adviser = Adviser(self.model, budget.take, *limits) if self.model else None
        trials, notes = (adviser and not edits and adviser.trials(run)) or announced_trials(run), []
        if edits:
            edited = dict.fromkeys(edit.step for edit in edits)
            hypotheses = [Hypothesis(step=step, agent=run.steps[step].agent) for step in edited]
        elif adviser and not self.auditor:
            spans = pairwise([*trials, len(run.steps)])
            hypotheses = [named for first, end in spans if (named := adviser.hypothesis(run, first, end))]
        else:
            audit = as_auditor(self.auditor).audit(run) if self.auditor else None
            hypotheses = [Hypothesis(**vars(suspect)) for suspect in suspects(run, audit)[: self.top]]
            notes += [f"Some steps are unjudged: {audit.failure}."] if audit and audit.failure else []
        for hypothesis in hypotheses:
            hypothesis.trial = bisect_right(trials, hypothesis.step) - 1
        found = Investigation(run=run, trials=trials, hypotheses=hypotheses, replayed=False, notes=notes)
        return found, adviser

    @staticmethod
    def _first_edit(run: Run, hypothesis: Hypothesis, adviser: Adviser | None) -> Edit:
        return (adviser and adviser.edit(run, hypothesis)) or Edit(step=hypothesis.step, kind="redo")

    @staticmethod
    def _experiments(tester: EditTester, edit: Edit) -> list[Experiment]:
        """An agent may get a step right only now and then. That message is then tested afresh."""
        first, original = tester.test(edit), tester.run.steps[edit.step].as_text()
        better = [
            branch.steps[0]
            for branch in first.branches
            if branch.outcome == "success" and branch.steps and branch.steps[0].as_text() != original
        ]
        if first.confirmed or edit.message or not better:
            return [first]
        return [first, tester.test(Edit(step=edit.step, kind="replace", message=better[0]), 1)]


def _closed(found: Investigation, budget: Budget, adviser: Adviser | None) -> Investigation:
    spent = [f"The budget of {budget.limit} {RAN_OUT}"] * budget.exceeded
    found.calls = budget.spent
    found.notes = list(dict.fromkeys([*found.notes, *(adviser.notes if adviser else ()), *spent]))
    return found


def _conclude(found: Investigation, tester: EditTester) -> None:
    """The earliest repair is the label, if the run was still sound before it."""
    tried = [experiment for hypothesis in found.hypotheses for experiment in hypothesis.experiments]
    if not (confirmed := [experiment for experiment in tried if experiment.confirmed]):
        return
    earliest = min(confirmed, key=lambda experiment: experiment.edit.step)
    found.no_later_than = step = earliest.edit.step
    redone = (item.branches for item in tried if (item.edit.step, item.edit.kind) == (step, "redo"))
    if any(map(successes, redone)) or starts_here(found.run, earliest) or tester.recovers_unaided(earliest):
        found.label = label_from(found.run, earliest)
    else:
        found.label = label_from(found.run, earliest, False) if may_start_here(found.run, earliest) else None
        found.notes.append(
            f"The edit at step {step} repairs the run, but may only make up for an earlier mistake. "
            f"So the fault is no later than step {step}, and no label is saved. Test an earlier step."
        )
