"""Runs as token trees with a node for each scored step, so that one pass gives every first alarm."""

import random
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from forewarn.base.errors import InputError
from forewarn.labelling.pairs import due_step
from forewarn.labelling.splits import by_task
from forewarn.runs import Run
from forewarn.scorers.language.prompts import PromptFormat
from forewarn.training.data import weight_of
from forewarn.training.token_tree import TokenTree

Row = dict[str, Any]

# One threshold would hang on a few successful runs.
_RATES = np.array([0.5, 0.75, 1, 1.5, 2])


def run_rows(form: PromptFormat, runs: Sequence[Run], steps_after: int = 0) -> list[Row]:
    """A row for each task. A labelled failure is read to `steps_after` past where its alarm is due.

    Of a run that outgrows the context, one window is read: that of the due step, or else any.
    """
    rows: list[Row] = []
    for group in by_task(runs).values():
        tree = None
        for run in group:
            if (due := due_step(run)) is None and run.fault_step is not None:
                continue
            _, *prompts = form.walk(run, None if due is None else due + 1 + steps_after)
            scored = (prompt for prompt in prompts if prompt.is_scored)
            windows = [list(own) for _, own in groupby(scored, key=lambda prompt: prompt.first_step)]
            if due is not None:
                windows = [own for own in windows if prompts[due] in own]
            if not windows:
                continue
            window = random.Random(run.id).choice(windows)
            if tree is None or len(tree) > form.limits.context // 2:
                tree = TokenTree()
                rows.append({"tokens": tree.tokens, "parents": tree.parents, "runs": []})
            rows[-1]["runs"].append(
                {
                    "nodes": [tree.add(form.prompt_ids(prompt))[-1] for prompt in window],
                    "due": None if due is None else window.index(prompts[due]),
                    "failed": not run.succeeded,
                    "weight": weight_of(run),
                }
            )
    return rows


def validation_rows(form: PromptFormat, runs: Iterable[Run]) -> list[Row]:
    rows = run_rows(form, [run for run in runs if run.outcome or run.true_step is not None])
    if len({run["failed"] for row in rows for run in row["runs"]}) < 2:
        raise InputError(
            "the validation split needs both successful and failed runs; "
            "raise data.shares.validation, or add bppo.keep_best=false grpo.keep_best=false"
        )
    return rows


def share_caught(runs: Sequence[Row], margins: Sequence[np.ndarray], far: float) -> float:
    """Of the failed runs, at false-alarm rates around `far`. A labelled one counts only if on time."""
    peaks = [own.max() for run, own in zip(runs, margins, strict=True) if not run["failed"]]
    thresholds = np.quantile(peaks, 1 - np.minimum(far * _RATES, 1), method="higher")
    caught = [
        alarms.any() and run["due"] in (None, alarms.argmax())
        for run, own in zip(runs, margins, strict=True)
        if run["failed"]
        for alarms in own > thresholds[:, None]
    ]
    return float(np.mean(caught))
