"""The top-level commands. A command's module loads only when it is run, which keeps `--help` quick."""

import math
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from forewarn.base.errors import InputError

GO_ON = "repeat the command to go on, with --resume if it trains"
_JOBS = {
    "Start": {
        "scan": ("scanning.scan", "Say what goes wrong in your runs, with no model and no labels."),
        "learn": ("learning.learn", "Learn an auditor from your own runs and their outcomes, on a CPU."),
        "quickstart": ("training.quickstart", "Train a small language model, with no data of your own."),
    },
    "Find errors": {
        "proxy": ("proxying.proxy", "Record and guard an agent, with no change to its code."),
        "audit": ("auditing.audit", "Audit runs step by step."),
        "view": ("viewing.view", "Follow runs and routed questions in a browser."),
        "serve": ("serving.serve", "Serve an auditor or the router over HTTP."),
        "calibrate": ("auditing.calibrate", "Set an auditor's or a judge's threshold."),
    },
    "Prepare data and models": {
        "data": ("data.app", "Import, label and prepare runs and debates."),
        "train": ("training.app", "Train an auditor, one stage at a time, or a judge."),
        "export": ("serving.export", "Write a model that vLLM loads."),
        "launch": ("serving.launch", "Start vLLM engines."),
    },
    "Improve a team": {
        "debug": ("debugging.debug", "Test a suspected step by editing it and replaying."),
        "rectify": ("rectifying.rectify", "Run a team of solvers behind the gate."),
        "indicators": ("indicators.app", "Build and read pools of known error patterns."),
        "loop": ("looping.loop", "Record a team, label it by replay, retrain, and gate it."),
        "route": ("routing.route", "Debate a driving scene, and have the right expert answer."),
    },
    "Measure": {
        "eval": ("evaluating.app", "Measure a method beside its cheap rivals."),
        "score": ("auditing.score", "Score a file of predictions."),
        "speed": ("evaluating.speed", "Time your auditor, or the service under load."),
    },
}
COMMANDS = {name: entry for commands in _JOBS.values() for name, entry in commands.items()}


def load_command(name: str) -> Any:
    module, _, attribute = COMMANDS[name][0].partition(".")
    return as_command(getattr(import_module(f"forewarn.cli.{module}"), attribute), name)


def as_command(found: Any, name: str) -> Any:
    """From a function, or from a typer app that groups several."""
    command: Any
    if isinstance(found, typer.Typer):
        command = typer.main.get_group(found)
    else:
        app = typer.Typer(add_completion=False)
        app.command()(found)
        command = typer.main.get_command(app)
    command.name = name
    for leaf in getattr(command, "commands", {name: command}).values():
        for option in leaf.params:
            option.callback = _check_number
    return command


def _check_number(context: Any, option: Any, value: Any) -> Any:
    """For every option, since a range lets NaN through and a huge number overflows far from here."""
    if isinstance(value, int | float) and not (option.name == "timeout" and value == math.inf):
        largest = 10**9 if isinstance(value, float) else math.inf if option.name == "seed" else sys.maxsize
        if not abs(value) <= largest:
            raise InputError(f"cannot use {option.opts[0]} {value}; give a number up to {largest:,}")
    return value


class LazyGroup(TyperGroup):
    """Lists every command from its summary alone, and imports the one that is run."""

    def __init__(self, **options: Any) -> None:
        options["commands"] = {
            name: TyperCommand(name, help=summary, rich_help_panel=job)
            for job, commands in _JOBS.items()
            for name, (_, summary) in commands.items()
        }
        super().__init__(**options)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        return name, load_command(name) if name else command, rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Here, because typer would end in silence.
            print(f"Interrupted. Finished work is kept; {GO_ON}", file=sys.stderr)
            raise
