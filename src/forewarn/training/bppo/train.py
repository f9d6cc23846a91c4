"""Stage 1: boundary-pair preference optimisation."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset

from forewarn.base.files.storage import data_hash, read_models, write_models
from forewarn.base.progress import log, tracked
from forewarn.labelling.pairs import Pair, Sampler, boundary_pairs
from forewarn.labelling.sampling import sampler_for
from forewarn.labelling.splits import by_task
from forewarn.runs import Run
from forewarn.scorers.language.answers import REASON_LENGTHS
from forewarn.scorers.language.prompts import PromptFormat
from forewarn.scorers.language.stream import StreamFormat
from forewarn.training import run_folder
from forewarn.training.bppo.packing import Lessons, pack_tasks
from forewarn.training.bppo.trainer import PackedDPOTrainer
from forewarn.training.data import load_pairs
from forewarn.training.estimate import MakeTrainer, dry_run_report
from forewarn.training.fitting import passes_per_update, train_stage
from forewarn.training.packed_trainer import TokenDPOTrainer, trainer_options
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
    pairs = given or _pairs_of(job, _paired_runs(job))
    rows = _rows(job, pairs)
    make = partial(_trainer, job, rows)
    if recipe.format == "stream":
        return plan_packs(job, rows, make)
    lengths = [2 * len(row["prompt_ids"]) + len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in rows]
    return dry_run_report(job, lengths, max(lengths), 2 * recipe.limits.answer, make)


def plan_packs(job: BaseJob, rows: list[dict[str, Any]], make: MakeTrainer) -> dict[str, Any]:
    lengths = [len(row["tokens"]) for row in rows]
    scored = max(len(row["text"]) + len(row["verdicts"]) + len(row["divergences"]) for row in rows)
    return dry_run_report(job, lengths, max(lengths), scored, make)


def build_trainer(job: Job, pairs: list[Pair]) -> TokenDPOTrainer:
    return _trainer(job, _rows(job, pairs))


def _trainer(job: Job, rows: list[dict[str, Any]]) -> TokenDPOTrainer:
    form = job.form
    _show_examples(job)
    if isinstance(form, StreamFormat):
        verdicts = (form.continue_token, form.alarm_token)
        return packed_trainer(job, rows, verdicts, validation=job.validation, far=job.recipe.far)
    return TokenDPOTrainer(train_dataset=Dataset.from_list(rows), **trainer_options(job))


def packed_trainer(
    job: BaseJob, rows: list[dict[str, Any]], verdict_tokens: Sequence[int], **options: Any
) -> PackedDPOTrainer:
    bppo = job.recipe.bppo
    weights = {
        "pairs": 1.0,
        "text": bppo.text_weight,
        "verdicts": bppo.verdict_weight,
        "divergences": bppo.divergence_weight,
    }
    return PackedDPOTrainer(
        rows, weights, verdict_tokens, job.form.explains, **options, **trainer_options(job)
    )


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
    return job, [pair.model_copy(update={"run": job.form.shown(pair.run)}) for pair in given]


def _rows(job: Job, pairs: list[Pair]) -> list[dict[str, Any]]:
    counts, form = job.counts, job.form
    counts["pairs"] = len(pairs)
    counts["reasons cut to 200 characters"] = len(
        {pair.run.id for pair in pairs if len(pair.chosen.reason) == REASON_LENGTHS[-1]}
    )
    if isinstance(form, StreamFormat):
        bppo = job.recipe.bppo
        lessons = Lessons(bppo, job.teacher.risks if bppo.teacher_share else {})
        rows = pack_tasks(form, job.runs, pairs, lessons, counts)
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


def _pairs_of(job: Job, runs: Iterable[Run], sampler: Sampler | None = None) -> list[Pair]:
    tasks, names_steps = by_task(job.runs), job.recipe.bppo.wrong_step_pairs and job.form.explains
    return [
        pair
        for run in runs
        for pair in boundary_pairs(run, job.recipe.format, sampler, tasks[run.task_key])
        if names_steps or not (pair.chosen.alarm and pair.rejected.alarm)
    ]


def _show_examples(job: Job) -> None:
    """A failed run and a successful one, as the model sees them."""
    for wanted in (False, True):
        if run := next((run for run in job.runs if run.succeeded == wanted), None):
            prompt = job.form.prompt_for(
                run, len(run.steps) if run.fault_step is None else run.fault_step + 1
            )
            lines = job.form.decode(job.form.prompt_ids(prompt)).splitlines()
            meanings = [sign for sign in job.form.signs if sign.word in lines[-1].split()]
            log.info(f"Run {run.id!a}, which {'succeeded' if wanted else 'failed'}, as the model sees it:")
            log.info("\n".join(f"  {line!r}" for line in (*lines, *map(str, meanings))))


def _own_pairs(job: Job) -> list[Pair]:
    recipe, runs, state = job.recipe, _paired_runs(job), processes()
    if recipe.format == "stream" or not recipe.bppo.samples:
        return _pairs_of(job, runs)
    # Sampling is slow, so each process does its share and a resumed run reads the result.
    saved = job.folder / "pairs.jsonl"
    if not saved.is_file():
        bppo = recipe.bppo
        sampler = sampler_for(job.start, job.form, bppo.samples, bppo.temperature, bppo.top_p, recipe.seed)
        with state.split_between_processes(runs) as share:
            pairs = _pairs_of(job, tracked(share, "sampling"), sampler)
        pairs = gather_object(pairs)
        if state.is_main_process:
            write_models(saved, pairs)
        return pairs
    return read_models(saved, Pair)
