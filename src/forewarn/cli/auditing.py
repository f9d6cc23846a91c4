"""Commands that use an auditor: audit, score, calibrate and eval."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from forewarn.auditor.calibration import CalibrationWarning, checked_promise
from forewarn.auditor.folder import is_judge, settings_file
from forewarn.auditor.traffic import NEW_PROMPT, NEW_TOOL
from forewarn.base.errors import InputError
from forewarn.base.extras import require
from forewarn.base.files.storage import exclusive_folder
from forewarn.cli.common import end_if_breached, print_scores, refuse_overwrite
from forewarn.cli.model_options import BaseUrl, ModelChoice, ServedName, StepTokens, chooses_model
from forewarn.cli.options import (
    AsJson,
    FailIf,
    FileFormat,
    Output,
    Sources,
    Split,
    option,
    out_option,
    read_rate,
)
from forewarn.evaluation.limits import Limit
from forewarn.runs import read_runs

_PERCENTAGES = (
    "far",
    "on_time_f1",
    "exact_f1",
    "step_accuracy",
    "alarms_on_failures",
    "alarms_on_successes",
    "steps_saved",
)
Reasons = Annotated[bool, option("Generate a reason for each alarm, which is slower.", "--reasons")]
PromiseKind = Annotated[str | None, option("bound or expected. Default: the auditor's, else bound.")]


@chooses_model
def audit(
    sources: Sources,
    model: ModelChoice,
    output: Output = Path("predictions.jsonl"),
    reasons: Reasons = False,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Audit runs step by step. The same command resumes an interrupted audit."""
    from forewarn.evaluation import metrics, predictions, tables

    refuse_overwrite([output], sources)
    runs = read_runs(*sources, file_format=file_format)
    auditor = model.load()
    with warnings.catch_warnings():
        # They are gathered below, where the runs that an earlier audit finished count too.
        warnings.filterwarnings("ignore", f".*({NEW_TOOL}|{NEW_PROMPT})", CalibrationWarning)
        scores = metrics.score(found := predictions.audit_runs(auditor, runs, output, reasons))
    if held := auditor.settings.calibration:
        alarms = auditor.settings.with_alarms((run, own.risks) for run, own in zip(runs, found, strict=True))
        changes = auditor.traffic.warnings(alarms) if auditor.traffic else []
        scores["warnings"] = changes + tables.domain_warnings(scores, held.far)
    uncalibrated = auditor.needs_calibration
    notes = ["The auditor is not calibrated; see `forewarn calibrate`."] if uncalibrated else []
    print_scores(
        scores | {"calibration": auditor.settings.model_dump()["calibration"], "notes": notes}, as_json
    )


def score(
    file: Annotated[Path, typer.Argument(help="A predictions file.")],
    as_json: AsJson = False,
    against: Annotated[Path | None, option("Other predictions for the same runs, to compare with.")] = None,
    fail_if: FailIf = None,
) -> None:
    """Exact-F1, on-time F1, FAR, step accuracy and ASS of a predictions file."""
    from forewarn.evaluation import metrics, predictions, tables

    limits = [Limit.read(text, _PERCENTAGES, ["ass"]) for text in fail_if or ()]
    scores = metrics.score(own := predictions.read_for_scoring(file))
    if against:
        scores["difference"] = gains = metrics.difference(own, predictions.read_for_scoring(against))
        scores["notes"] = [f"Against {against}, with paired 95% intervals: {tables.difference_line(gains)}."]
    print_scores(scores, as_json, ("by_paper_domain", "by_domain"))
    end_if_breached(limits, scores)


def calibrate(
    model: Annotated[Path, option("An auditor's or judge's folder, a hosted model, or file.py:Name.")],
    sources: Annotated[list[str] | None, typer.Argument(help="Default: the last calibration's runs.")] = None,
    far: Annotated[str, option("The most successful runs that may get an alarm: 0.05 or 5%.")] = "0.05",
    file_format: FileFormat = None,
    max_step_tokens: StepTokens = None,
    base_url: BaseUrl = None,
    served_name: ServedName = None,
    high_routed_low: Annotated[str, option("For a judge: the most High scenes sent low.")] = "0.01",
    promise: PromiseKind = None,
    out: Annotated[Path | None, out_option("Where code or a hosted model keeps its threshold.")] = None,
) -> None:
    """Set an auditor's threshold from held-out successful runs, or a judge's from held-out debates."""
    if sources and model.is_dir() and (stored := settings_file(str(model))) and is_judge(stored):
        from forewarn.router.calibration import calibrate_judge
        from forewarn.router.config import JudgeConfig

        if far != "0.05":
            raise InputError("--far is for an auditor; give a judge --high-routed-low")
        if promise or out:
            raise InputError("--promise and --out are for an auditor; leave them out")
        limit = read_rate(high_routed_low, "--high-routed-low")
        config = JudgeConfig(model=str(model), base_url=base_url, served_name=served_name)
        judge = calibrate_judge(config, sources, limit)
        print(f"Threshold {judge.threshold:.6g}: {judge.statement}")
        return
    from forewarn.pipelines import calibrate as pipeline

    loading = {"max_step_tokens": max_step_tokens, "base_url": base_url, "served_name": served_name}
    if sources:
        if high_routed_low != "0.01":
            raise InputError("--high-routed-low is for a judge; give an auditor --far")
        rate, kind = read_rate(far), None if promise is None else checked_promise(promise)
        runs = read_runs(*sources, file_format=file_format)
        settings = pipeline.calibrate(model, runs, rate, promise=kind, out=out, **loading)
    else:
        if any((file_format, *loading.values(), promise, out, high_routed_low != "0.01")):
            raise InputError("without a file of runs, only --far can change; give held-out successful runs")
        settings = pipeline.set_rate(model, read_rate(far))
    print(f"Threshold {settings.threshold:.6g}: {settings.calibration and settings.calibration.statement}")


@chooses_model
def evaluate_auditor(
    model: ModelChoice,
    sources: Annotated[list[str] | None, typer.Argument(help="Default: the split of --data.")] = None,
    data: Annotated[str | None, option("A folder of splits. Default: the model's training data.")] = None,
    split: Split = "test",
    out: Annotated[Path, out_option("The folder for the results.")] = Path("runs/evaluation"),
    far: Annotated[str | None, option("Calibrate for this rate, for this evaluation only.")] = None,
    promise: PromiseKind = None,
    reasons: Reasons = False,
    as_json: AsJson = False,
) -> None:
    """Score an auditor or a checkpoint. The same command resumes an interrupted evaluation."""
    require("learn", "jinja2", "matplotlib")
    from forewarn.pipelines.evaluate import evaluate, splits_for

    rate = None if far is None else read_rate(far)
    kind = None if promise is None else checked_promise(promise)
    splits = splits_for(model.model, data, required=not sources)
    test = read_runs(*sources) if sources else splits[split]
    auditor = model.load()
    with exclusive_folder(out):
        print_scores(evaluate(auditor, test, splits, out, rate, reasons, kind), as_json)
