"""The gate's ways to check a draft: indicators, an auditor, a user's function, or a cascade of two."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel

from forewarn.auditor.watching import AnyAuditor
from forewarn.base.background import in_thread
from forewarn.base.deadlines import Deadline, current_deadline
from forewarn.base.secrets import without_secrets
from forewarn.base.user_code import ignoring_unknown_keywords
from forewarn.labelling.rendering import RECORD_NOTE, estimated_tokens, one_line, rendered
from forewarn.live.attempts import AUDITOR, RULES, Check, Finding, Status, finding_of
from forewarn.live.door import Door, Question, about_last_step
from forewarn.models import ModelFailure, Usage
from forewarn.models.chat import ChatModel
from forewarn.models.forms import Sentence, Title
from forewarn.rectifier.fitness import CONTRADICTS, contradicts
from forewarn.rectifier.indicators import GENERAL_CHECK, Indicator
from forewarn.rectifier.pool import Pool
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.runs.masking import masked_steps
from forewarn.scorers.language.prompts import speaker_tag

Retriever = Callable[[str], Sequence[Indicator]]

_TOKENS_A_STEP = 48
_GAP = " [...] "

# Every question about a draft opens with this, so a prefix cache reads it once.
_SITUATION = """A team of agents is working on a task. {note}

{run}

The last line is a draft that has not been sent yet.

"""
# The replies' shapes are described and not shown, because a small model copies an example.
_KEYWORDS = """What is the task about, and what does the draft do? Reply with a JSON object that has a few \
keywords for the topic under "scenario", and a few for the draft's operation under "action".
"""
# Asked only whether the error is there, a small model repeats its definition and agrees.
_CHECK = """Check the draft for this one kind of error. It may well be sound.
Name: {name}
Definition: {definition}
It arises when: {trigger}
{alert}
Reply with a JSON object. Under "rationale", first say what the task needs now, with the exact values from \
the task and the earlier steps. Then say what the draft does, with its exact values, and whether the two \
match. Be brief. Under "flag", give true if the draft makes this error, and false if it does not."""


class _Keywords(BaseModel):
    scenario: Title
    action: Title


class _Opinion(BaseModel):
    rationale: Sentence
    flag: bool


def nearest_in(pool: Pool, count: int, duplicates: bool = False) -> Retriever:
    return lambda query: [item for item, _ in pool.search(query, count, duplicates)]


def _unjudged(name: str, cause: str) -> Check:
    return Check(indicator=name, status="unjudged", rationale=cause)


def _failed(cause: str) -> Finding:
    return Finding(checks=[_unjudged("gate", cause)])


class Inspector(ABC):
    @abstractmethod
    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        """`steps` are those delivered so far."""

    def within(self, seconds: float) -> "Inspector":
        """The same, but a draft is `unjudged` if this raises or takes longer."""
        return _Timed(self, Door(seconds))


@dataclass(frozen=True)
class _Timed(Inspector):
    inspect: Inspector
    door: Door

    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        return self.door.ask(Question(partial(self.inspect, briefing, steps, draft), _failed, "the check"))


class ByFunction(Inspector):
    """A function of (task, steps, draft), which returns a finding or answers as a rule does."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = ignoring_unknown_keywords(function)

    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        found = self._function(briefing.task, steps, draft, **briefing.keywords)
        if isinstance(found, Finding):
            return found if found.checks else _failed("its function returned a Finding with no check")
        if found and not isinstance(found, str):
            return _failed(f"its function returned {type(found).__name__}; return a sentence or None")
        status: Status = "flagged" if found else "clear"
        return Finding(
            checks=[Check(indicator=RULES, status=status, rationale=without_secrets(str(found or "")))]
        )


@dataclass(frozen=True)
class ByIndicators(Inspector):
    """Has a chat model check a draft against each retrieved indicator, or else make the general check."""

    model: ChatModel
    retrieve: Retriever | None = None
    budget: int = 6000
    reply_tokens: int = 512

    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        *steps, draft = masked_steps([*steps, draft])
        record, history_cut, draft_cut = self._record(without_secrets(briefing.task), steps, draft)
        situation = _SITUATION.format(note=RECORD_NOTE, run=record)
        keywords, usage = self._keywords(situation, draft) if self.retrieve else (None, Usage())
        try:
            indicators = self.retrieve(keywords) if self.retrieve and keywords else [GENERAL_CHECK]
        except ModelFailure as failure:
            results = [(_unjudged("retrieval", str(failure)), Usage())]
        else:
            # A model in this process takes its calls in turn.
            pending = [in_thread(self._check, situation, item) for item in indicators]
            results = [check.result() for check in pending]
        usage = sum((spent for _, spent in results), usage)
        checks = [check for check, _ in results]
        if draft_cut:
            cause = f"the draft is over {self.budget} tokens, so its middle was not checked"
            checks.append(_unjudged("length", cause))
        return Finding(
            checks=checks,
            keywords=keywords,
            left_out=history_cut or draft_cut,
            calls=usage.calls,
            prompt_tokens=usage.prompt_tokens,
            generated_tokens=usage.generated_tokens,
        )

    def _record(self, task: str, steps: Sequence[Step], draft: Step) -> tuple[str, bool, bool]:
        """The run as text within the budget, whether its history was cut, and whether the draft was."""
        text = one_line(draft.as_text())
        if draft_cut := (size := estimated_tokens(text)) > self.budget:
            end = len(text) * self.budget // size // 2
            text = text[:end] + _GAP + text[-end:]
        rest = max(self.budget - size, self.budget // 4)
        shown = list(steps[-max(1, rest // _TOKENS_A_STEP) :])
        history = rendered(Run(id="draft", task=task, steps=shown), rest)
        gaps = sum(part.count(_GAP) for part in (task, *(step.as_text() for step in shown)))
        history_cut = len(shown) < len(steps) or history.count(_GAP) > gaps
        return f"{history}\n{len(shown)} {one_line(speaker_tag(draft.agent))}: {text}", history_cut, draft_cut

    def _keywords(self, situation: str, draft: Step) -> tuple[str, Usage]:
        """The query for retrieval: the model's keywords, or else the draft's own words."""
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
            return _unjudged(indicator.name, str(failure)), Usage(calls=1)
        if opinion is None:
            cause = f"was cut at {self.reply_tokens} tokens" if reply.cut else "could not be read"
            return _unjudged(indicator.name, f"the reply {cause}"), reply.usage
        if contradicts(opinion.rationale, opinion.flag):
            cause = f"{CONTRADICTS} of {str(opinion.flag).lower()}: {opinion.rationale.strip()}"
            return _unjudged(indicator.name, cause), reply.usage
        status: Status = "flagged" if opinion.flag else "clear"
        rationale = opinion.rationale.strip() or (indicator.definition if opinion.flag else "")
        return Check(indicator=indicator.name, status=status, rationale=rationale), reply.usage


@dataclass(frozen=True)
class ByAuditor(Inspector):
    auditor: AnyAuditor
    timeout: float | None = None
    """For a caller that has set no deadline."""
    name: str = AUDITOR

    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        deadline = current_deadline() or (Deadline(self.timeout) if self.timeout else None)
        verdict = about_last_step(self.auditor, briefing, [*steps, draft]).answered(deadline)
        return finding_of(replace(verdict, judged_step=len(steps)), self.name)


@dataclass(frozen=True)
class Cascade(Inspector):
    """Checks a draft with `screen`, and passes it to `confirm` if it is risky or could not be judged."""

    screen: Inspector
    confirm: Inspector
    risk: float | None = None
    """Above this a draft is risky even without an alarm."""

    def within(self, seconds: float) -> Inspector:
        """Each stage has the time to itself, so that slow indicators do not lose the auditor's alarm."""
        return replace(self, screen=self.screen.within(seconds), confirm=self.confirm.within(seconds))

    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        first = self.screen(briefing, steps, draft)
        if first.status == "clear" and (self.risk is None or (first.risk or 0) <= self.risk):
            return first
        second = self.confirm(briefing, steps, draft)
        # Only checks that ran can overrule an alarm.
        standing = first.checks if first.status == "flagged" and second.status == "unjudged" else []
        changes = {
            "risk": first.risk,
            "basis": first.basis,
            "screen": first.checks[0],
            "checks": [*standing, *second.checks],
            "left_out": first.left_out or second.left_out,
            "calls": first.calls + second.calls,
            "prompt_tokens": first.prompt_tokens + second.prompt_tokens,
            "generated_tokens": first.generated_tokens + second.generated_tokens,
        }
        return second.model_copy(update=changes)
