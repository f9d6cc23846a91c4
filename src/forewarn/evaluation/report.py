"""The report: one HTML file that needs no script and no network."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from forewarn.auditor.folder import Settings
from forewarn.base.files.storage import write_text
from forewarn.evaluation import tables
from forewarn.evaluation.metrics import Scores
from forewarn.evaluation.predictions import Prediction
from forewarn.runs import SAFE, Run
from forewarn.runs.briefing import Briefing
from forewarn.runs.redaction import key_redactor

_CURVES = {"loss": "loss(/.+)?", "reward": "reward|rewards/.+/mean", "KL": "kl", "validation": "eval_caught"}
_EXAMPLES_OF_EACH = 2


def far_curve(predictions: Sequence[Prediction]) -> list[tuple[float, float]]:
    """FAR and the share of failed runs whose first alarm is at the decisive step, over thresholds."""

    def peak(risks: Sequence[float | None]) -> float:
        return max((risk for risk in risks if risk is not None), default=0.0)

    safe = np.array([peak(p.risks) for p in predictions if p.gt_step == SAFE and p.status != "unjudged"])
    failed = [(p.risks, p.gt_step) for p in predictions if p.gt_step is not None and p.gt_step != SAFE]
    if not len(safe) or not failed:
        return []
    before, at = np.array([(peak(risks[:step]), peak(risks[step : step + 1])) for risks, step in failed]).T
    return [
        (
            float(100 * (safe > threshold).mean()),
            float(100 * ((before <= threshold) & (at > threshold)).mean()),
        )
        for threshold in np.unique(safe)[::-1]
    ]


def _chart(
    lines: Mapping[str, Sequence[tuple[float, float]]], x_title: str, y_title: str, mark: Any = None
) -> str:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 40 else None)
    if mark is not None:
        axes.axvline(mark, color="grey", linestyle="--", label="this threshold")
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _charts(
    scores: Scores, predictions: Sequence[Prediction], training: Mapping[str, list[dict]]
) -> dict[str, str]:
    charts = {}
    if curve := far_curve(predictions):
        charts["FAR against accuracy"] = _chart(
            {"auditor": curve}, "FAR (%)", "caught on time (%)", scores["far"]
        )
    for (stage, rows), (measure, pattern) in product(training.items(), _CURVES.items()):
        names = sorted({name for row in rows for name in row if re.fullmatch(pattern, name)})
        if lines := {name: [(row["step"], row[name]) for row in rows if name in row] for name in names}:
            charts[f"Training: {stage.upper()}, {measure}"] = _chart(lines, "update", measure)
    return charts


def _examples(
    runs: Sequence[Run], predictions: Sequence[Prediction]
) -> dict[str, list[tuple[Run, Prediction]]]:
    """The first few of each result, so that mistakes show as much as successes."""
    examples: dict[str, list[tuple[Run, Prediction]]] = {}
    for run, prediction in zip(runs, predictions, strict=True):
        if prediction.status == "unjudged" or not (prediction.succeeded or prediction.failed):
            kind = "Unjudged" if prediction.status == "unjudged" else "Unlabelled"
        elif prediction.succeeded:
            kind = "False alarm" if prediction.alarm else "Safe, no alarm"
        elif prediction.gt_step in (None, SAFE):
            kind = "Failed, with an alarm" if prediction.alarm else "Failed, no alarm"
        else:
            kind = "Caught" if prediction.pred_step == prediction.gt_step else "Missed or misplaced"
        if len(examples.setdefault(kind, [])) < _EXAMPLES_OF_EACH:
            examples[kind].append((key_redactor()(run), prediction))
    return dict(sorted(examples.items()))


def write_report(
    path: Path,
    scores: Scores,
    runs: Sequence[Run],
    predictions: Sequence[Prediction],
    training: Mapping[str, list[dict]],
    settings: Settings,
) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        scores=scores,
        tables=tables,
        threshold_of=lambda run: settings.threshold_of(Briefing.of(run)),
        charts=_charts(scores, predictions, training),
        examples=_examples(runs, predictions),
    )
    write_text(path, page, private=True)
