"""The `stream` format: the prompt only grows at its end, and the next token is the verdict."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from forewarn.base.deadlines import is_time_up
from forewarn.base.errors import InputError
from forewarn.models import ModelFailure, Session
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.scorers.base import Score
from forewarn.scorers.language.answers import CONTINUE, GOES_WRONG, REASON_LENGTHS, Answer
from forewarn.scorers.language.prompts import Limits, Prompt, PromptFormat, speaker_tag
from forewarn.scorers.language.scorer import LanguageModelScorer, checked_reason, model_failed, prompt_score

INSTRUCTION = "Is each step correct or wrong?\n"
CONTINUE_WORD, ALARM_WORD = " correct", " wrong"
SEPARATOR = "|"

_WHERE = re.compile(r"\s*(here|[0-9]{1,9})\s*")
_PROBE = Run(
    id="probe",
    task="Add 2 and 3.",
    steps=[Step(agent="a", content=text) for text in ("add(2, 3)", "5", "", "It is 5.\n")],
)
NO_SCORE = "the model gave no finite score"
_NO_FINDING = "the model takes this step for the error, though the checks found nothing in it"
_STEP_NUMBER_TOKENS = 8
_SURE_MARGIN = 20


class StreamFormat(PromptFormat):
    """An alarm reads ` wrong here|agent|reason`, with a step's number for `here` if it is an earlier one."""

    name = "stream"

    def __init__(self, tokenizer: Any, limits: Limits) -> None:
        self._instruction: list[int] = tokenizer.encode(INSTRUCTION)
        super().__init__(tokenizer, limits)
        self.continue_token, self.alarm_token = self.single_tokens(
            (CONTINUE_WORD, ALARM_WORD), "use another model, or the `think` format"
        )
        self._check_growth()

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self._instruction + prompt.body

    def decision_ids(self, answer: Answer, prompt: Prompt) -> list[int]:
        """The start of an answer: its verdict and, for an alarm on a step that exists, which one."""
        if not answer.alarm:
            return [self.continue_token]
        if answer.step >= prompt.step_count or not self.explains:
            return [self.alarm_token]
        where = "here" if answer.step == prompt.step_count - 1 else answer.step
        return [self.alarm_token, *self.encode(f" {where}"), *self.encode(SEPARATOR)]

    def answer_ids(self, answer: Answer, prompt: Prompt) -> list[int]:
        text = self.plain(f"{speaker_tag(answer.agent)}{SEPARATOR}{answer.reason}") if answer.alarm else ""
        return [*self.decision_ids(answer, prompt), *self.encode(text), self.end_token]

    def parse(self, ids: Sequence[int], step_count: int) -> Answer | None:
        if ids and ids[0] == self.continue_token:
            return CONTINUE
        if not ids or ids[0] != self.alarm_token:
            return None
        where, separator, rest = self.decode(ids[1:]).partition(SEPARATOR)
        if not separator or not (named := _WHERE.fullmatch(where)):
            return None
        step = step_count - 1 if named[1] == "here" else int(named[1])
        agent, _, reason = rest.partition(SEPARATOR)
        return (
            Answer(step=step, agent=agent.strip(), reason=reason.strip()) if 0 <= step < step_count else None
        )

    def _check_growth(self) -> None:
        """Lines are encoded apart so that prompts grow. That fails if the tokenizer pads each piece."""
        prompts = [self.prompt_ids(prompt) for prompt in self.walk(_PROBE) if not prompt.first_step]
        extends = all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
        if not extends or self.end_token in prompts[-1][1:] or ".\n0 a: add" not in self.decode(prompts[-1]):
            raise InputError(
                "with this tokenizer a prompt's tokens do not extend the last one's; "
                "use another model, or the `think` format"
            )


class StreamScorer(LanguageModelScorer[StreamFormat]):
    def score_steps(self, run: Run) -> Iterator[Score]:
        """One pass for each window of the context."""
        reading = self.start(Briefing.of(run))
        session, form = reading.session, self.format
        for _, window in groupby(
            (reading.read(step, keep=True) for step in run.steps), key=lambda prompt: prompt.first_step
        ):
            prompts = list(window)
            try:
                risks, failure = stream_risks(session, form, prompts), NO_SCORE
            except ModelFailure as error:
                risks, failure = [None] * len(prompts), model_failed(error)
            sizes = _sizes(len(form.prompt_ids(prompts[-1])), prompts)
            for prompt, size, risk in zip(prompts, sizes, risks, strict=True):
                yield self._scored(session, prompt, size, risk, failure)

    def _ask(self, session: Session, prompt: Prompt) -> Score:
        (risk,) = stream_risks(session, self.format, [prompt]) if prompt.is_scored else [0.0]
        return self._scored(session, prompt, len(self.format.prompt_ids(prompt)), risk, NO_SCORE)

    def _scored(self, session: Session, prompt: Prompt, size: int, risk: float | None, failure: str) -> Score:
        if not prompt.is_scored:
            return prompt_score(prompt, 0, 0.0)
        if risk is None:
            return prompt_score(prompt, size, None, failure)
        form = self.format
        score = replace(prompt_score(prompt, size, risk), generated_tokens=1, basis=form.basis)
        # A model that learned from outcomes was never taught to name a step.
        if form.explains and form.basis == "step":
            return replace(score, explain=partial(explained, session, form, prompt, risk))
        found = [item.text for item in score.evidence[:2]]
        if form.basis == "run":
            found.insert(0, "the run as a whole looks likely to fail")
        return replace(score, reason="; ".join(found) or _NO_FINDING)


def stream_risks(session: Session, form: StreamFormat, prompts: Sequence[Prompt]) -> list[float | None]:
    """The risk after each of several prompts that extend each other, from one pass."""
    ids = form.prompt_ids(prompts[-1])
    ends = [size - 1 for size in _sizes(len(ids), prompts)]
    scores = session.logits(ids, ends, [form.continue_token, form.alarm_token])
    margins = [alarm - go_on for go_on, alarm in scores]
    return [risk_from(margin) if math.isfinite(margin) else None for margin in margins]


def risk_from(margin: float) -> float:
    """Preference training can give margins whose risks would all round to 1. These keep their order."""
    if margin > _SURE_MARGIN:
        margin = _SURE_MARGIN + math.log1p(margin - _SURE_MARGIN)
    return 1 / (1 + math.exp(min(-margin, 700)))


def _sizes(last: int, prompts: Sequence[Prompt]) -> list[int]:
    """In tokens, worked back from the last prompt's."""
    sizes = [last]
    for line in reversed(prompts[-1].lines[len(prompts[0].lines) :]):
        sizes.append(sizes[-1] - len(line.ids))
    return sizes[::-1]


def _quoted_finding(said: str, prompt: Prompt) -> str | None:
    """The whole of the one finding that a reason has begun to copy, which the limit would cut short."""
    begun = said.partition(GOES_WRONG)[2].removeprefix(": ")
    found = [item.text for item in prompt.lines[-1].evidence if item.text.startswith(begun)]
    return found[0] if len(found) == 1 and len(begun) >= REASON_LENGTHS[0] else None


def explained(session: Session, form: StreamFormat, prompt: Prompt, risk: float, reasons: bool) -> Score:
    """Ask which step it is. The verdict is already in, so a garbled reply means the current step."""
    ids, limit = form.prompt_ids(prompt), form.limits.answer if reasons else _STEP_NUMBER_TOKENS

    def done(reply: list[int]) -> bool:
        where, separator, said = form.decode(reply[1:]).partition(SEPARATOR)
        is_garbled = where.strip() and not ("here".startswith(where.strip()) or _WHERE.fullmatch(where))
        is_whole = reply[-1] in form.end_tokens or (separator and not reasons)
        return bool(is_whole or is_garbled or _quoted_finding(said, prompt) or is_time_up())

    def continued(start: list[int]) -> list[int]:
        with suppress(ModelFailure):
            return start + session.generate([*ids, *start], limit - len(start), lambda new: done(start + new))
        return start

    reply, step = continued([form.alarm_token]), prompt.step_count - 1
    if reasons and 1 < len(reply) < limit - _STEP_NUMBER_TOKENS and not form.parse(reply, prompt.step_count):
        # A small model may stumble on the opening, and still know the reason.
        reply = continued(form.decision_ids(Answer(step=step), prompt))
    if answer := form.parse(reply, prompt.step_count):
        step = answer.step
        answer.reason = _quoted_finding(answer.reason, prompt) or checked_reason(form, prompt, answer)
    reason = (answer and answer.reason) or f"Step {step} looks wrong; the model gave no reason."
    score = prompt_score(prompt, len(ids), risk, reason if reasons else "")
    return replace(score, step=step, generated_tokens=len(reply))
