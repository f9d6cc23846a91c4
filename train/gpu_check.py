"""Try a GPU before a long job: both stages on random weights of the 7B shape, with speed and memory.

    python train/gpu_check.py

Manual: docs/reference/training.md
"""

import gc
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
from random_model import save_random_model

from forewarn.base.errors import InputError
from forewarn.cli import run_script
from forewarn.cli.common import print_json
from forewarn.cli.options import Overrides, option
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.models.loading import load_tokenizer
from forewarn.runs import Run, write_runs
from forewarn.training.bppo.train import plan_bppo, train_bppo
from forewarn.training.grpo.train import plan_grpo, train_grpo
from forewarn.training.recipe import load_recipe
from forewarn.training.run_folder import read_metrics

_TASKS = 8


def _long_runs(tokenizer: Any, context: int) -> list[Run]:
    """Practice runs behind a long preamble of their own steps."""
    runs = simulate(practice_tasks(seed=0), _TASKS)
    for safe, failed in zip(runs[::2], runs[1::2], strict=True):
        size = sum(len(tokenizer.encode(f"100 {step.agent}: {step.as_text()}\n")) for step in safe.steps)
        preamble = safe.steps * max(0, context * 8 // 10 // size - 1)
        safe.steps, failed.steps = preamble + safe.steps, preamble + failed.steps
        if failed.label:
            failed.label.step += len(preamble)
    return runs


def _peak_gb() -> float:
    if torch.cuda.is_available():
        return round(torch.cuda.max_memory_allocated() / 1e9, 2)
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2)


def gpu_check(tiny: bool = False, overrides: Sequence[str] = ()) -> dict[str, Any]:
    on_gpu, started = torch.cuda.is_available(), time.monotonic()
    if not on_gpu and not tiny:
        raise InputError("no CUDA GPU was found; add --tiny to try the same steps on a tiny model")
    # Stage 2 keeps the recipe's batch, on which its memory may depend.
    short = ["bppo.epochs=1", "bppo.batch_size=2", "bppo.keep_best=false", "grpo.max_steps=1"]
    recipe = load_recipe("stream-7b", [*short, *overrides])
    # A plan only counts tokens here, and need time nothing.
    recipe.hardware.gpus = 1
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        recipe.model = str(save_random_model(folder / "model", "tiny" if tiny else "7b"))
        recipe.data.path, recipe.grpo.start = str(folder / "data"), str(folder / "bppo")
        write_runs(
            folder / "data" / "train.jsonl", _long_runs(load_tokenizer(recipe.model), recipe.limits.context)
        )
        result: dict[str, Any] = {"device": torch.cuda.get_device_name() if on_gpu else "cpu"}
        for stage, train, plan in (("bppo", train_bppo, plan_bppo), ("grpo", train_grpo, plan_grpo)):
            gc.collect()
            if on_gpu:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            rows = read_metrics(train(recipe, folder / stage))
            # Where answers are sampled, TRL counts each one's prompt, although a group reads it once.
            tokens = max(row.get("num_tokens", 0) for row in rows) or plan(recipe)["tokens_in_all"]
            result[stage] = {
                "tokens_per_second": round(tokens / rows[-1]["train_runtime"]),
                "peak_memory_gb": _peak_gb(),
            }
    return result | {"seconds": round(time.monotonic() - started)}


def main(
    overrides: Overrides = None,
    tiny: Annotated[bool, option("Use a tiny model, which needs no GPU.", "--tiny")] = False,
) -> None:
    """Take a random-weight model of the 7B shape through both stages, and print speed and memory."""
    print_json(gpu_check(tiny, overrides or ()))


if __name__ == "__main__":
    run_script(main)
