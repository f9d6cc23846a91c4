"""Sampling a model's answers, from which the `think` format's boundary pairs are chosen."""

import zlib

import torch

from forewarn.auditor.folder import read_settings, untrained_settings
from forewarn.labelling.pairs import Sampler
from forewarn.models.local import LocalModel, sample
from forewarn.runs import Run
from forewarn.scorers.language.answers import Answer
from forewarn.scorers.language.prompts import PromptFormat
from forewarn.scorers.language.think import ThinkFormat


def sampler_for(
    name: str,
    form: PromptFormat | None = None,
    count: int = 4,
    temperature: float = 0.7,
    top_p: float = 0.95,
    seed: int = 0,
) -> Sampler:
    model = LocalModel.load(name)
    if form is None and (own := read_settings(name)) and own.answers_yes_or_no:
        form = own.build_format(model.tokenizer)
    form = form or ThinkFormat(model.tokenizer, untrained_settings(name, "think").limits)

    def answers(run: Run, step_count: int) -> list[Answer | None]:
        prompt = form.prompt_ids(form.prompt_for(form.shown(run), step_count))
        torch.manual_seed(zlib.crc32(ascii((seed, run.id, step_count)).encode()))
        replies = sample(
            model.model, [prompt], count, form.limits.answer, form.end_tokens, temperature, top_p
        )
        return [form.parse(reply, step_count) for reply in replies]

    return answers
