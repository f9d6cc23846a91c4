"""A verdict as a finding, a finding as a verdict, and a finding as feedback for the agent."""

from typing import Literal

from forewarn.auditor import Verdict
from forewarn.labelling.rendering import one_line
from forewarn.live.attempts import Check, Finding, Status
from forewarn.runs import Step

AUDITOR, RULES = "auditor", "rules"
_STATUSES: dict[str, Status] = {"continue": "clear", "alarm": "flagged", "unjudged": "unjudged"}
_DRAFT_CHARACTERS = 4000
_FEEDBACK = """Your draft was checked and has not been sent to anyone.
Draft: {draft}
Possible problems:
{problems}
Write it again with any real problem put right. Do not mention this note."""


def feedback_on(finding: Finding, draft: Step) -> str:
    problems = [
        f"- {one_line(check.indicator)}: {one_line(check.rationale)}"
        for check in finding.checks
        if check.status == "flagged"
    ]
    return _FEEDBACK.format(draft=one_line(draft.as_text())[:_DRAFT_CHARACTERS], problems="\n".join(problems))


def finding_of(verdict: Verdict, name: str = AUDITOR) -> Finding:
    reason = verdict.reason or ""
    if verdict.fallback and not verdict.alarm:
        reason = f"the cheap stage judged it alone: {verdict.fallback}"
    if verdict.alarm and verdict.step is not None and verdict.step < verdict.judged_step:
        reason = f"It builds on an earlier message by {verdict.agent} that looks wrong: {reason}"
    return Finding(
        checks=[Check(indicator=name, status=_STATUSES[verdict.status], rationale=reason)],
        risk=verdict.risk,
        left_out=verdict.left_out,
        # An alarm's reason is a call of its own.
        calls=0 if name == RULES else 1 + verdict.alarm,
        prompt_tokens=verdict.prompt_tokens,
        generated_tokens=verdict.generated_tokens,
    )


def verdict_of(finding: Finding, position: int, agent: str) -> Verdict:
    if finding.status == "clear":
        return Verdict("continue", position, finding.risk)
    reason = "; ".join(check.rationale for check in finding.checks if check.status == finding.status)
    status: Literal["alarm", "unjudged"] = "alarm" if finding.status == "flagged" else "unjudged"
    return Verdict(status, position, finding.risk, position, agent, reason)
