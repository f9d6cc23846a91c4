"""What both stages do before their trainer: check the inputs and claim the folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from forewarn.auditor.folder import FORMATS, SETTINGS_FILE, ModelSettings, Settings, read_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder
from forewarn.base.progress import log
from forewarn.labelling.splits import Splits, write_splits
from forewarn.models.loading import context_size, load_config, load_tokenizer
from forewarn.runs import Run, write_runs
from forewarn.scorers.language.noting import noted_run
from forewarn.scorers.language.prompts import LineFormat, PromptFormat
from forewarn.training import run_folder
from forewarn.training.data import load_splits, trainable_runs
from forewarn.training.natural import MODEL_LABELLED, with_learned_labels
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
        if guessed := [run for run in self.runs if run.label and run.label.labelled_by == MODEL_LABELLED]:
            write_runs(self.folder / "model-labelled.jsonl", guessed)


def check_fit(recipe: BaseRecipe, start: str) -> None:
    if recipe.wandb_project:
        import wandb  # noqa: F401  A missing extra should fail before any training.
    if recipe.limits.context > (size := context_size(load_config(start))):
        raise InputError(
            f"limits.context is {recipe.limits.context}, but {start} reads {size} tokens; lower it"
        )


def stage_format(recipe: Recipe, start: str) -> PromptFormat:
    """The recipe's prompt format, once the model and the libraries are known to fit it."""
    read_settings(start, recipe.format)
    check_fit(recipe, start)
    return FORMATS[recipe.format](load_tokenizer(start), recipe.limits)


def _prompt_of(recipe: Recipe, stage: StageName, earlier: Settings, folder: Path) -> tuple[int, bool]:
    """Its version, and if it shows evidence. A resumed run keeps its own, and stage 2 keeps stage 1's."""
    checkpoint = folder if (folder / SETTINGS_FILE).is_file() else run_folder.last_checkpoint(folder)
    begun = read_settings(str(checkpoint)) if checkpoint else None
    if not (kept := begun or (earlier if stage == "grpo" and earlier.stages else None)):
        return PromptFormat.version, recipe.evidence
    if kept.evidence != recipe.evidence:
        log.warning(
            f"warning: evidence stays {str(kept.evidence).lower()}, as the model has been trained so far"
        )
    return kept.prompt_version, kept.evidence


def lineage(
    earlier: ModelSettings, stage: StageName, trained_on: Sequence[tuple[str | None, str]]
) -> dict[str, Any]:
    """A model's record after one more stage. `trained_on` has each example's source and task."""
    return {
        "base_model": earlier.base_model,
        "stages": [*earlier.stages, stage],
        "trained_on": sorted({*earlier.trained_on, *(source or "unknown" for source, _ in trained_on)}),
        "training_tasks": sorted({*earlier.training_tasks, *(task for _, task in trained_on)}),
    }


def prepare(recipe: Recipe, stage: StageName, start: str, folder: Path) -> Job:
    earlier = read_settings(start, recipe.format) or Settings(base_model=start)
    form, counts = stage_format(recipe, start), Counter[str]()
    splits = load_splits(recipe.data, recipe.seed, counts)
    form.as_trained(*_prompt_of(recipe, stage, earlier, folder))
    given = splits["train"]
    runs = trainable_runs(with_learned_labels(given, counts) if recipe.data.learned_labels else given)
    data = data_hash(given if recipe.data.learned_labels else runs)
    runs = list(map(noted_run, runs)) if form.evidence else runs
    counts["training runs"] = len(runs)
    counts["training runs skipped for having no usable label or no step"] = len(splits["train"]) - len(runs)
    settings = Settings(
        prompt_format=recipe.format,
        prompt_version=form.version,
        evidence=form.evidence,
        limits=recipe.limits,
        **lineage(earlier, stage, [(run.source, run.task_hash) for run in runs]),
    )
    settings.checks = settings.current_checks
    hashes = {"training data": data} | run_folder.starting_hashes(start)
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
    config = job.recipe.model_dump(exclude={other, "far", "promise", "wandb_project", "name"})
    config["data"] |= {key: _absolute(config["data"][key]) for key in {"path", "pairs"} & set(config["data"])}
    config |= {"stage": job.stage, "start": _absolute(job.start), "processes": state.num_processes}
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(exclusive_folder(job.folder))
        run_folder.claim(job.folder, config, job.hashes, write=state.is_main_process)
        if state.is_main_process:
            job.save_data()
        state.wait_for_everyone()
        yield
