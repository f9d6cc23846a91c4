"""Where stage 2 cuts each run, so that neither length nor lateness earns the reward."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

from forewarn.runs import SAFE, Run
from forewarn.scorers.language.prompts import PromptFormat

LATE_SHARE = 0.25


def steps_shown(run: Run, format_name: str, fault_steps: Sequence[int], draw: random.Random) -> int:
    length, fault = len(run.steps), run.fault_step
    if fault is None:
        cut = bool(fault_steps) and draw.random() < 0.5
        return min(length, draw.choice(fault_steps) + 1) if cut else length
    if format_name == "think":
        return length
    if draw.random() < LATE_SHARE and fault + 1 < length:
        return draw.randint(fault + 2, length)
    return draw.choice([fault, fault + 1]) or 1


def grpo_rows(
    form: PromptFormat, runs: Sequence[Run], seed: int, counts: Counter[str]
) -> list[dict[str, Any]]:
    """A prompt from each run."""
    fault_steps = [run.fault_step for run in runs if run.fault_step is not None]
    cuts = (
        (run, steps_shown(run, form.name, fault_steps, random.Random(f"{seed}/{run.id}"))) for run in runs
    )
    return [prompt_row(form, run, shown, counts) for run, shown in cuts]


def prompt_row(form: PromptFormat, run: Run, shown: int, counts: Counter[str]) -> dict[str, Any]:
    true_step = run.fault_step if run.fault_step is not None and run.fault_step < shown else SAFE
    prompt = form.prompt_for(run, shown)
    if SAFE < true_step < prompt.first_step:
        counts["runs shown only through their decisive step, to keep it in the context"] += 1
        prompt = form.prompt_for(run, shown := true_step + 1)
    counts["runs with text cut or steps left out"] += prompt.left_out
    agents = [step.agent for step in run.steps[:shown]]
    return {"ids": form.prompt_ids(prompt), "true_step": true_step, "agents": agents}
