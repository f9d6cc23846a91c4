"""`forewarn loop`."""

from pathlib import Path
from typing import Annotated

from forewarn.base.errors import InputError
from forewarn.base.user_code import code_version
from forewarn.cli.common import print_json, print_table
from forewarn.cli.debugging import MaxCalls
from forewarn.cli.options import AsJson, Overrides, option, out_option
from forewarn.cli.training import Config, Resume
from forewarn.debugger import Debugger
from forewarn.debugger.job import load_team
from forewarn.pipelines.team_runs import read_tasks
from forewarn.training.recipe import load_recipe

_LEARNED_SETTINGS = ("far", "seed", "data.shares", "data={shares")
_COLUMNS = {
    "labels": "Labels",
    "on_time_f1": "On-time F1",
    "far": "FAR",
    "success": "Success",
    "net_failures_removed": "Failures removed",
}


def loop(
    team: Annotated[str, option("file.py:name, which returns the team's `replayable(...)`.")],
    tasks: Annotated[Path, option("JSON Lines or CSV, with a `task` and an `answer` for each.")],
    model: Annotated[str | None, option("The auditor to start from. Default: learn one, on a CPU.")] = None,
    overrides: Overrides = None,
    rounds: Annotated[int, option("Each has training tasks of its own.", min=1)] = 2,
    config: Config = "loop",
    out: Annotated[Path, out_option("The folder for recordings, labels and auditors.")] = Path("runs/loop"),
    top: Annotated[int, option("How many steps of a training failure to replay.", min=1)] = 3,
    max_calls: MaxCalls = 2000,
    at_once: Annotated[int, option("How many runs or replays go at a time.", min=1)] = 4,
    resume: Resume = False,
    as_json: AsJson = False,
) -> None:
    """Record a team, label its failures by replay, retrain the auditor, and gate the team with it."""
    recipe = load_recipe(config, overrides or ()).model_copy(update={"model": model or ""})
    known, replayable = read_tasks(tasks), load_team(team)
    from forewarn.pipelines.loop import Loop

    debugger = Debugger(top=top, max_calls=max_calls, at_once=at_once, seed=recipe.seed)
    job = Loop(replayable, recipe, out, debugger, code_version(team))
    if job.is_learned and (
        unused := [key for key in overrides or () if not key.startswith(_LEARNED_SETTINGS)]
    ):
        raise InputError(
            f"the learned scorer has no use for {unused[0]}; leave it out, or give a language --model"
        )
    results = job.run(known, rounds, resume)
    if as_json:
        print_json(results)
        return
    rows = {"No gate": results["ungated"]} | {f"Round {row['round']}": row for row in results["rounds"]}
    rows["Blind retries"] = results["blind_retry"]
    print_table(
        list(_COLUMNS.values()),
        {
            title: ["" if row.get(key) is None else f"{row[key]:.4g}" for key in _COLUMNS]
            for title, row in rows.items()
        },
    )
    print(
        f"{results['ungated']['runs']} test tasks. F1 counts the {results['labelled_test_failures']} "
        f"failures that replay labelled."
    )
    print(*results["notes"], results["recommendation"]["reason"], sep="\n")
