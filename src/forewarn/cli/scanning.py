"""`forewarn scan`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from forewarn.base.errors import InputError
from forewarn.base.extras import require
from forewarn.checks.rules import Rules
from forewarn.cli.common import end_if_breached, listed_names, print_result, printable
from forewarn.cli.model_options import ModelChoice, OptionalModelChoice, expands
from forewarn.cli.options import AsJson, FailIf, FileFormat, SourcesOrSample, WritingTools, option, out_option
from forewarn.evaluation.limits import Limit
from forewarn.runs.sample import sample_sources

_PRINTED = 10


@expands("model", OptionalModelChoice)
def scan(
    model: ModelChoice,
    sources: SourcesOrSample = None,
    out: Annotated[Path, out_option("The folder for the page and the findings.")] = Path("runs/scan"),
    by: Annotated[str | None, option("Compare by a field, as in model or version=v1, or by file.")] = None,
    rules: Annotated[Path | None, option("A Python file of your own checks, to try on these runs.")] = None,
    writes: WritingTools = None,
    fail_if: FailIf = None,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Say what goes wrong in your runs. It needs no model and no labels."""
    require("learn", "jinja2")
    from forewarn.pipelines import scan as pipeline
    from forewarn.scanning import Scanner
    from forewarn.scanning.comparison import Groups

    own_rules = Rules.read(rules) if rules else None
    scanner = Scanner(own_rules, listed_names(writes), model.load() if model.model else None)
    limits = [
        Limit.read(text, pipeline.limited_names(scanner), [pipeline.REGRESSIONS]) for text in fail_if or ()
    ]
    counts_regressions = any(limit.name == pipeline.REGRESSIONS for limit in limits)
    if counts_regressions and not Groups(by or "").has_stated_baseline:
        raise InputError("regressions are counted from a baseline; add --by file, or --by FIELD=BASELINE")
    summary = pipeline.scan(sources or sample_sources(), out, scanner, by, file_format)
    print_result(summary, as_json, lambda _: print(*map(printable, _lines(summary, out)), sep="\n"))
    end_if_breached(limits, pipeline.figures(summary, scanner))


def _ranged(share: dict[str, float], form: str = ".1f") -> str:
    return f"({share['low']:{form}} to {share['high']:{form}})"


def _lines(summary: dict[str, Any], out: Path) -> Iterator[str]:
    counts = "{runs:,} runs: {failed:,} failed, {succeeded:,} succeeded, {unknown:,} with no outcome."
    yield counts.format(**summary)
    yield ""
    yield f"Kinds of finding. {summary['ranking']}" if summary["kinds"] else "The checks found nothing."
    for rank, kind in enumerate(summary["merged_kinds"][:_PRINTED], 1):
        figures = f"in {kind['runs']:,} of the runs, {kind['share']['value']:.1f}% {_ranged(kind['share'])}"
        if difference := kind["difference"]:
            figures = (
                f"in {kind['failed']:,} failed and {kind['succeeded']:,} successful runs, "
                f"{difference['value']:+.1f} points {_ranged(difference, '+.1f')}"
            ) + ", which could be noise" * (not kind["is_clear"])
        yield f"{rank:3}. {kind['kind']}"
        yield f"     {figures}"
    if summary["rules"]:
        yield ""
    for rule in summary["rules"]:
        counts = f"{rule['failed']:,} failed and {rule['succeeded']:,} successful runs"
        if others := len(rule["stopped"]["unknown"]):
            counts += f", and {others:,} with no outcome"
        yield f"{rule['rule']} would have stopped {counts}"
    for group in summary["groups"][1:]:
        yield ""
        yield f"{group['name']}, against {summary['groups'][0]['name']}:"
        yield from _differences(group)
    yield from ("", *summary["notes"], f"Examples and charts: {out / 'report.html'}")


def _differences(group: dict[str, Any]) -> Iterator[str]:
    """The failure rates, and whatever is more than noise."""
    from forewarn.scanning.comparison import FAILURES

    shown = [test for test in group["differences"] if test["is_clear"] or test["what"] == FAILURES]
    for test in shown[:_PRINTED]:
        how = f"on the same {test['shared_tasks']:,} tasks" if test["shared_tasks"] else "not task by task"
        how += f", which leaves out {test['runs_left_out']:,} runs" * bool(test["runs_left_out"])
        noise = "; this could be noise" * (not test["is_clear"])
        yield f"  {test['what']}: from {test['before']:.1f}% to {test['after']:.1f}%, {how}{noise}"
    if len(shown) > _PRINTED:
        yield f"  and {len(shown) - _PRINTED} more"
    if group["blind"]:
        yield f"  Take care: {group['blind']}."
    else:
        yield f"  No {'other ' * any(test['is_clear'] for test in shown)}difference is more than noise."
