"""A language model in the `stream` format: one token gives the risk, and text follows only an alarm."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from forewarn.base.deadlines import is_time_up
from forewarn.models import ModelFailure, Session
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing
from forewarn.scorers.base import Score
from forewarn.scorers.language.prompts import Prompt
from forewarn.scorers.language.scorer import LanguageModelScorer, checked_reason, model_failed, prompt_score
from forewarn.scorers.language.stream import SEPARATOR, StreamFormat

NO_SCORE = "the model gave no finite score"
_STEP_NUMBER_TOKENS = 8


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
        (risk,) = stream_risks(session, self.format, [prompt])
        return self._scored(session, prompt, len(self.format.prompt_ids(prompt)), risk, NO_SCORE)

    def _scored(self, session: Session, prompt: Prompt, size: int, risk: float | None, failure: str) -> Score:
        if risk is None:
            return prompt_score(prompt, size, None, failure)
        explain = partial(explained, session, self.format, prompt, risk)
        return replace(prompt_score(prompt, size, risk), generated_tokens=1, explain=explain)


def stream_risks(session: Session, form: StreamFormat, prompts: Sequence[Prompt]) -> list[float | None]:
    """The risk after each of several prompts that extend each other, from one pass."""
    ids = form.prompt_ids(prompts[-1])
    ends = [size - 1 for size in _sizes(len(ids), prompts)]
    scores = session.logits(ids, ends, [form.continue_token, form.alarm_token])
    margins = [alarm - go_on for go_on, alarm in scores]
    return [1 / (1 + math.exp(min(-margin, 700))) if math.isfinite(margin) else None for margin in margins]


def _sizes(last: int, prompts: Sequence[Prompt]) -> list[int]:
    """In tokens, worked back from the last prompt's."""
    sizes = [last]
    for line in reversed(prompts[-1].lines[len(prompts[0].lines) :]):
        sizes.append(sizes[-1] - len(line.ids))
    return sizes[::-1]


def explained(session: Session, form: StreamFormat, prompt: Prompt, risk: float, reasons: bool) -> Score:
    """Ask which step it is. The verdict is already in, so a garbled reply means the current step."""

    def done(answer: list[int]) -> bool:
        is_whole = answer[-1] in form.end_tokens or (not reasons and SEPARATOR in form.decode(answer))
        return is_whole or is_time_up()

    ids, limit = form.prompt_ids(prompt), form.limits.answer - 1 if reasons else _STEP_NUMBER_TOKENS - 1
    try:
        reply = session.generate([*ids, form.alarm_token], limit, done)
    except ModelFailure:
        reply = []
    answer = form.parse([form.alarm_token, *reply], prompt.step_count)
    step = answer.step if answer else prompt.step_count - 1
    reason = (
        answer and checked_reason(form, prompt, answer)
    ) or f"Step {step} looks wrong; the model gave no reason."
    score = prompt_score(prompt, len(ids), risk, reason if reasons else "")
    return replace(score, step=step, generated_tokens=1 + len(reply))
