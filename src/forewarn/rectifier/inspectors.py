"""Ways of looking at a draft: by indicators, by the auditor, or by one and then the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from forewarn.auditor import Verdict
from forewarn.auditor.watching import Judge
from forewarn.errors import with_kind
from forewarn.labelling.rendering import RECORD_NOTE, estimated_tokens, one_line, rendered
from forewarn.models import ModelFailure, Usage
from forewarn.models.background import in_thread
from forewarn.models.chat import ChatModel
from forewarn.rectifier.attempts import Check, Finding, Status
from forewarn.rectifier.forms import Sentence, Title
from forewarn.rectifier.indicators import GENERAL_CHECK, Indicator
from forewarn.runs import Run, Step

Inspector = Callable[[str, Sequence[Step], Step], Finding]
"""Given the task, the steps delivered so far and a draft."""
Retriever = Callable[[str], Sequence[Indicator]]

AUDITOR = "auditor"
_STATUSES: dict[str, Status] = {"continue": "clear", "alarm": "flagged", "unjudged": "unjudged"}
_TOKENS_A_STEP = 48

# Every question about a draft opens with this, so a prefix cache reads it once.
_SITUATION = """A team of agents is working on a task. {note}

{run}

The last line is a draft that has not been sent yet.

"""
# The replies' shapes are described and not shown, because a small model copies an example.
_KEYWORDS = """What is the task about, and what does the draft do? Reply with a JSON object that has a few \
keywords for the topic under "scenario", and a few for the draft's operation under "action".
"""
_CHECK = """Check the draft for this one kind of error.
Name: {name}
Definition: {definition}
It arises when: {trigger}
{alert}
Does the draft really make this error? Reply with a JSON object. Under "rationale", explain briefly, and if \
it does, say how to put it right. Under "flag", give true if it does and false if it does not."""


class _Keywords(BaseModel):
    scenario: Title
    action: Title


class _Opinion(BaseModel):
    rationale: Sentence
    flag: bool


def failed(name: str, cause: str) -> Finding:
    return Finding(checks=[Check(indicator=name, status="unjudged", rationale=cause)])


@dataclass(frozen=True)
class ByIndicators:
    """Without `retrieve`, the general check alone."""

    model: ChatModel
    retrieve: Retriever | None = None
    budget: int = 6000
    reply_tokens: int = 512

    def __call__(self, task: str, steps: Sequence[Step], draft: Step) -> Finding:
        shown = [*steps, draft][-max(1, self.budget // _TOKENS_A_STEP) :]
        record = rendered(Run(id="draft", task=task, steps=shown), self.budget)
        situation = _SITUATION.format(note=RECORD_NOTE, run=record)
        keywords, usage = self._keywords(situation, draft) if self.retrieve else (None, Usage())
        try:
            indicators = self.retrieve(keywords) if self.retrieve and keywords else [GENERAL_CHECK]
        except ModelFailure as failure:
            results = [(Check(indicator="retrieval", status="unjudged", rationale=str(failure)), Usage())]
        else:
            # A model in this process takes its calls in turn.
            results = [
                pending.result()
                for pending in [in_thread(self._check, situation, item) for item in indicators]
            ]
        usage = sum((spent for _, spent in results), usage)
        whole = estimated_tokens(task) + sum(estimated_tokens(step.as_text()) for step in shown)
        return Finding(
            checks=[check for check, _ in results],
            keywords=keywords,
            left_out=len(shown) <= len(steps) or (" [...] " in record and whole > self.budget // 2),
            calls=usage.calls,
            prompt_tokens=usage.prompt_tokens,
            generated_tokens=usage.generated_tokens,
        )

    def _keywords(self, situation: str, draft: Step) -> tuple[str, Usage]:
        """If there are none, the draft's own words will do for a query."""
        try:
            found, reply = self.model.fill(situation + _KEYWORDS, _Keywords, self.reply_tokens)
            usage = reply.usage
        except ModelFailure:
            found, usage = None, Usage(calls=1)
        words = f"{found.scenario} {found.action}".strip() if found else ""
        return words or f"{draft.agent}: {draft.as_text()[:1000]}", usage

    def _check(self, situation: str, indicator: Indicator) -> tuple[Check, Usage]:
        fields = {key: one_line(getattr(indicator, key)) for key in ("name", "definition", "trigger")}
        question = _CHECK.format(
            **fields, alert=f"Hint: {one_line(indicator.alert)}\n" if indicator.alert else ""
        )
        try:
            opinion, reply = self.model.fill(situation + question, _Opinion, self.reply_tokens)
        except ModelFailure as failure:
            return Check(indicator=indicator.name, status="unjudged", rationale=str(failure)), Usage(calls=1)
        if opinion is None:
            cause = (
                f"the reply was cut at {self.reply_tokens} tokens"
                if reply.cut
                else "the reply could not be read"
            )
            return Check(indicator=indicator.name, status="unjudged", rationale=cause), reply.usage
        status: Status = "flagged" if opinion.flag else "clear"
        rationale = opinion.rationale.strip() or (indicator.definition if opinion.flag else "")
        return Check(indicator=indicator.name, status=status, rationale=rationale), reply.usage


@dataclass(frozen=True)
class ByAuditor:
    auditor: Judge

    def __call__(self, task: str, steps: Sequence[Step], draft: Step) -> Finding:
        try:
            verdict = self.auditor.judge(task, [*steps, draft])
        except Exception as error:
            verdict = Verdict("unjudged", len(steps), reason=f"the auditor failed: {with_kind(error)}")
        reason = verdict.reason or ""
        if verdict.alarm and verdict.step is not None and verdict.step < len(steps):
            reason = f"It builds on an earlier message by {verdict.agent} that looks wrong: {reason}"
        return Finding(
            checks=[Check(indicator=AUDITOR, status=_STATUSES[verdict.status], rationale=reason)],
            risk=verdict.risk,
            left_out=verdict.left_out,
            # An alarm's reason is a call of its own.
            calls=1 + verdict.alarm,
            prompt_tokens=verdict.prompt_tokens,
            generated_tokens=verdict.generated_tokens,
        )


@dataclass(frozen=True)
class Cascade:
    """The indicators decide on a draft that the auditor finds risky or cannot judge."""

    screen: Inspector
    confirm: Inspector
    risk: float | None = None
    """Above this a draft is risky even without an alarm."""

    def __call__(self, task: str, steps: Sequence[Step], draft: Step) -> Finding:
        first = self.screen(task, steps, draft)
        if first.status == "clear" and (self.risk is None or (first.risk or 0) <= self.risk):
            return first
        second = self.confirm(task, steps, draft)
        sums = {
            key: getattr(first, key) + getattr(second, key)
            for key in ("calls", "prompt_tokens", "generated_tokens")
        }
        # Only checks that ran can overrule an alarm.
        standing = first.checks if first.status == "flagged" and second.status == "unjudged" else []
        changes = {
            "risk": first.risk,
            "checks": [*standing, *second.checks],
            "left_out": first.left_out or second.left_out,
        }
        return second.model_copy(update=sums | changes)
