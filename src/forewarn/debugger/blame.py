"""Whether a repaired step is the run's first fault, or only makes up for an earlier one, and its label."""

import re
from difflib import SequenceMatcher

from forewarn.checks.text import FILLERS
from forewarn.debugger.results import Experiment
from forewarn.runs import Label, Run
from forewarn.runs.summary import agents_steps

_PIECE = re.compile(r"\w+(?:[.,]\d+)*|\W")
_VALUE = re.compile(r"\w+(?:[.,]\d+)*")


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
    step = run.steps[experiment.edit.step]
    fields = {
        "step": experiment.edit.step,
        "agent": step.agent,
        "origin": "replay",
        "labelled_by": "the debugger, replay-verified" if verified else "the debugger, as a guess",
        "reason": _difference(step.agent, step.as_text(), repaired_text(experiment)),
        "verified": verified,
        "p_value": experiment.p_value,
    }
    return Label.model_validate(fields)


def _difference(agent: str, wrong: str, right: str) -> str:
    before, after = (_PIECE.findall(text)[:4000] for text in (wrong, right))
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    if not (changes := [change for change in matcher.get_opcodes() if change[0] != "equal"]):
        return f"The run succeeds when {agent} does this step again."
    # From the first change to the last, so that a rewritten sentence is not told as one changed word.
    old = "".join(before[changes[0][1] : changes[-1][2]]).strip(" ,")[:70]
    new = "".join(after[changes[0][3] : changes[-1][4]]).strip(" ,")[:70]
    return f"{agent} used {old} instead of {new or 'nothing'}." if old else f"{agent} left out {new}."
