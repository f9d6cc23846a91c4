"""`debug` and `eval debugger`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from forewarn.auditor import Auditor
from forewarn.auditor.auditor import as_auditor
from forewarn.base.errors import InputError
from forewarn.base.files.storage import located
from forewarn.cli.common import print_json, printable, refuse_overwrite
from forewarn.cli.gate_options import ChatChoice, RequestOptions
from forewarn.cli.model_options import expands
from forewarn.cli.options import (
    REPLIES,
    AnswerTokens,
    AsJson,
    Cache,
    FileFormat,
    Limit,
    RunTokens,
    Seed,
    Timeout,
    option,
    out_option,
)
from forewarn.debugger import Case, Debugger, Edit, Investigation, debug_cases
from forewarn.debugger.advisers import with_text
from forewarn.debugger.job import LABELS_FILE, RESULTS_FILE, failed_cases, load_team, stream_cases

TeamName = Annotated[str | None, option("file.py:name, which returns the team's `replayable(...)`.")]
MaxCalls = Annotated[int, option("The most calls of agents and the adviser, for each run.", min=1)]


@dataclass(frozen=True)
class DebuggerChoice:
    model: Annotated[str | None, option("An auditor, whose riskiest steps are the hypotheses.")] = None
    base_url: Annotated[str | None, option("A vLLM server that runs the auditor.")] = None
    top: Annotated[int, option("How many of the likeliest steps to test.", min=1)] = 3
    adviser: Annotated[str | None, option("A chat model that writes edits. It can replace --model.")] = None
    adviser_url: Annotated[str | None, option("The adviser's server.")] = None
    max_calls: MaxCalls = 2000
    at_once: Annotated[int, option("How many replays run at a time.", min=1)] = 4
    max_run_tokens: RunTokens = 6000
    max_answer_tokens: AnswerTokens = 1024
    timeout: Timeout = 120
    options: RequestOptions = None
    cache: Cache = REPLIES
    seed: Seed = 0

    def load(self) -> Debugger:
        calls = ChatChoice(timeout=self.timeout, options=self.options, cache=self.cache)
        chat = calls.chat_model(self.adviser, self.adviser_url) if self.adviser else None
        auditor = (
            Auditor.load(self.model, base_url=self.base_url, timeout=self.timeout) if self.model else None
        )
        limits = (self.max_run_tokens, self.max_answer_tokens)
        return Debugger(auditor, chat, self.top, self.max_calls, self.at_once, self.seed, *limits)


def _own_edits(
    cases: list[Case], step: int | None, instruction: str | None, replace: str | None
) -> list[Edit]:
    if step is None:
        if instruction is not None or replace is not None:
            raise InputError("--instruction and --replace need --step")
        return []
    if len(cases) > 1 or (instruction is not None and replace is not None):
        raise InputError(
            "--step tests one edit of one run; give --run, and --instruction or --replace but not both"
        )
    if step >= len(steps := cases[0].run.steps):
        raise InputError(f"there is no step {step}: the run has {len(steps)} steps")
    if replace is None:
        if instruction is None:
            return [Edit(step=step, kind="redo")]
        with located("--instruction"):
            return [Edit(step=step, kind="instruction", instruction=instruction)]
    if (message := with_text(steps[step], replace)) is None:
        raise InputError(
            f"step {step} calls a tool, so --replace takes one call's arguments as a JSON object"
        )
    return [Edit(step=step, kind="replace", message=message)]


@expands("choice", DebuggerChoice)
def debug(
    sources: Annotated[list[str], typer.Argument(help="Checkpoint folders, or any importable runs.")],
    choice: DebuggerChoice,
    team: TeamName = None,
    run: Annotated[list[str] | None, option("Only the run with this id. Repeat it.")] = None,
    limit: Limit = None,
    step: Annotated[int | None, option("Redo this step, or apply your edit to it.", min=0)] = None,
    instruction: Annotated[str | None, option("What to tell the agent of --step.")] = None,
    replace: Annotated[str | None, option("--step's new message, or its arguments as JSON.")] = None,
    out: Annotated[Path, out_option("The folder for the branches and labels.")] = Path("runs/debug"),
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Find a failed run's decisive step by editing it and replaying. The same command resumes."""
    refuse_overwrite([out / RESULTS_FILE, out / LABELS_FILE], sources)
    cases = failed_cases(list(stream_cases(sources, file_format)), run or ())[:limit]
    edits = _own_edits(cases, step, instruction, replace)
    replayable, debugger = load_team(team) if team else None, choice.load()
    settings = f"{choice} {team} {debugger.auditor and as_auditor(debugger.auditor).version}"
    results = []
    for found in debug_cases(debugger, cases, replayable, edits, out, settings):
        results.append(found)
        if not as_json:
            print(*map(printable, _finding(found)), sep="\n", flush=True)
    if as_json:
        print_json([found.model_dump() for found in results])
        return
    labelled = sum(found.is_verified for found in results)
    print(
        f"{labelled} of {len(results)} runs got a label, in {out / LABELS_FILE}. "
        f"See the branches: forewarn view {out}"
    )


def _finding(found: Investigation) -> list[str]:
    label = found.label
    headline = (
        f"step {label.step} is the cause, verified by replay. {label.reason}"
        if label and found.is_verified
        else "no step is verified." + (f" The best guess is step {label.step}." if label else "")
    )
    lines = [f"{found.run.id}: {headline}"]
    if len(found.trials) > 1:
        lines.append(f"  Trials begin at steps {', '.join(map(str, found.trials))}.")
    for hypothesis in found.hypotheses:
        risk = "" if hypothesis.risk is None else f"risk {hypothesis.risk:.6g}"
        why = ", ".join(filter(None, [risk, hypothesis.reason[:160]])) or "your edit"
        lines.append(f"  Step {hypothesis.step} by {hypothesis.agent}: {why}")
        for experiment in hypothesis.experiments:
            edit = experiment.edit
            text = (edit.message.as_text() if edit.message else edit.instruction)[:100]
            outcome = f"{experiment.verdict}: {experiment.conclusion}" if experiment.verdict else "unverified"
            lines.append(f"    {edit.kind}{f' {text!r}' if text else ''} -> {outcome}")
    return lines + [f"  {note}" for note in found.notes]


@expands("choice", DebuggerChoice)
def evaluate_debugger(
    choice: DebuggerChoice,
    limit: Annotated[int, option("How many failed practice runs.", min=1)] = 200,
    as_json: AsJson = False,
) -> None:
    """Score the debugger on failed practice runs."""
    from forewarn.debugger.evaluation import debugger_bench

    scores: dict[str, Any] = debugger_bench(choice.load(), limit)
    if as_json:
        print_json(scores)
        return
    for name, value in scores.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key} {item}" for key, item in value.items())
        if name not in ("notes", "simulated"):
            print(f"{name}: {value}".replace("_", " ").replace("'", ""))
    print(*scores["notes"], sep="\n")
