"""The report: one HTML file that needs no script and no network."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from jinja2 import StrictUndefined, Template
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
_PAGE = Path(__file__).with_suffix(".html")

Lines = Mapping[str, Sequence[tuple[float, float]]]


def rate_lines(scores: Scores) -> Lines:
    """From the rows of the table of rates. Each point is a rate in percent, and a number of runs."""
    rows, plain = [row for row in scores["by_rate"] if "command" in row], scores["plain"]
    titles = {"caught": "failed runs with an alarm", "in_time": "in time", "stopped": "good runs stopped"}
    return {
        title: [(100 * row["far"], row[key]) for row in rows]
        for key, title in titles.items()
        if len(rows) > 1 and (key != "in_time" or plain["labelled"])
    }


def _chart(lines: Lines, x_title: str, y_title: str, mark: float | None = None) -> str:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 40 else None)
    if mark is not None:
        axes.axvline(mark, color="grey", linestyle="--", label="the rate that is set")
        axes.set_ylim(bottom=0)
        axes.locator_params(integer=True, nbins=10)
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _training_charts(training: Mapping[str, list[dict]]) -> dict[str, str]:
    charts = {}
    for (stage, rows), (measure, pattern) in product(training.items(), _CURVES.items()):
        names = sorted({name for row in rows for name in row if re.fullmatch(pattern, name)})
        if lines := {name: [(row["step"], row[name]) for row in rows if name in row] for name in names}:
            charts[f"Training: {stage.upper()}, {measure}"] = _chart(lines, "update", measure)
    return charts


def _form_for(threshold: float, risks: Sequence[float | None] = ()) -> str:
    """A number format in which the threshold looks like no other risk, nor like 0 or 1."""
    others = [risk for risk in (0, 1, *risks) if risk is not None and risk != threshold]
    forms = (f"%.{decimals}f" for decimals in range(3, 20))
    return next((form for form in forms if all(form % risk != form % threshold for risk in others)), "%r")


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
    lines = rate_lines(scores)
    page = Template(_PAGE.read_text("utf-8"), autoescape=True, undefined=StrictUndefined).render(
        scores=scores,
        tables=tables,
        form_for=_form_for,
        threshold_of=lambda run: settings.threshold_of(Briefing.of(run)),
        curve=lines and _chart(lines, "rate (%)", "test runs", 100 * scores["calibration"]["far"]),
        charts=_training_charts(training),
        examples=_examples(runs, predictions),
    )
    write_text(path, page, private=True)
