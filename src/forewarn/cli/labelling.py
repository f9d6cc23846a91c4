"""The `data` commands that turn outcomes into labels, and check the result."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from forewarn.base.errors import InputError
from forewarn.base.files.storage import write_groups
from forewarn.base.progress import log_counts
from forewarn.base.user_code import call_named
from forewarn.cli.common import print_json, refuse_overwrite
from forewarn.cli.gate_options import ChatChoice
from forewarn.cli.model_options import expands
from forewarn.cli.options import (
    AnswerTokens,
    AsJson,
    BaseUrl,
    DryRun,
    FileFormat,
    Limit,
    Output,
    Seed,
    Sources,
    option,
)
from forewarn.labelling.data_report import check_runs
from forewarn.labelling.faults import MODEL_WRITTEN, RULES
from forewarn.labelling.filtering import KINDS
from forewarn.labelling.filtering import filter_runs as sort_runs
from forewarn.labelling.injection import Injector
from forewarn.labelling.renaming import renamed_copies
from forewarn.labelling.splits import read_splits
from forewarn.labelling.voting import Jury, needs_label, summarise_votes
from forewarn.runs import SAFE, read_runs, write_runs
from forewarn.runs.summary import summary_line
from forewarn.teams import Team
from forewarn.teams.graders import grader


@expands("chat", ChatChoice)
def filter_runs(
    sources: Sources,
    chat: ChatChoice,
    output: Output = Path("safe.jsonl"),
    checker: Annotated[
        str, option("outcome, exact, numeric, math-verify or file.py:name.", "--grader")
    ] = "outcome",
    model: Annotated[str | None, option("A chat model that says whether each step served its goal.")] = None,
    base_url: BaseUrl = None,
    file_format: FileFormat = None,
    max_answer_tokens: AnswerTokens = 1024,
) -> None:
    """Keep the verified safe runs. Recovered, failed and unchecked ones go to files beside them."""
    paths = {"safe": output} | {
        kind: output.with_name(f"{output.stem}.{kind}.jsonl") for kind in KINDS if kind != "safe"
    }
    refuse_overwrite(list(paths.values()), sources)
    is_right = grader(checker)
    judge = chat.chat_model(model, base_url) if model else None
    runs = read_runs(*sources, file_format=file_format)
    groups = sort_runs(runs, is_right, judge, chat.max_run_tokens, max_answer_tokens)
    if len(groups["unknown"]) == len(runs):
        raise InputError(
            f"no run could be checked ({groups['unknown'][0].meta['filter']}); join outcomes with "
            "`data import --labels`, or choose another --grader or --model"
        )
    write_groups({paths[kind]: own for kind, own in groups.items()})
    for kind, own in groups.items():
        print(f"{paths[kind]}: {len(own)} {kind} runs")


def _team(reference: str) -> Team:
    team = call_named(reference)
    if not isinstance(team, Team):
        raise InputError(f"{reference} must give an object with `run`, `snapshot` and `resume`")
    return team


@expands("chat", ChatChoice)
def inject(
    sources: Sources,
    chat: ChatChoice,
    output: Output = Path("injected.jsonl"),
    faults: Annotated[int, option("Failed twins for each safe run, at most.", min=1)] = 3,
    copies: Annotated[int, option("Use this many renamed copies of each safe run in its place.", min=0)] = 0,
    numbers: Annotated[bool, option("Change the copies' numbers and dates too.", "--numbers")] = False,
    kind: Annotated[list[str] | None, option(f"Any of {', '.join(RULES)}, {MODEL_WRITTEN}.")] = None,
    team: Annotated[str | None, option("file.py:name, which makes a team that can resume.")] = None,
    model: Annotated[str | None, option("A chat model that writes faults too.")] = None,
    base_url: BaseUrl = None,
    seed: Seed = 0,
    file_format: FileFormat = None,
    max_answer_tokens: Annotated[
        int | None, option("The most tokens in a model's reply. Default: a little more than the step.", min=8)
    ] = None,
) -> None:
    """Add failed twins of the safe runs. The output holds the runs that were given, or the copies, too."""
    refuse_overwrite([output], sources)
    if numbers and not copies:
        raise InputError("--numbers changes only renamed copies; add --copies N")
    runs, own_team = read_runs(*sources, file_format=file_format), _team(team) if team else None
    if copies:
        safe = {run.id for run in runs if run.true_step == SAFE}
        runs = renamed_copies(runs, copies, seed, numbers)
        log_counts(
            {"safe runs with nothing to rename": len(safe - {run.meta["renamed_from"] for run in runs})}
        )
    kinds = tuple(dict.fromkeys(kind or (*RULES, *([MODEL_WRITTEN] if model else []))))
    writer = chat.chat_model(model, base_url) if model else None
    injector = Injector(
        faults, kinds, seed, own_team, writer, chat.max_run_tokens, reply_tokens=max_answer_tokens
    )
    made = injector.inject(runs)
    write_runs(output, made)
    log_counts(injector.counts)
    print(f"{output}: {summary_line(made)}")


@expands("chat", ChatChoice)
def label(
    sources: Sources,
    chat: ChatChoice,
    model: Annotated[str, option("The chat model that proposes steps.")],
    output: Output = Path("labelled.jsonl"),
    judge: Annotated[
        list[str] | None, option("A chat model that votes. Default: --model, 3 times.", "--voter")
    ] = None,
    candidates: Annotated[int, option("The most steps that are proposed for a run.", min=1)] = 3,
    limit: Limit = None,
    base_url: BaseUrl = None,
    max_answer_tokens: AnswerTokens = 512,
    dry_run: DryRun = False,
    file_format: FileFormat = None,
) -> None:
    """Label natural failures by a vote of models. The same command resumes an interrupted job."""
    refuse_overwrite([output], sources)
    runs = read_runs(*sources, file_format=file_format)
    if not (failed := [run for run in runs if needs_label(run)][:limit]):
        raise InputError("no run is a natural failure; give runs whose outcome is `failure`")
    seats = judge or [model] * 3
    models = {name: chat.chat_model(name, base_url) for name in {model, *seats}}
    panel = Jury(
        models[model], [models[name] for name in seats], candidates, chat.max_run_tokens, max_answer_tokens
    )
    if dry_run:
        print_json(panel.estimate(failed))
        return
    labelled = {run.id: run for run in panel.proposer.each(panel.label, failed, "label")}
    write_runs(output, (labelled.get(run.id, run) for run in runs))
    summary = summarise_votes(list(labelled.values()))
    totals = {name: sum(getattr(own, name) for own in models.values()) for name in ("calls", "unread", "cut")}
    print_json(summary | totals)
    skipped = Counter(filter(None, (run.meta["labelling"].get("skipped") for run in labelled.values())))
    log_counts({f"runs skipped: {cause}": count for cause, count in skipped.most_common(5)})
    if summary["skipped"] == len(labelled):
        raise InputError(f"every run was skipped: {next(iter(skipped))}")
    if totals["cut"] and not summary["labelled"]:
        raise InputError(
            f"nothing was labelled, and {totals['cut']} of {totals['calls']} replies were cut at "
            f"{max_answer_tokens} tokens before they answered; raise --max-answer-tokens"
        )


def check(sources: Sources, file_format: FileFormat = None, as_json: AsJson = False) -> None:
    """Tell whether the runs can teach anything: balance, duplicates, leaks between splits, and shortcuts."""
    folder = Path(sources[0])
    if len(sources) == 1 and (folder / "train.jsonl").is_file():
        # The same id in two splits is one of the leaks to report, so ids get their split's name.
        runs = [
            run.model_copy(update={"id": f"{name}/{run.id}", "split": name})
            for name, own in read_splits(folder).items()
            for run in own
        ]
    else:
        runs = read_runs(*sources, file_format=file_format)
    report = check_runs(runs)
    if as_json:
        print_json(report)
        return
    print(summary_line(runs))
    if positions := report["error_positions"]:
        step = max(positions, key=positions.get)
        share = positions[step] / report["failed"]
        print(
            f"Errors are at steps {min(positions)} to {max(positions)}, most often at {step} ({share:.0%})."
        )
    if shortcuts := report["shortcuts"]:
        scores = ", ".join(f"{name} {auc:.2f}" for name, auc in shortcuts["auc"].items() if auc is not None)
        print(f"AUC of cheap predictors, where 0.5 is chance: {scores}")
    print(*report["notes"], *(report["warnings"] or ["No problem was found."]), sep="\n")
