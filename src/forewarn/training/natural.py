"""Real runs, made ready for a language model by the learned scorer: a step for each failure, and a reason."""

from collections import Counter
from collections.abc import Sequence

from forewarn.base.progress import log
from forewarn.runs import SAFE, Label, Run
from forewarn.runs.references import LABELLED_BY
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import FOLDS, fit_learned, tasks_by_outcome

MODEL_LABELLED = "model-labelled, by the learned scorer"


def with_learned_labels(runs: Sequence[Run], counts: Counter[str], guesses: bool = True) -> list[Run]:
    """A label that a run has keeps its step. It keeps its reason too, unless a rule wrote that."""
    known = [run for run in runs if run.can_teach]
    tasks = tasks_by_outcome(known)
    if min(tasks) < FOLDS:
        log.warning(
            f"warning: data.learned_labels does nothing: it needs {FOLDS} training tasks with a success "
            f"and {FOLDS} with a failure, and there are {tasks[0]} and {tasks[1]}"
        )
        return list(runs)
    fitted, labels = fit_learned(Examples.of(known), range(len(known))), {}
    for run in known:
        label = run.label if run.true_step is not None and (run.succeeded or run.true_step != SAFE) else None
        if label is None and guesses and run.succeeded:
            label = Label(step=SAFE, labelled_by="the run's outcome")
        elif label is None and guesses and run.id in fitted.faults:
            step = fitted.faults[run.id]
            label = Label(
                step=step, agent=run.steps[step].agent, origin="natural", labelled_by=MODEL_LABELLED
            )
            counts["failed runs that are model-labelled"] += 1
        if label and label.step != SAFE and (not label.reason or label.labelled_by == LABELLED_BY):
            scored = fitted.scorer.score(run.model_copy(update={"steps": run.steps[: label.step + 1]}))
            label = label.model_copy(update={"reason": scored.reason.partition("; ")[0]})
            counts["reasons taken from the checks"] += 1
        labels[run.id] = label
    return [run.model_copy(update={"label": labels.get(run.id, run.label)}) for run in runs]
