"""`rectify`, `eval rectifier` and `eval checker`."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.cli.common import print_json, print_result, print_table, refuse_overwrite
from forewarn.cli.gate_options import ChatChoice, EmbeddingModel, EmbeddingUrl, GateChoice
from forewarn.cli.model_options import expands
from forewarn.cli.options import (
    AnswerTokens,
    AsJson,
    BaseUrl,
    FileFormat,
    Limit,
    Output,
    Seed,
    Sources,
    option,
    out_option,
)
from forewarn.evaluation.intervals import told_change
from forewarn.rectifier import Gate, Pool
from forewarn.rectifier.evaluation.scores import report_cut, report_unjudged, summary
from forewarn.rectifier.gate import MODES, load_gate_config
from forewarn.rectifier.indicators import STARTER
from forewarn.rectifier.inspectors import ByIndicators
from forewarn.runs import read_runs, write_runs
from forewarn.teams.problems import Problem, read_problems

_PRACTICE_TASKS = 320


def _problems(path: Path, limit: int | None) -> list[Problem]:
    # A line for each rejection would bury the progress, and the runs record them all.
    log.getChild("monitor").setLevel(logging.ERROR)
    problems = read_problems(path)[:limit]
    if any(problem.kind in ("number", "expression") for problem in problems):
        import math_verify  # noqa: F401  A missing extra should fail before any model is paid.
    return problems


def _was_typed(context: typer.Context, setting: str) -> bool:
    source = context.get_parameter_source("max_check_tokens" if setting == "max_answer_tokens" else setting)
    return source is not None and source.name != "DEFAULT"


def _gate(choice: GateChoice, auditor: str | None = None, pool: str | None = None, **settings: Any) -> Gate:
    return Gate(
        auditor=choice.open_auditor(auditor) if auditor else None,
        pool=choice.open_pool(pool) if pool else None,
        **settings,
    )


@expands("choice", GateChoice)
def rectify(
    context: typer.Context,
    tasks: Annotated[Path, typer.Argument(help="Maths or code tasks, as JSON, JSON Lines or Parquet.")],
    model: Annotated[str, option("The solvers' chat model. It is the checker too, unless one is given.")],
    choice: GateChoice,
    base_url: BaseUrl = None,
    output: Output = Path("rectified.jsonl"),
    mode: Annotated[str, option(f"{', '.join(MODES)}, or none for no gate.")] = "indicators",
    auditor: Annotated[str | None, option("An auditor's folder, or the address of `forewarn serve`.")] = None,
    gate_config: Annotated[
        str | None, option("A gate's YAML file, or a name in configs/rectifier.", "--gate")
    ] = None,
    min_messages: Annotated[int, option("The team restarts if fewer survive.", min=0)] = 1,
    restarts: Annotated[int, option("The most restarts for a task.", min=0)] = 1,
    on_unjudged: Annotated[str, option("continue or reject, when a check fails to run.")] = "continue",
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Run a team of solvers on a task file, behind the gate. The same command resumes after a kill."""
    refuse_overwrite([output], [str(tasks)])
    if output.is_dir():
        raise InputError(f"{output} is a folder; give a file name")
    if mode not in (*MODES, "none"):
        raise InputError(f"no mode {mode!r}; choose from {', '.join(MODES)}, none")
    if mode == "none" and (auditor or choice.pool or choice.checker):
        raise InputError("--mode none uses no --auditor, --pool or --checker; leave them out")
    if gate_config and (mode != "indicators" or auditor or choice.pool or choice.checker):
        raise InputError("--gate names the gate's parts; leave out --mode, --auditor, --pool and --checker")
    problems, agents, gate = _problems(tasks, limit), choice.chat_model(model, base_url), None
    team = choice.team(agents)
    settings: dict[str, Any] = {
        "top_k": choice.top_k,
        "retries": choice.retries,
        "min_messages": min_messages,
        "restarts": restarts,
        "screen_risk": choice.screen_risk,
        "on_unjudged": on_unjudged,
        "max_run_tokens": choice.max_run_tokens,
        "max_answer_tokens": choice.max_check_tokens,
    }
    if gate_config:
        filed = load_gate_config(gate_config).model_dump(exclude_none=True)
        typed = {key: value for key, value in settings.items() if _was_typed(context, key)}
        checker, url = filed.pop("model", None), filed.pop("base_url", None)
        parts: dict[str, Any] = {"model": checker and choice.chat_model(checker, choice.checker_url or url)}
        gate = _gate(choice, **filed | typed | parts)
    elif mode != "none":
        checker = None if mode == "auditor" else agents
        if choice.checker or choice.checker_url:
            checker = choice.chat_model(choice.checker or model, choice.checker_url or base_url)
        gate = _gate(choice, auditor, choice.pool, mode=mode, model=checker, **settings)
    if not choice.run_code and any(problem.kind == "code" for problem in problems):
        log.warning("warning: code is not graded; add --run-code to run it")
    write_runs(output, runs := team.solve(problems, gate))
    figures = summary(runs)
    report_cut(runs, str(output))
    report_unjudged(runs, str(output))
    if as_json:
        print_json(figures)
        return
    graded = len(runs) - figures["ungraded"]
    solved = sum(run.outcome == "success" for run in runs)
    print(
        f"{output}: {solved} of {graded} solved, {figures['ungraded']} not graded, "
        f"{figures['errors']} too long for the model"
    )
    if together := figures.get("collaboration"):
        print(
            "A first proposal was right in {best_proposal:g}% of the tasks. The team kept one in {kept:g}%, "
            "lost it in {lost:g}%, and improved on them all in {improved:g}%".format(**together)
        )
    if figures["messages"]:
        print(
            "{messages} messages: {retry_depth:.2f} retries and {calls_per_message} checking calls each, "
            "{rejection_rate}% rejected, {unjudged_messages} unjudged. {restarts} restarts, and "
            "{runs_silenced} runs in which too few survived".format(**figures)
        )


@expands("choice", GateChoice)
def evaluate_rectifier(
    choice: GateChoice,
    model: Annotated[str | None, option("An auditor's folder, or the address of `forewarn serve`.")] = None,
    tasks: Annotated[Path | None, option("Tasks for a team of solvers. Default: the practice teams.")] = None,
    team_model: Annotated[str | None, option("The solvers' model.")] = None,
    team_url: Annotated[str | None, option("The solvers' server.")] = None,
    arm: Annotated[list[str] | None, option("Run only these of the optional arms. Repeat it.")] = None,
    limit: Limit = None,
    out: Annotated[Path | None, out_option("A folder for each arm's runs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare gates with no gate and with blind retries, on the same tasks and seeds."""
    from forewarn.rectifier.evaluation.benchmark import Comparison, Play, PracticeTasks

    if (tasks is None) != (team_model is None):
        raise InputError("--tasks and --team-model go together; give both, or neither for the practice teams")
    if not choice.checker and (choice.pool or choice.checker_url):
        raise InputError("--pool and --checker-url are for a checking model; name it with --checker")
    if out:
        refuse_overwrite(list(out.glob("*.jsonl")), [str(tasks)] if tasks else [])
        out.mkdir(parents=True, exist_ok=True)
    checking = choice.chat_model(choice.checker, choice.checker_url) if choice.checker else None
    play: Play
    if tasks and team_model:
        problems, team = _problems(tasks, limit), choice.team(choice.chat_model(team_model, team_url))
        for problem in problems:
            if not choice.run_code if problem.kind == "code" else problem.answer is None:
                remedy = "add --run-code" if problem.kind == "code" else "give it an answer"
                raise InputError(f"task {problem.id} cannot be graded; {remedy}")
        play = partial(team.solve, problems)
    else:
        play = PracticeTasks(limit or _PRACTICE_TASKS, choice.seed, checking)
    if checking:
        checking.load()
    comparison = Comparison(
        choice.open_auditor(model) if model else None,
        ByIndicators(checking, None, choice.max_run_tokens, choice.max_check_tokens) if checking else None,
        choice.open_pool(choice.pool or STARTER) if checking else None,
        choice.top_k,
        choice.retries,
        choice.screen_risk,
        choice.seed,
    )
    print_result(comparison.run(play, arm or (), out), as_json, _print_arms)


def _print_arms(result: dict[str, Any]) -> None:
    rows = {}
    for name, arm in result["arms"].items():
        change = arm["against_ungated"]
        gained = told_change(change)
        costs = (
            [f"{arm[key]:.2f}" for key in ("calls_per_message", "retry_depth", "rejection_rate")]
            if arm["messages"]
            else []
        )
        rest = [gained, change["saved"], change["harmed"], *costs, arm.get("unjudged_messages", "")]
        rows[name] = [f"{arm['success']:.1f}", *map(str, rest if name != "ungated" else ())]
    print_table(
        ["Success", "Change (95%)", "Saved", "Harmed", "Calls", "Retries", "Rejected", "Unjudged"], rows
    )
    print(
        f"{result['tasks']} tasks. Calls and retries are for a message; success and rejections are percent."
    )
    if teams := {
        name: arm["collaboration"] for name, arm in result["arms"].items() if "collaboration" in arm
    }:
        keys = ("best_proposal", "gain", "kept", "improved", "lost")
        print_table(
            ["Best first proposal", "Team's gain", "Kept", "Improved", "Lost"],
            {name: [f"{own[key]:.1f}" for key in keys] for name, own in teams.items()},
        )
    print(*result["notes"], sep="\n")


@expands("chat", ChatChoice)
def evaluate_checker(
    sources: Sources,
    model: Annotated[str, option("The chat model that checks a draft against indicators.")],
    chat: ChatChoice,
    base_url: BaseUrl = None,
    pool: Annotated[str | None, option("A pool's file, or starter. Default: one general check.")] = None,
    top_k: Annotated[int, option("Indicators checked for each draft.", min=1)] = 5,
    limit: Annotated[int, option("How many drafts to check. Half of them are wrong.", min=2)] = 40,
    embedding_model: EmbeddingModel = None,
    embedding_url: EmbeddingUrl = None,
    max_answer_tokens: AnswerTokens = 512,
    seed: Seed = 0,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Test a checker on drafts that are known to be wrong or sound, before you gate a team with it."""
    from forewarn.rectifier.evaluation.checker import checker_bench, known_drafts

    drafts = known_drafts(read_runs(*sources, file_format=file_format), limit, seed)
    checker = chat.chat_model(model, base_url)
    known = Pool.load(pool, embedding_model, embedding_url) if pool else None
    gate = Gate(
        model=checker,
        pool=known,
        top_k=top_k,
        max_run_tokens=chat.max_run_tokens,
        max_answer_tokens=max_answer_tokens,
    )
    print_result(checker_bench(gate, drafts, checker), as_json, _print_checker)


def _print_checker(result: dict[str, Any]) -> None:
    print(
        "{right} of {drafts} drafts are judged rightly: {accuracy:.0f}% ({accuracy_interval[0]:.0f} to "
        "{accuracy_interval[1]:.0f}). It flags {wrong_flagged:.0f}% of the wrong ones and "
        "{sound_flagged:.0f}% of the sound ones. {unjudged} are unjudged, and {contradictions} rationales "
        "contradict their flags.".format(**result),
        *result["notes"],
        sep="\n",
    )
