"""What stage 2 shows of each run, and its reward on three axes that add up: format, step and agent."""

import inspect
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from forewarn.base.errors import InputError
from forewarn.base.user_code import is_reference, load_callable
from forewarn.labelling.pairs import due_step
from forewarn.runs import SAFE, Run
from forewarn.runs.summary import agents_steps
from forewarn.scorers.language.answers import REASON_LENGTHS, Answer, names_step_or_agent
from forewarn.scorers.language.prompts import PromptFormat, speaker_tag
from forewarn.training.recipe import Grpo, Payoffs

LATE_SHARE = 0.25
_OFFERED = (
    "prompts completions completion_ids answer true_step agents trainer_state log_extra log_metric".split()
)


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


def _at_an_agents_step(run: Run, shown: int) -> int:
    """The nearest cut that `stream` scores, on the same side of the fault."""
    due, ends = due_step(run), [step + 1 for step in agents_steps(run)]
    if due is not None and (run.fault_step or 0) < shown <= due:
        return due + 1
    return max((end for end in ends if end <= shown), default=min(ends, default=shown))


def grpo_rows(
    form: PromptFormat, runs: Sequence[Run], seed: int, counts: Counter[str]
) -> list[dict[str, Any]]:
    """A prompt from each run."""
    fault_steps = [run.fault_step for run in runs if run.fault_step is not None]
    cuts = (
        (run, steps_shown(run, form.name, fault_steps, random.Random(f"{seed}/{run.id}"))) for run in runs
    )
    if form.name == "stream" and form.version >= 3:
        cuts = ((run, _at_an_agents_step(run, shown)) for run, shown in cuts)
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


class Reward(NamedTuple):
    format: float = 0.0
    step: float = 0.0
    agent: float = 0.0


def reward(
    answer: Answer | None, true_step: int, agents: Sequence[str], needs_reasoning: bool, paid: Payoffs
) -> Reward:
    """`agents` are the speakers of the steps shown. `true_step` is SAFE if no decisive step is among them."""
    tags = [speaker_tag(agent) for agent in agents]
    has_reason = answer and len(answer.reason) in REASON_LENGTHS and names_step_or_agent(answer.reason, tags)
    if answer is None or (answer.alarm and not has_reason):
        return Reward(format=paid.malformed)
    if needs_reasoning and not names_step_or_agent(answer.reasoning, tags):
        return Reward(format=paid.vague_reasoning)
    if true_step == SAFE:
        return Reward(step=paid.false_alarm if answer.alarm else paid.right_continue)
    if not answer.alarm:
        return Reward(step=paid.miss)
    closeness = math.exp(-((answer.step - true_step) ** 2) / (2 * paid.step_sigma**2))
    is_right = speaker_tag(answer.agent).casefold() == tags[true_step].casefold()
    return Reward(step=paid.right_step * closeness, agent=paid.right_agent if is_right else paid.wrong_agent)


def reward_functions(grpo: Grpo) -> list[Callable[..., Any]]:
    """Those of `grpo.rewards`, as TRL takes them."""
    return [_own(name) if is_reference(name) else _axis(name) for name in grpo.rewards or Reward._fields]


def _axis(name: str) -> Callable[..., list[float]]:
    def score(built_in: list[Reward], **_: Any) -> list[float]:
        return [getattr(own, name) for own in built_in]

    if name not in Reward._fields:
        raise InputError(
            f"no reward {name!r}; choose from {', '.join(Reward._fields)}, or give file.py:function"
        )
    score.__name__ = name
    return score


def _own(reference: str) -> Callable[..., Any]:
    """Checked now, since TRL first calls it after hours of stage 1."""
    try:
        inspect.signature(function := load_callable(reference)).bind(**dict.fromkeys([*_OFFERED, "others"]))
    except TypeError as error:
        raise InputError(
            f"{reference} cannot be called ({error}); let it take any of {', '.join(_OFFERED)}, and **others"
        ) from None
    return function
