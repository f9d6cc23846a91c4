"""Stage 1's packed pass against TRL's stock DPOTrainer: same pairs, model and updates.

    python eval/training_speed.py

Manual: docs/results.md
"""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from datasets import Dataset
from transformers import PrinterCallback
from trl import DPOConfig

from forewarn.base.errors import InputError
from forewarn.cli import run_script
from forewarn.cli.common import print_json
from forewarn.cli.options import Overrides, option
from forewarn.cli.training import Config
from forewarn.labelling.pairs import boundary_pairs
from forewarn.labelling.splits import by_task
from forewarn.training.bppo.train import build_trainer, stock_row
from forewarn.training.fitting import trainer_arguments
from forewarn.training.packed_trainer import TokenDPOTrainer
from forewarn.training.policy import load_policy
from forewarn.training.recipe import Recipe, load_recipe
from forewarn.training.stage import prepare


def pair_speed(recipe: Recipe, tasks: int) -> dict[str, Any]:
    """One failed run a task, so no two runs share a pass. Only the packed side pays for supervised terms."""
    if recipe.format != "stream":
        raise InputError("only the `stream` format is packed; use a recipe with that format")
    recipe = recipe.model_copy(deep=True)
    recipe.bppo.batch_size, recipe.bppo.epochs, recipe.bppo.max_steps, recipe.wandb_project = 1, 1, None, None
    with tempfile.TemporaryDirectory() as scratch:
        job = prepare(recipe, "bppo", recipe.model, Path(scratch))
        job.runs = [
            group[0] for group in by_task(run for run in job.runs if run.fault_step is not None).values()
        ][:tasks]
        pairs = [pair for run in job.runs for pair in boundary_pairs(run, "stream")]

        def pairs_per_second(trainer: Any) -> float:
            trainer.args.save_strategy = "no"
            trainer.remove_callback(PrinterCallback)
            return len(pairs) / trainer.train().metrics["train_runtime"]

        packed = pairs_per_second(build_trainer(job, pairs))
        # One pair a pass wastes nothing on padding, and three make about as many updates as the packed side.
        arguments = DPOConfig(
            **trainer_arguments(job),
            max_length=None,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=3,
        )
        rows = Dataset.from_list([stock_row(job.form, pair) for pair in pairs])
        stock = pairs_per_second(
            TokenDPOTrainer(
                load_policy(job), args=arguments, train_dataset=rows, processing_class=job.form.tokenizer
            )
        )
    return {
        "pairs": len(pairs),
        "packed_pairs_per_second": round(packed, 2),
        "stock_pairs_per_second": round(stock, 2),
        "ratio": round(packed / stock, 2),
    }


def main(
    overrides: Overrides = None,
    config: Config = "small",
    tasks: Annotated[int, option("How many failed runs give the pairs.", min=1)] = 16,
) -> None:
    """Time stage 1 against TRL's stock DPOTrainer on the same pairs."""
    recipe = load_recipe(config, overrides or ())
    print_json(pair_speed(recipe, tasks))


if __name__ == "__main__":
    run_script(main)
