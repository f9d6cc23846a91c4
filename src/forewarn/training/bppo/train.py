"""Stage 1: boundary-pair preference optimisation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset
from trl import DPOConfig

from forewarn.base.files.storage import data_hash, read_models, write_models
from forewarn.base.progress import tracked
from forewarn.labelling.pairs import Pair, Sampler, boundary_pairs
from forewarn.labelling.sampling import sampler_for
from forewarn.labelling.splits import by_task
from forewarn.runs import Run
from forewarn.scorers.language.answers import REASON_LENGTHS
from forewarn.scorers.language.noting import noted_run
from forewarn.scorers.language.prompts import PromptFormat
from forewarn.scorers.language.stream import StreamFormat
from forewarn.training import run_folder
from forewarn.training.bppo.packing import pack_tasks
from forewarn.training.bppo.trainer import PackedDPOTrainer, TokenDPOTrainer
from forewarn.training.data import load_pairs
from forewarn.training.estimate import dry_run_report
from forewarn.training.fitting import passes_per_update, train_stage, trainer_arguments
from forewarn.training.policy import load_policy
from forewarn.training.recipe import Recipe
from forewarn.training.stage import BaseJob, Job, prepare, processes


def train_bppo(recipe: Recipe, out: Path | None = None, resume: bool = False) -> Path:
    folder = out or recipe.default_folder("bppo")
    run_folder.refuse_if_used(folder, resume)
    job, given = _prepare(recipe, folder)
    passes_per_update(job.recipe, "bppo")
    return train_stage(job, resume, lambda: build_trainer(job, given or _own_pairs(job)))


def plan_bppo(recipe: Recipe) -> dict[str, Any]:
    job, given = _prepare(recipe, recipe.default_folder("bppo"))
    pairs = given or [pair for run in _paired_runs(job) for pair in _pairs_of(run, recipe)]
    rows = _rows(job, pairs)
    if recipe.format == "stream":
        return plan_packs(job, rows)
    lengths = [2 * len(row["prompt_ids"]) + len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in rows]
    return dry_run_report(job, lengths, max(lengths), 2 * recipe.limits.answer)


def plan_packs(job: BaseJob, rows: list[dict[str, Any]]) -> dict[str, Any]:
    lengths = [len(row["tokens"]) for row in rows]
    scored = max(len(row["text"]) + len(row["verdicts"]) + len(row["divergences"]) for row in rows)
    return dry_run_report(job, lengths, max(lengths), scored)


def build_trainer(job: Job, pairs: list[Pair]) -> TokenDPOTrainer:
    form, rows = job.form, _rows(job, pairs)
    if isinstance(form, StreamFormat):
        return packed_trainer(job, rows, (form.continue_token, form.alarm_token))
    return TokenDPOTrainer(train_dataset=Dataset.from_list(rows), **_trainer_options(job))


def packed_trainer(
    job: BaseJob, rows: list[dict[str, Any]], verdict_tokens: Sequence[int]
) -> PackedDPOTrainer:
    bppo = job.recipe.bppo
    weights = {
        "pairs": 1.0,
        "text": bppo.text_weight,
        "verdicts": bppo.verdict_weight,
        "divergences": bppo.divergence_weight,
    }
    return PackedDPOTrainer(rows, weights, verdict_tokens, **_trainer_options(job))


def _trainer_options(job: BaseJob) -> dict[str, Any]:
    arguments = DPOConfig(
        **trainer_arguments(job),
        beta=job.recipe.bppo.beta,
        # The format has already fitted each prompt, and counted what it cut.
        max_length=None,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=passes_per_update(job.recipe, "bppo"),
    )
    return {"model": load_policy(job), "args": arguments, "processing_class": job.form.tokenizer}


def stock_row(form: PromptFormat, pair: Pair) -> dict[str, list[int]]:
    """A pair as TRL's own trainer takes it."""
    prompt = form.prompt_for(pair.run, pair.step_count)
    spell = form.decision_ids if isinstance(form, StreamFormat) else form.answer_ids
    return {
        "prompt_ids": form.prompt_ids(prompt),
        "chosen_ids": spell(pair.chosen, prompt),
        "rejected_ids": spell(pair.rejected, prompt),
    }


def _prepare(recipe: Recipe, folder: Path) -> tuple[Job, list[Pair]]:
    job = prepare(recipe, "bppo", recipe.model, folder)
    given = load_pairs(recipe.data.pairs, recipe.format, job.splits) if recipe.data.pairs else []
    job.settings.training_tasks = sorted(
        {*job.settings.training_tasks, *(pair.run.task_hash for pair in given)}
    )
    job.hashes["pairs file"] = data_hash(given)
    if job.form.evidence:
        given = [pair.model_copy(update={"run": noted_run(pair.run)}) for pair in given]
    return job, given


def _rows(job: Job, pairs: list[Pair]) -> list[dict[str, Any]]:
    counts, form = job.counts, job.form
    counts["pairs"] = len(pairs)
    counts["reasons cut to 200 characters"] = len(
        {pair.run.id for pair in pairs if len(pair.chosen.reason) == REASON_LENGTHS[-1]}
    )
    if isinstance(form, StreamFormat):
        rows = pack_tasks(form, job.runs, pairs, job.recipe.bppo.late_share, counts, job.recipe.bppo.trail)
    else:
        prompts = (form.prompt_for(pair.run, pair.step_count) for pair in pairs)
        counts["pairs with text cut or steps left out"] = sum(prompt.left_out for prompt in prompts)
        rows = [stock_row(form, pair) for pair in pairs]
    counts["examples not reached before the last update"] = job.recipe.bppo.unreached(len(rows))
    return rows


def _paired_runs(job: Job) -> list[Run]:
    failed = [run for run in job.runs if run.fault_step is not None]
    limit = job.recipe.bppo.paired_runs_per_task
    paired = [run for group in by_task(failed).values() for run in group[:limit]]
    job.counts["failed runs that give no pair (bppo.paired_runs_per_task)"] = len(failed) - len(paired)
    return paired


def _pairs_of(run: Run, recipe: Recipe, sampler: Sampler | None = None) -> list[Pair]:
    """The first two are those on either side of the decisive step."""
    return boundary_pairs(run, recipe.format, sampler)[: None if recipe.bppo.wrong_step_pairs else 2]


def _own_pairs(job: Job) -> list[Pair]:
    recipe, runs, state = job.recipe, _paired_runs(job), processes()
    if recipe.format == "stream" or not recipe.bppo.samples:
        return [pair for run in runs for pair in _pairs_of(run, recipe)]
    # Sampling is slow, so each process does its share and a resumed run reads the result.
    saved = job.folder / "pairs.jsonl"
    if not saved.is_file():
        bppo = recipe.bppo
        sampler = sampler_for(
            job.start, recipe.limits, bppo.samples, bppo.temperature, bppo.top_p, recipe.seed
        )
        with state.split_between_processes(runs) as share:
            pairs = [pair for run in tracked(share, "sampling") for pair in _pairs_of(run, recipe, sampler)]
        pairs = gather_object(pairs)
        if state.is_main_process:
            write_models(saved, pairs)
        return pairs
    return read_models(saved, Pair)
