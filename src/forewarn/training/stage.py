"""What both stages do before their trainer: check the inputs and claim the folder."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers.integrations import get_reporting_integration_callbacks

from forewarn.auditor.folder import FORMATS, SETTINGS_FILE, ModelSettings, Settings, read_settings
from forewarn.base.errors import InputError, first_line
from forewarn.base.files.storage import data_hash, exclusive_folder
from forewarn.base.progress import log
from forewarn.labelling.splits import Splits, write_splits
from forewarn.models.loading import context_size, load_config, load_tokenizer
from forewarn.runs import Run, write_runs
from forewarn.runs.summary import has_step_labels
from forewarn.scorers.language.prompts import LineFormat, PromptFormat
from forewarn.training import run_folder
from forewarn.training.data import load_splits, trainable_runs
from forewarn.training.natural import MODEL_LABELLED, with_learned_labels
from forewarn.training.recipe import BaseRecipe, Recipe, StageName
from forewarn.training.trees.teaching import Teacher
from forewarn.training.whole_runs import Row, validation_rows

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
    started: float = field(default_factory=time.monotonic, kw_only=True)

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
    teacher: Teacher
    validation: Sequence[Row] = ()

    def save_data(self) -> None:
        if not self.recipe.data.path:
            write_splits(self.folder / "data", self.splits)
        if guessed := [run for run in self.runs if run.label and run.label.labelled_by == MODEL_LABELLED]:
            write_runs(self.folder / "model-labelled.jsonl", guessed)


def check_fit(recipe: BaseRecipe, start: str) -> None:
    try:
        for callback in get_reporting_integration_callbacks(recipe.report_to):
            callback()
    except (ValueError, RuntimeError, ImportError) as error:
        raise InputError(f"cannot use report_to: {first_line(error)}") from None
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


def _prompt_settings(
    recipe: Recipe, stage: StageName, earlier: Settings, folder: Path, form: PromptFormat, teacher: Teacher
) -> dict[str, Any]:
    """A resumed run keeps its own, and stage 2 keeps stage 1's."""
    checkpoint = folder if (folder / SETTINGS_FILE).is_file() else run_folder.last_checkpoint(folder)
    begun = read_settings(str(checkpoint)) if checkpoint else None
    if not (kept := begun or (earlier if stage == "grpo" and earlier.stages else None)):
        # A model that is trained further has learned what its own signs mean, and may be unable to write.
        signs = earlier.signs or (teacher.signs(_sign_words(form, recipe.signs)) if recipe.signs else [])
        explains = earlier.explains and recipe.bppo.text_weight > 0
        basis = "step" if has_step_labels(teacher.runs) else "run"
        return {"evidence": recipe.evidence, "signs": signs, "explains": explains, "basis": basis}
    if kept.evidence != recipe.evidence:
        log.warning(
            f"warning: evidence stays {str(kept.evidence).lower()}, as the model has been trained so far"
        )
    return {key: getattr(kept, key) for key in ("prompt_version", "evidence", "signs", "explains", "basis")}


def _sign_words(form: PromptFormat, count: int) -> list[str]:
    """Short codes of one token each, from the rare end of the vocabulary, where they mean little."""
    spelt = (form.decode([token]) for token in reversed(range(form.tokenizer.vocab_size)))
    words = (word for word in spelt if re.fullmatch(" [A-Za-z]{2,3}", word) and len(form.encode(word)) == 1)
    return [word.strip() for word in islice(words, count)]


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
    started = time.monotonic()
    earlier = read_settings(start, recipe.format) or Settings(base_model=start)
    form, counts = stage_format(recipe, start), Counter[str]()
    splits = load_splits(recipe.data, recipe.seed, counts)
    has_use_for_outcomes = (
        recipe.bppo.outcome_weight > 0 if stage == "bppo" else recipe.grpo.answers != "whole"
    )
    given = splits["train"]
    # Whole runs are rewarded with no reason and no guessed step.
    if recipe.data.learned_labels and not (stage == "grpo" and has_use_for_outcomes):
        given = with_learned_labels(given, counts, guesses=not has_use_for_outcomes)
    teacher = Teacher(runs := trainable_runs(given, has_use_for_outcomes))
    counts["training runs"] = len(runs)
    counts["training runs skipped for having no usable label or no step"] = len(given) - len(runs)
    settings = Settings(
        prompt_format=recipe.format,
        limits=recipe.limits,
        **_prompt_settings(recipe, stage, earlier, folder, form, teacher),
        **lineage(earlier, stage, [(run.source, run.task_hash) for run in runs]),
    )
    settings.checks = settings.current_checks
    data = data_hash(splits["train"] if recipe.data.learned_labels else runs)
    hashes = {"training data": data} | run_folder.starting_hashes(start)
    form = settings.build_format(form.tokenizer)
    job = Job(recipe, stage, start, folder, settings, form, counts, hashes, splits, runs, teacher)
    job.started, job.runs = started, list(map(form.shown, runs))
    if recipe.stage(stage).keep_best:
        job.validation = validation_rows(form, map(form.shown, splits["validation"]))
    if stage == "bppo" and recipe.bppo.teacher_share:
        teacher.check_runs()
    return job


def precision(recipe: BaseRecipe) -> str:
    """`auto` is bfloat16 only where the hardware has it, since it is slower than float32 when emulated."""
    if recipe.precision != "auto":
        return recipe.precision
    if torch.cuda.is_available():
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def processes() -> PartialState:
    return PartialState(cpu=not torch.cuda.is_available(), timeout=_LONGEST_WAIT)


def _absolute(name: Any) -> Any:
    """So that evaluation finds it from any working folder. A hub name stays as it is."""
    if isinstance(name, dict):
        return {_absolute(source): weight for source, weight in name.items()}
    return str(Path(name).resolve()) if name and Path(name).exists() else name


def _check_shared(folder: Path) -> None:
    """Only the first process writes the model, and the others resume from it and start the next stage."""
    folder.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=folder, prefix=run_folder.LEFTOVER) as probe:
        first, *_ = gather_object([Path(probe.name).name])
        if not all(gather_object([(folder / first).exists()])):
            raise InputError(f"the machines do not share {folder}; put --out on a disk that they all mount")


@contextmanager
def claimed(job: BaseJob, resume: bool) -> Iterator[None]:
    state = processes()
    run_folder.refuse_if_used(job.folder, resume)
    _check_shared(job.folder)
    other = "grpo" if job.stage == "bppo" else "bppo"
    config = job.recipe.model_dump(exclude={other, "far", "promise", "wandb_project", "name"})
    config["data"] |= {key: _absolute(config["data"][key]) for key in {"path", "pairs"} & set(config["data"])}
    config |= {"stage": job.stage, "start": _absolute(job.start), "processes": state.num_processes}
    config["precision"] = precision(job.recipe)
    hashes = job.hashes | (job.recipe.grpo.reward_hashes() if job.stage == "grpo" else {})
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(exclusive_folder(job.folder))
        run_folder.claim(job.folder, config, hashes, write=state.is_main_process)
        if state.is_main_process:
            job.save_data()
        state.wait_for_everyone()
        yield
