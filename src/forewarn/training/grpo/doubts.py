"""The prompts that stage 2's starting model cannot tell apart. Answers that all agree teach nothing."""

import random
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from accelerate.utils import gather_object

from forewarn.base.files.storage import read_models, write_models
from forewarn.base.progress import tracked
from forewarn.models.local import LocalModel
from forewarn.runs import Run
from forewarn.runs.schema import Versioned
from forewarn.scorers.cascade import logit
from forewarn.scorers.language.stream import StreamFormat, stream_risks
from forewarn.training.policy import weight_type
from forewarn.training.stage import Job, processes

SURVEY_FILE = "survey.jsonl"


class Surveyed(Versioned):
    id: str
    risks: list[float | None]
    """Up to the decisive step, if there is one."""


class _Cut(NamedTuple):
    risk: float
    run: str
    shown: int


def doubtful_cuts(job: Job) -> list[tuple[Run, int]]:
    """Runs, each with how many steps to show. There are as many as the updates will use.

    They are the riskiest sound steps, each with an error that seems as risky. Errors that seem safe
    would only teach the model to raise what it had ranked low, and lower the rest.
    """
    grpo, runs = job.recipe.grpo, {run.id: run for run in job.runs}
    sound, faults = list[_Cut](), list[_Cut]()
    for found in _survey(job):
        own = [_Cut(risk, found.id, step + 1) for step, risk in enumerate(found.risks) if risk is not None]
        if own and own[-1].shown - 1 == runs[found.id].fault_step:
            faults.append(own.pop())
        sound += [max(own)] if own else []
    wanted, chosen = min(grpo.updates(len(job.runs)) * grpo.batch_size, len(job.runs)), list[_Cut]()
    sound, faults, half = sorted(sound, reverse=True), sorted(faults), (wanted + 1) // 2
    for cut in sound[:half]:
        chosen.append(cut)
        place = bisect_left(faults, cut)
        if near := range(max(0, place - 1), min(len(faults), place + 1)):
            chosen.append(
                faults.pop(min(near, key=lambda other: abs(logit(faults[other].risk) - logit(cut.risk))))
            )
    # With few of one kind, the other makes up the number.
    chosen += [*faults, *sound[half:]][: max(0, wanted - len(chosen))]
    return [(runs[cut.run], cut.shown) for cut in chosen[:wanted]]


def _survey(job: Job) -> list[Surveyed]:
    """It is slow, so each process does its share and a resumed run reads the result."""
    saved, state, grpo = job.folder / SURVEY_FILE, processes(), job.recipe.grpo
    if saved.is_file():
        return read_models(saved, Surveyed)
    assert isinstance(job.form, StreamFormat)
    size = min(len(job.runs), max(grpo.survey or len(job.runs), grpo.batch_size))
    model = LocalModel.load(job.start)
    if model.model.device.type == "cpu":
        model.model.to(weight_type(job.recipe))
    with state.split_between_processes(random.Random(job.recipe.seed).sample(job.runs, size)) as share:
        found = [
            Surveyed(id=run.id, risks=list(_risks(model, job.form, run))) for run in tracked(share, "survey")
        ]
    found = gather_object(found)
    if state.is_main_process:
        write_models(saved, found)
    return found


def _risks(model: LocalModel, form: StreamFormat, run: Run) -> Iterator[float | None]:
    _, *prompts = form.walk(run, None if run.fault_step is None else run.fault_step + 1)
    for _, window in groupby(prompts, key=lambda prompt: prompt.first_step):
        yield from stream_risks(model.session(), form, list(window))
