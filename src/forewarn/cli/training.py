"""`forewarn quickstart` and `forewarn train`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.cli.common import print_json, print_scores
from forewarn.cli.options import AsJson, DryRun, Overrides, option, out_option
from forewarn.router.training.recipe import load_judge_recipe
from forewarn.training.recipe import BaseRecipe, load_recipe

app = typer.Typer(help="Train an auditor, one stage at a time, or a judge.", no_args_is_help=True)

Config = Annotated[str, option("A recipe's YAML file, or a shipped recipe's name.")]
Out = Annotated[Path | None, out_option("The run's folder. Default: runs/RECIPE/STAGE.")]
Resume = Annotated[bool, option("Go on with the run in --out.", "--resume")]


def quickstart(
    overrides: Overrides = None,
    out: Annotated[Path | None, out_option("Default: runs/quickstart, or runs/smoke.")] = None,
    config: Config = "small",
    smoke: Annotated[bool, option("The same stages on very little data.", "--smoke")] = False,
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


def _print_plan(plan: Any, stages: list[dict[str, Any]], recipe: BaseRecipe, folder: Path) -> None:
    from forewarn.training.estimate import refuse_unfit

    print_json(plan)
    refuse_unfit(stages, recipe, folder)


def _add_stage(stage: str, summary: str) -> None:
    @app.command(stage, help=summary)
    def train(
        overrides: Overrides = None,
        config: Config = "small",
        out: Out = None,
        resume: Resume = False,
        dry_run: DryRun = False,
    ) -> None:
        recipe = load_recipe(config, overrides or ())
        code = vars(import_module(f"forewarn.training.{stage}.train"))
        if dry_run:
            _print_plan(plan := code[f"plan_{stage}"](recipe), [plan], recipe, out or Path("runs"))
        else:
            log.info(f"The trained model is in {code[f'train_{stage}'](recipe, out, resume)}")


_add_stage("bppo", "Stage 1: boundary-pair preference optimisation (BPPO).")
_add_stage("grpo", "Stage 2: reward fine-tuning (GRPO) from stage 1, or from grpo.start=FOLDER.")


@app.command()
def judge(
    overrides: Overrides = None,
    config: Config = "small",
    out: Annotated[Path, out_option("The run's folder, which then loads as a judge.")] = Path("runs/judge"),
    resume: Resume = False,
    dry_run: DryRun = False,
) -> None:
    """The router's judge: preference training, reward fine-tuning and calibration."""
    recipe = load_judge_recipe(config, overrides or ())
    from forewarn.router.training.train import plan_judge, train_judge

    if dry_run:
        _print_plan(plans := plan_judge(recipe), [*plans.values()], recipe, out)
    else:
        train_judge(recipe, out, resume)
