"""Turning a score into a verdict, with a step and a reason for an alarm."""

from collections.abc import Sequence
from functools import partial

from forewarn.auditor.verdicts import Verdict
from forewarn.scorers import Score
from forewarn.scorers.guarded import NO_TIME, in_time


def verdict_for(
    score: Score, alarm: bool, agents: Sequence[str], reasons: bool, is_pressed: bool = False
) -> Verdict:
    """`agents` are the speakers up to the step that was scored. With `is_pressed`, others are waiting."""
    excuse = "the scorer gave no reason"
    if alarm and score.explain:
        # The verdict is already in, so an explanation that fails or is slow only leaves it without one.
        explained = Score(None, NO_TIME) if is_pressed else in_time(score.explain, reasons)
        score = score if explained.risk is None else explained
        excuse = "there was no time to write a reason" if explained.reason == NO_TIME else excuse
    last = len(agents) - 1
    verdict = partial(
        Verdict,
        judged_step=last,
        risk=score.risk,
        steps_left_out=score.steps_left_out,
        tokens_cut=score.tokens_cut,
        prompt_tokens=score.prompt_tokens,
        generated_tokens=score.generated_tokens,
        evidence=score.evidence,
        fallback=score.fallback,
    )
    if score.risk is None:
        return verdict("unjudged", reason=score.reason)
    if not alarm:
        return verdict("continue")
    step = score.step if score.step is not None and 0 <= score.step <= last else last
    reason = score.reason or " ".join(item.text for item in score.evidence)
    stock = f"Step {step} looks wrong; {excuse}." if reasons else None
    return verdict("alarm", step=step, agent=agents[step], reason=reason or stock)
