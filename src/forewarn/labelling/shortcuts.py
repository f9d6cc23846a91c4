"""Tests of whether cheap features, such as a step's position or words, give a run's label away."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forewarn.runs import Run

SHORTCUT_AUC = 0.8
FEWEST_TASKS = 10
_FOLDS = 5
_MOST_EXAMPLES = 50_000
_TOKEN = r"\w+|[^\w\s]"


@dataclass(frozen=True)
class _Example:
    task: str
    faulty: bool
    position: int
    agent: str
    text: str


def _step_examples(runs: Sequence[Run]) -> list[_Example]:
    """The steps that an auditor must decide on, each once. Tools' and users' are too easy, unless blamed."""
    blamed = {run.steps[run.fault_step].agent for run in runs if run.fault_step is not None}
    examples: dict[_Example, None] = {}
    for run in sorted(runs, key=lambda run: run.task_hash):
        last = len(run.steps) if run.fault_step is None else run.fault_step + 1
        for index, (step, outside) in enumerate(zip(run.steps[:last], run.input_steps(), strict=False)):
            if not outside or step.agent in blamed:
                example = _Example(run.task_key, index == run.fault_step, index, step.agent, step.as_text())
                examples[example] = None
        if len(examples) > _MOST_EXAMPLES:
            break
    return list(examples)


def _auc(model: Any, features: Any, faulty: Sequence[bool], tasks: Sequence[str]) -> float | None:
    """The cross-validated AUC, on tasks that the model did not learn from. 0.5 is chance."""
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import GroupKFold

    labels, scores = np.array(faulty), []
    for train, test in GroupKFold(_FOLDS).split(labels, labels, tasks):
        if len(set(labels[train])) == len(set(labels[test])) == 2:
            risks = model.fit(features[train], labels[train]).predict_proba(features[test])[:, 1]
            scores.append(roc_auc_score(labels[test], risks))
    return round(float(np.mean(scores)), 3) if scores else None


def _giveaways(examples: Sequence[tuple[str, bool, str]]) -> list[dict[str, Any]]:
    """Tokens that nearly always mean a fault, counted by task and too often for chance."""
    from scipy.stats import binom

    tasks: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for task, faulty, text in examples:
        for token in set(re.findall(_TOKEN, text.lower())):
            tasks[token, faulty].add(task)
    totals = Counter(faulty for _, faulty in {(task, faulty) for task, faulty, _ in examples})
    found: list[dict[str, Any]] = []
    for token in [token for token, faulty in tasks if faulty]:
        wrong, sound = len(tasks[token, True]), len(tasks.get((token, False), ()))
        if (
            wrong >= max(5, 4 * sound)
            and binom.sf(wrong - 1, wrong + sound, totals[True] / totals.total()) * len(tasks) < 0.05
        ):
            found.append({"token": token, "faulty_tasks": wrong, "sound_tasks": sound})
    return sorted(found, key=lambda row: (-row["faulty_tasks"], row["token"]))[:10]


def find_shortcuts(runs: Sequence[Run]) -> dict[str, Any] | None:
    """None if there are too few tasks with a labelled fault to tell."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.tree import DecisionTreeClassifier

    labelled = [run for run in runs if run.true_step is not None]
    examples = _step_examples(labelled)
    if len({example.task for example in examples if example.faulty}) < FEWEST_TASKS:
        return None
    tree = DecisionTreeClassifier(
        max_leaf_nodes=12, min_samples_leaf=5, class_weight="balanced", random_state=0
    )
    linear = LogisticRegression(class_weight="balanced", max_iter=1000)
    words = make_pipeline(
        TfidfVectorizer(token_pattern=_TOKEN + "|^$", ngram_range=(1, 2), sublinear_tf=True), linear
    )
    predictors = {
        "position": (tree, [[example.position] for example in examples]),
        "length": (tree, [[len(example.text)] for example in examples]),
        "agent": (
            make_pipeline(OneHotEncoder(handle_unknown="ignore"), linear),
            [[example.agent] for example in examples],
        ),
        "tfidf": (words, [example.text for example in examples]),
    }
    faulty, tasks = [example.faulty for example in examples], [example.task for example in examples]
    scores = {
        name: _auc(model, np.array(rows, dtype=object), faulty, tasks)
        for name, (model, rows) in predictors.items()
    }
    # A failed run's task may be worded differently, if failures were made or collected apart.
    distinct = dict.fromkeys((run.task_key, run.fault_step is not None, run.task) for run in labelled)
    texts = list(distinct)[:_MOST_EXAMPLES]
    keys, failed, wordings = zip(*texts, strict=True)
    scores["task"] = _auc(words, np.array(wordings, dtype=object), failed, keys)
    tokens = _giveaways([(example.task, example.faulty, example.text) for example in examples])
    return {"auc": scores, "tokens": tokens, "task_tokens": _giveaways(texts)}
