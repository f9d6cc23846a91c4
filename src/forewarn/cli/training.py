"""`forewarn quickstart` and `forewarn train`."""

from pathlib import Path
from typing import Annotated

import typer

from forewarn.cli.common import AsJson, print_json, print_scores
from forewarn.errors import InputError
from forewarn.progress import log
from forewarn.training.judge_recipe import load_judge_recipe
from forewarn.training.recipe import load_recipe

app = typer.Typer(help="Train an auditor, one stage at a time, or a judge.", no_args_is_help=True)

Overrides = Annotated[list[str] | None, typer.Argument(help="Settings as key=value, such as bppo.epochs=2.")]
Config = Annotated[str, typer.Option(help="A recipe's YAML file, or a shipped recipe's name.")]
Out = Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/RECIPE/STAGE.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print token counts and a memory estimate, and stop.")
]


def quickstart(
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/quickstart, or runs/smoke.")] = None,
    config: Config = "small",
    smoke: Annotated[bool, typer.Option("--smoke", help="The same stages on very little data.")] = False,
    resume: Resume = False,
    as_json: AsJson = False,
) -> None:
    """Data, both training stages, calibration, evaluation and a report, in one go."""
    if smoke and config != "small":
        raise InputError("--smoke is a recipe of its own; leave out --config")
    recipe = load_recipe("smoke" if smoke else config, overrides or ())
    from forewarn.pipelines.quickstart import quickstart as run_recipe

    print_scores(
        run_recipe(recipe, out or Path("runs/smoke" if smoke else "runs/quickstart"), resume), as_json
    )


@app.command()
def bppo(
    overrides: Overrides = None,
    config: Config = "small",
    out: Out = None,
    resume: Resume = False,
    dry_run: DryRun = False,
) -> None:
    """Stage 1: boundary-pair preference training."""
    recipe = load_recipe(config, overrides or ())
    from forewarn.training.bppo import plan_bppo, train_bppo

    if dry_run:
        print_json(plan_bppo(recipe))
    else:
        log.info(f"Stage 1 is in {train_bppo(recipe, out, resume)}")


@app.command()
def grpo(
    overrides: Overrides = None,
    config: Config = "small",
    out: Out = None,
    resume: Resume = False,
    dry_run: DryRun = False,
) -> None:
    """Stage 2: reward fine-tuning from stage 1, which grpo.start=FOLDER names."""
    recipe = load_recipe(config, overrides or ())
    from forewarn.training.grpo import plan_grpo, train_grpo

    if dry_run:
        print_json(plan_grpo(recipe))
    else:
        log.info(f"Stage 2 is in {train_grpo(recipe, out, resume)}")


@app.command()
def judge(
    overrides: Overrides = None,
    config: Config = "small",
    out: Annotated[Path, typer.Option(help="The run's folder, which then loads as a judge.")] = Path(
        "runs/judge"
    ),
    resume: Resume = False,
    dry_run: DryRun = False,
) -> None:
    """The router's judge: preference training, reward fine-tuning and calibration."""
    recipe = load_judge_recipe(config, overrides or ())
    from forewarn.pipelines.train_judge import plan_judge, train_judge

    if dry_run:
        print_json(plan_judge(recipe))
    else:
        train_judge(recipe, out, resume)


@app.command()
def speed(
    overrides: Overrides = None,
    config: Config = "small",
    tasks: Annotated[int, typer.Option(min=1, help="How many failed runs give the pairs.")] = 16,
) -> None:
    """Time stage 1 against TRL's stock DPOTrainer on the same pairs."""
    recipe = load_recipe(config, overrides or ())
    from forewarn.pipelines.pair_speed import pair_speed

    print_json(pair_speed(recipe, tasks))


@app.command()
def gpu_check(
    overrides: Overrides = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="Use a tiny model, which needs no GPU.")] = False,
) -> None:
    """Take a random-weight model of the 7B shape through both stages, and print speed and memory."""
    from forewarn.pipelines.gpu_check import gpu_check as check

    print_json(check(tiny, overrides or ()))
