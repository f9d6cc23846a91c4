"""A language model in the `think` format, trained or prompted, in process or on vLLM."""

from dataclasses import replace

from forewarn.models import Session
from forewarn.scorers.base import Score
from forewarn.scorers.language.prompts import Prompt, PromptFormat
from forewarn.scorers.language.scorer import LanguageModelScorer, checked_reason, prompt_score


class ThinkScorer(LanguageModelScorer[PromptFormat]):
    graded = False
    stops_at_alarm = True

    def _ask(self, session: Session, prompt: Prompt) -> Score:
        return thought_out(session, self.format, prompt)


def thought_out(session: Session, form: PromptFormat, prompt: Prompt) -> Score:
    ids = form.prompt_ids(prompt)
    return reply_score(
        form, prompt, session.generate(ids, form.limits.answer, lambda so_far: so_far[-1] in form.end_tokens)
    )


def reply_score(form: PromptFormat, prompt: Prompt, reply: list[int]) -> Score:
    score = replace(prompt_score(prompt, len(form.prompt_ids(prompt)), None), generated_tokens=len(reply))
    if (answer := form.parse(reply, prompt.step_count)) is None:
        return replace(score, reason="the model's reply could not be parsed")
    if not answer.alarm:
        return replace(score, risk=0.0)
    return replace(score, risk=1.0, step=answer.step, reason=checked_reason(form, prompt, answer))
