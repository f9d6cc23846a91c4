"""Running a stage's trainer: its arguments, its log, and resuming from a checkpoint."""

import json
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from forewarn.auditor.folder import SETTINGS_FILE, write_settings
from forewarn.base.errors import InputError, first_line
from forewarn.base.files.journals import append_line
from forewarn.base.files.storage import write_json
from forewarn.base.progress import Progress, log, log_counts
from forewarn.training import run_folder
from forewarn.training.recipe import BaseRecipe, StageName
from forewarn.training.stage import BaseJob, claimed, precision, processes

_KEEPING_BEST = {"eval_strategy": "steps", "load_best_model_at_end": True, "metric_for_best_model": "caught"}


def passes_per_update(recipe: BaseRecipe, stage: StageName) -> int:
    size, count = recipe.stage(stage).batch_size, processes().num_processes
    if count == 1 and torch.cuda.device_count() > 1:
        raise InputError(
            "one process cannot use several GPUs; set CUDA_VISIBLE_DEVICES=0, or use `accelerate launch`"
        )
    if size % count:
        raise InputError(f"{stage}.batch_size is {size}; make it a multiple of the {count} processes")
    return size // count


def trainer_arguments(job: BaseJob) -> dict[str, Any]:
    recipe, stage = job.recipe, job.recipe.stage(job.stage)
    return {
        "output_dir": str(job.folder),
        "seed": recipe.seed,
        "use_cpu": not torch.cuda.is_available(),
        "bf16": precision(recipe) == "bfloat16",
        # Recent transformers renamed this, and `trl[vllm]` may install an earlier one.
        _checkpointing_argument(): recipe.gradient_checkpointing,
        "learning_rate": stage.learning_rate,
        "lr_scheduler_type": stage.schedule,
        "warmup_steps": stage.warmup,
        "num_train_epochs": stage.epochs,
        "max_steps": stage.max_steps or -1,
        "logging_steps": stage.log_every,
        "save_steps": stage.save_every,
        # The trainer would delete the only other checkpoint before the new one is marked complete.
        "save_total_limit": 2 if recipe.keep_checkpoints else None,
        **(_KEEPING_BEST | {"eval_steps": stage.save_every} if stage.keep_best else {}),
        "report_to": recipe.loggers,
        "disable_tqdm": True,
        "remove_unused_columns": False,
        "dataloader_pin_memory": False,
        "ddp_find_unused_parameters": False,
        "pad_to_multiple_of": None,
    }


def _checkpointing_argument() -> str:
    renamed = "activation_checkpointing" in TrainingArguments.__dataclass_fields__
    return "activation_checkpointing" if renamed else "gradient_checkpointing"


class _Recorder(TrainerCallback):
    def __init__(self, job: BaseJob) -> None:
        self._job, self._detail = job, ""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress = Progress(self._job.stage, state.max_steps, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= state.global_step >= state.max_steps
        self._progress.update(state.global_step, self._detail)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if not math.isfinite(float(logs.get("grad_norm", 0))):
            stage = self._job.stage
            raise InputError(f"{stage} diverged by update {state.global_step}; lower {stage}.learning_rate")
        if "eval_caught" in logs:
            log.info(f"update {state.global_step}: {logs['eval_caught']:.1%} of validation failures caught")
        shown = [name for name in ("loss", "accuracy/verdicts", "reward") if name in logs]
        self._detail = "".join(f", {name} {float(logs[name]):.3f}" for name in shown)
        if state.is_world_process_zero:
            row = {"step": state.global_step, **logs}
            append_line(self._job.folder / run_folder.METRICS_FILE, json.dumps(row) + "\n")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        processes().wait_for_everyone()
        if state.is_world_process_zero:
            write_settings(newest := self._job.folder / f"checkpoint-{state.global_step}", self._job.settings)
            _drop_checkpoints(self._job, newest, Path(state.best_model_checkpoint or newest))


def _drop_checkpoints(job: BaseJob, *kept: Path) -> None:
    for checkpoint in () if job.recipe.keep_checkpoints else {*job.folder.glob("checkpoint-*")} - {*kept}:
        shutil.rmtree(str(checkpoint))


@contextmanager
def _wandb_run(job: BaseJob) -> Iterator[None]:
    """A run for each stage. Left to the trainer, stage 2 would write into stage 1's."""
    if not ("wandb" in job.recipe.loggers and processes().is_main_process):
        yield
        return
    import wandb

    try:
        run = wandb.init(
            project=job.recipe.wandb_project, name=f"{job.recipe.name}-{job.stage}", dir=job.folder
        )
    except wandb.Error as error:
        raise InputError(
            f"wandb did not start ({first_line(error)}); log in, or set WANDB_MODE=offline"
        ) from None
    with run:
        yield


def train_stage(job: BaseJob, resume: bool, make_trainer: Callable[[], Any]) -> Path:
    """Any stage of an auditor or a judge. A finished one loads no model."""
    with claimed(job, resume):
        if not job.finished:
            fit(job, make_trainer())
    return job.folder


def fit(job: BaseJob, trainer: Any) -> None:
    """Train from the last complete checkpoint, if any, and leave the folder loadable as a model."""
    state = processes()
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Recorder(job))
    checkpoint = run_folder.last_checkpoint(job.folder)
    log_counts(job.counts)
    if state.is_main_process:
        write_json(job.folder / "counts.json", job.counts)
        run_folder.rewind_metrics(job.folder, run_folder.checkpoint_step(checkpoint) if checkpoint else 0)
        for partial in job.folder.glob("checkpoint-*"):
            if not (partial / SETTINGS_FILE).is_file():
                shutil.rmtree(partial)
    state.wait_for_everyone()
    if checkpoint:
        log.info(f"{job.stage}: resuming from {checkpoint}")
    with _wandb_run(job):
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    trainer.save_model(str(job.folder))
    if state.is_main_process:
        # TRL's frozen copy of the starting adapter is no part of the result.
        shutil.rmtree(job.folder / "ref", ignore_errors=True)
        write_settings(job.folder, job.settings)
        _drop_checkpoints(job)
    state.wait_for_everyone()
