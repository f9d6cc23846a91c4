"""`forewarn learn`."""

import sys
from pathlib import Path
from typing import Annotated

from forewarn.auditor import Auditor
from forewarn.auditor.folder import read_settings
from forewarn.base.errors import InputError
from forewarn.base.extras import require
from forewarn.base.progress import log
from forewarn.checks.rules import Rules
from forewarn.cli.common import listed_names, print_scores
from forewarn.cli.model_options import BaseUrl, ServedName
from forewarn.cli.options import (
    AsJson,
    FileFormat,
    SourcesOrSample,
    WritingTools,
    option,
    out_option,
    read_rate,
)
from forewarn.runs.effects import Writes
from forewarn.runs.importers import stream_runs
from forewarn.runs.references import labelled_by_reference
from forewarn.runs.sample import sample_sources
from forewarn.scorers.language.hosted import HOSTED

_FAR = "The expected share of successful runs with an alarm. Default: that of the auditor in --out, or 5%."


def second_scorer(folder: Path | None, base_url: str | None, served_name: str | None) -> Auditor | None:
    """The language model of `--model`, which a cascade asks about its doubtful steps."""
    if folder is None:
        if base_url or served_name:
            raise InputError("--base-url and --served-name are for a language model; add --model")
        return None
    settings = read_settings(str(folder)) if folder.is_dir() else None
    if base_url and not folder.is_dir():
        model = Auditor.load(folder, "think", base_url=base_url, served_name=served_name)
        if model.scorer.graded:
            return model
    elif (
        settings
        and (settings.scorer == HOSTED or settings.is_language_model)
        and not settings.answers_yes_or_no
    ):
        return Auditor.load(folder, base_url=base_url, served_name=served_name)
    raise InputError(
        f"{folder} is not a trained `stream` auditor's folder; make one with `forewarn train`, "
        "or add --base-url for a hosted model"
    )


def learn(
    sources: SourcesOrSample = None,
    out: Annotated[Path, out_option("A folder for the auditor and its report.")] = Path("runs/learned"),
    far: Annotated[str | None, option(_FAR)] = None,
    outcomes_only: Annotated[bool, option("Learn without step labels.", "--outcomes-only")] = False,
    rules: Annotated[Path | None, option("A Python file of your own checks.")] = None,
    writes: WritingTools = None,
    model: Annotated[Path | None, option("A trained or hosted model, for the doubtful steps.")] = None,
    base_url: BaseUrl = None,
    served_name: ServedName = None,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Learn a calibrated auditor from runs with outcomes, on a CPU."""
    require("learn", "lightgbm", "jinja2", "matplotlib")
    from forewarn.pipelines import learn as pipeline

    rate, own_rules = None if far is None else read_rate(far), Rules.read(rules) if rules else None
    pipeline.refuse_used(out)
    listed = listed_names(writes)
    runs = pipeline.enough_runs(
        stream_runs(
            *(sources or sample_sources()),
            file_format=file_format,
            amend=lambda run: labelled_by_reference(run, Writes(listed=listed)) if listed else run,
        )
    )
    second = second_scorer(model, base_url, served_name)
    scores = pipeline.learn(
        runs, out, rate, use_labels=not outcomes_only, rules=own_rules, writes=listed, model=second
    )
    print_scores(scores, as_json)
    if Path(scores["model"]).parent != out:
        log.error(f"failed: the new auditor is clearly worse, so it is set aside as {scores['model']}")
        sys.exit(1)
