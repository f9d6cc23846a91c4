"""Three cheap auditors that a trained one must beat to be worth its cost."""

import re
from collections import Counter
from collections.abc import Sequence

from forewarn.auditor.calibration import bounded_threshold, calibration_runs, task_peaks
from forewarn.errors import InputError
from forewarn.evaluation.predictions import Prediction, first_crossing
from forewarn.runs import Run

_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
# A capital that only opens a sentence marks no name.
_NAME = re.compile(r"(?<![.!?:\n] )(?<!\n)(?<!^)\b[A-Z][a-z]+")


def constant_step(train: Sequence[Run], test: Sequence[Run]) -> list[Prediction]:
    """Alarm at the step where training runs fail most often."""
    faults = Counter(run.fault_step for run in train if run.fault_step is not None)
    if not faults:
        raise InputError("there is no failed training run to learn from")
    ((step, _),) = faults.most_common(1)
    return [first_crossing(run, [index == step for index in range(len(run.steps))], 0.5) for run in test]


def tfidf(
    train: Sequence[Run], calibration: Sequence[Run], test: Sequence[Run], far: float
) -> list[Prediction]:
    """Logistic regression on the current step's words alone, calibrated like the auditor."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    def texts(run: Run) -> list[str]:
        return [f"{step.agent}: {step.as_text()}" for step in run.steps]

    # Twins repeat their shared steps, which would otherwise count many times.
    examples = dict.fromkeys(
        (run.task_key, text, step == run.fault_step)
        for run in train
        if run.true_step is not None
        for step, text in enumerate(texts(run)[: None if run.fault_step is None else run.fault_step + 1])
    )
    if len({faulty for *_, faulty in examples}) < 2:
        raise InputError("there are not both sound and faulty training steps to learn from")
    held_out = calibration_runs(calibration, far)
    model = make_pipeline(
        TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True),
        LogisticRegression(class_weight="balanced", max_iter=1000),
    ).fit([text for _, text, _ in examples], [faulty for *_, faulty in examples])

    def risks(run: Run) -> list[float]:
        return model.predict_proba(texts(run))[:, 1].tolist() if run.steps else []

    threshold = bounded_threshold(task_peaks(held_out, [risks(run) for run in held_out]), far)
    return [first_crossing(run, risks(run), threshold) for run in test]


def _words(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(text)} | set(
        re.findall(r"[^\W\d]+", text.casefold())
    )


def new_value(test: Sequence[Run]) -> list[Prediction]:
    """Alarm when an agent states a number or name that is new to the run. Tools may bring new ones."""
    predictions = []
    for run in test:
        known, novel = _words(run.task), []
        for step, is_input in zip(run.steps, run.input_steps(), strict=True):
            text = step.as_text()
            known |= _words(step.agent)
            values = _words(" ".join([*_NUMBER.findall(text), *_NAME.findall(text)]))
            novel.append(float(not is_input and not values <= known))
            known |= _words(text)
        predictions.append(first_crossing(run, novel, 0.5))
    return predictions
