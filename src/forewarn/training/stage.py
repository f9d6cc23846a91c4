"""What both stages do around their trainer: check, claim the folder, train, resume and save."""

import json
import math
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from forewarn.auditor.folder import (
    FORMATS,
    SETTINGS_FILE,
    ModelSettings,
    Settings,
    read_settings,
    write_settings,
)
from forewarn.auditor.prompts import LineFormat, PromptFormat
from forewarn.errors import InputError, first_line
from forewarn.labelling.splits import Splits, write_splits
from forewarn.models.hub import weights_hash
from forewarn.models.loading import context_size, load_config, load_tokenizer
from forewarn.progress import Progress, log, log_counts
from forewarn.runs import Run
from forewarn.runs.files import data_hash, exclusive, write_json
from forewarn.training import run_folder
from forewarn.training.data import load_splits, trainable_runs
from forewarn.training.recipe import BaseRecipe, Recipe, StageName

# Processes that sample `think` pairs can finish far apart.
_LONGEST_WAIT = timedelta(hours=3)


@dataclass
class BaseJob:
    """A stage's checked inputs. Making one loads no weights and writes nothing."""

    recipe: BaseRecipe
    stage: StageName
    start: str
    folder: Path
    settings: ModelSettings
    form: LineFormat
    counts: Counter[str]
    hashes: dict[str, str]

    @property
    def finished(self) -> bool:
        return (self.folder / SETTINGS_FILE).is_file()

    def save_data(self) -> None:
        """Keep in the folder any data that exists nowhere else."""


@dataclass
class Job(BaseJob):
    """A stage of an auditor's training."""

    recipe: Recipe
    settings: Settings
    form: PromptFormat
    splits: Splits
    runs: list[Run]

    def save_data(self) -> None:
        if not self.recipe.data.path:
            write_splits(self.folder / "data", self.splits)


def check_fit(recipe: BaseRecipe, start: str) -> None:
    if recipe.wandb_project:
        import wandb  # noqa: F401  A missing extra should fail before any training.
    if recipe.limits.context > (size := context_size(load_config(start))):
        raise InputError(
            f"limits.context is {recipe.limits.context}, but {start} reads {size} tokens; lower it"
        )


def stage_format(recipe: Recipe, start: str) -> PromptFormat:
    """The recipe's prompt format, once the model and the libraries are known to fit it."""
    check_fit(recipe, start)
    return FORMATS[recipe.format](load_tokenizer(start), recipe.limits)


def prepare(recipe: Recipe, stage: StageName, start: str, folder: Path) -> Job:
    earlier = read_settings(start, recipe.format) or Settings(base_model=start)
    form, counts = stage_format(recipe, start), Counter[str]()
    splits = load_splits(recipe.data, recipe.seed, counts)
    runs = trainable_runs(splits["train"])
    counts["training runs"] = len(runs)
    counts["training runs skipped for having no usable label or no step"] = len(splits["train"]) - len(runs)
    settings = Settings(
        prompt_format=recipe.format,
        prompt_version=FORMATS[recipe.format].version,
        limits=recipe.limits,
        base_model=earlier.base_model,
        stages=[*earlier.stages, stage],
        trained_on=sorted({*earlier.trained_on, *(run.source or "unknown" for run in runs)}),
        training_tasks=sorted({*earlier.training_tasks, *(run.task_hash for run in runs)}),
    )
    hashes = {"training data": data_hash(runs), "starting model": weights_hash(start)}
    return Job(recipe, stage, start, folder, settings, form, counts, hashes, splits, runs)


def processes() -> PartialState:
    return PartialState(cpu=not torch.cuda.is_available(), timeout=_LONGEST_WAIT)


def _absolute(name: str | None) -> str | None:
    """So that evaluation finds it from any working folder. A hub name stays as it is."""
    return str(Path(name).resolve()) if name and Path(name).exists() else name


@contextmanager
def claimed(job: BaseJob, resume: bool) -> Iterator[None]:
    state = processes()
    run_folder.refuse_if_used(job.folder, resume)
    state.wait_for_everyone()
    other = "grpo" if job.stage == "bppo" else "bppo"
    config = job.recipe.model_dump(exclude={other, "far", "wandb_project", "name"})
    config["data"] |= {key: _absolute(config["data"][key]) for key in {"path", "pairs"} & set(config["data"])}
    config |= {"stage": job.stage, "start": _absolute(job.start), "processes": state.num_processes}
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(exclusive(job.folder / run_folder.LOCK_FILE, job.folder))
        run_folder.claim(job.folder, config, job.hashes, write=state.is_main_process)
        if state.is_main_process:
            job.save_data()
        state.wait_for_everyone()
        yield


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
        "bf16": recipe.precision == "bfloat16",
        # Recent transformers renamed this, and `trl[vllm]` may install an earlier one.
        _checkpointing_argument(): recipe.gradient_checkpointing,
        "learning_rate": stage.learning_rate,
        "lr_scheduler_type": stage.schedule,
        "warmup_steps": stage.warmup,
        "num_train_epochs": stage.epochs,
        "max_steps": stage.max_steps or -1,
        "logging_steps": stage.log_every,
        "save_steps": stage.save_every,
        "save_total_limit": 2,
        "report_to": ["wandb"] if recipe.wandb_project else [],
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
        shown = [name for name in ("loss", "accuracy/verdicts", "reward") if name in logs]
        self._detail = "".join(f", {name} {float(logs[name]):.3f}" for name in shown)
        if state.is_world_process_zero:
            with (self._job.folder / run_folder.METRICS_FILE).open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": state.global_step, **logs}) + "\n")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        processes().wait_for_everyone()
        if state.is_world_process_zero:
            write_settings(self._job.folder / f"checkpoint-{state.global_step}", self._job.settings)


@contextmanager
def _wandb_run(job: BaseJob) -> Iterator[None]:
    """A run for each stage. Left to the trainer, stage 2 would write into stage 1's."""
    if not (job.recipe.wandb_project and processes().is_main_process):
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
    state.wait_for_everyone()
