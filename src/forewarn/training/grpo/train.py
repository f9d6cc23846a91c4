"""Stage 2: reward fine-tuning, anchored to stage 1."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trl import GRPOConfig

from forewarn.auditor.folder import read_settings
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.scorers.language.stream import StreamFormat
from forewarn.training import run_folder
from forewarn.training.estimate import dry_run_report
from forewarn.training.fitting import passes_per_update, train_stage, trainer_arguments
from forewarn.training.grpo.first_alarm import LATE_STEPS, FirstAlarmTrainer
from forewarn.training.grpo.rewards import grpo_rows, reward_functions
from forewarn.training.grpo.rollout_server import check_server, server_root, vllm_mode
from forewarn.training.grpo.trainer import AuditorGRPOTrainer
from forewarn.training.packed_trainer import trainer_options
from forewarn.training.policy import load_policy
from forewarn.training.recipe import Recipe
from forewarn.training.stage import Job, prepare
from forewarn.training.whole_runs import run_rows


def train_grpo(recipe: Recipe, out: Path | None = None, resume: bool = False) -> Path:
    folder = out or recipe.default_folder("grpo")
    run_folder.refuse_if_used(folder, resume)
    job = prepare(recipe, "grpo", starting_model(recipe), folder)
    check_grpo(recipe, len(job.runs))
    if _samples_text(job):
        return train_stage(job, resume, lambda: build_trainer(job, prompt_rows(job)))
    return train_stage(job, resume, lambda: first_alarm_trainer(job))


def _samples_text(job: Job) -> bool:
    grpo = job.recipe.grpo
    if grpo.answers == "whole" and not job.form.explains:
        if grpo.changes_reward:
            raise InputError(f"{job.start} writes no answers, so grpo.rewards and grpo.payoffs cannot apply")
        log.warning(f"warning: {job.start} writes no answers, so this stage rewards its first alarms")
    return grpo.answers == "whole" and job.form.explains


def plan_grpo(recipe: Recipe) -> dict[str, Any]:
    """Stage 1 need not exist yet: it has the base model's shape and tokenizer."""
    start = starting_model(recipe) if recipe.grpo.start else recipe.model
    job = prepare(recipe, "grpo", start, recipe.default_folder("grpo"))
    if _samples_text(job):
        prompts, together = prompt_rows(job), recipe.grpo.samples_per_pass or recipe.grpo.samples
        lengths, answers = [len(row["ids"]) for row in prompts], together * recipe.limits.answer
        largest = max(lengths) * (1 if recipe.grpo.share_prompt else together) + answers
        return dry_run_report(
            job, lengths, largest, answers, lambda: build_trainer(job, prompts), is_sampled=True
        )
    rows = run_rows(job.form, job.runs, LATE_STEPS)
    lengths = [len(row["tokens"]) for row in rows]
    scored = max(sum(len(run["nodes"]) for run in row["runs"]) for row in rows)
    return dry_run_report(job, lengths, max(lengths), scored, lambda: first_alarm_trainer(job))


def starting_model(recipe: Recipe) -> str:
    start = recipe.grpo.start
    if start is not None:
        return recipe.model if start == "base" else start
    if read_settings(recipe.model):
        return recipe.model
    stage_one = recipe.default_folder("bppo")
    if not stage_one.is_dir():
        raise InputError(
            f"stage 1 is not in {stage_one}; run `forewarn train bppo` first, "
            "or add grpo.start=FOLDER, or grpo.start=base to skip it"
        )
    return str(stage_one)


def check_grpo(recipe: Recipe, run_count: int) -> None:
    passes_per_update(recipe, "grpo")
    reward_functions(recipe.grpo)
    if recipe.grpo.answers == "whole" and run_count < (size := recipe.grpo.batch_size):
        raise InputError(f"grpo.batch_size is {size}, but there are {run_count} training runs; lower it")
    if recipe.grpo.vllm == "server":
        check_server(recipe.grpo)
    if vllm_mode(recipe.grpo) and not find_spec("vllm"):
        raise InputError("vLLM is not installed; install the `vllm` extra, or set grpo.vllm=null")


def prompt_rows(job: Job) -> list[dict[str, Any]]:
    rows, grpo = grpo_rows(job.form, job.runs, job.recipe.seed, job.counts), job.recipe.grpo
    job.counts["prompts not reached before the last update"] = grpo.unreached(len(rows))
    job.counts["prompts left over after each epoch's last full batch"] = len(rows) % grpo.batch_size
    return rows


def first_alarm_trainer(job: Job) -> FirstAlarmTrainer:
    form = job.form
    assert isinstance(form, StreamFormat)
    rows = run_rows(form, job.runs, LATE_STEPS)
    options = {"far": job.recipe.far, "validation": job.validation} | trainer_options(job)
    job.counts["examples not reached before the last update"] = job.recipe.grpo.unreached(len(rows))
    verdicts = (form.continue_token, form.alarm_token)
    return FirstAlarmTrainer(rows, job.recipe.grpo, verdicts, **options)


def grpo_arguments(job: Job) -> dict[str, Any]:
    grpo = job.recipe.grpo
    together = grpo.samples_per_pass or grpo.samples
    vllm = {
        "use_vllm": True,
        "vllm_mode": vllm_mode(grpo),
        "vllm_importance_sampling_correction": bool(grpo.vllm_correction),
        "vllm_importance_sampling_mode": grpo.vllm_correction,
        "vllm_server_base_url": server_root(grpo),
        "vllm_server_timeout": grpo.vllm_seconds,
        "vllm_gpu_memory_utilization": grpo.vllm_memory,
        "vllm_max_model_length": job.recipe.limits.context,
    }
    return trainer_arguments(job) | {
        "beta": grpo.kl,
        # With a mean over each answer, long alarms do not outweigh "continue".
        "loss_type": "grpo" if grpo.loss_over == "answers" else "dapo",
        "num_generations": grpo.samples,
        "temperature": grpo.temperature,
        "max_completion_length": job.recipe.limits.answer,
        "per_device_train_batch_size": together,
        "gradient_accumulation_steps": passes_per_update(job.recipe, "grpo") * grpo.samples // together,
        "disable_dropout": True,
        **(vllm if vllm_mode(grpo) else {}),
    }


def build_trainer(job: Job, rows: list[dict[str, Any]]) -> AuditorGRPOTrainer:
    arguments = GRPOConfig(**grpo_arguments(job))
    return AuditorGRPOTrainer(job.form, rows, job.recipe.grpo, model=load_policy(job), args=arguments)
