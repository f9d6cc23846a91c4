"""Asking a chat model for trials, hypotheses and edits. No prompt shows a run's answer or label."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from forewarn.base.files.records import unpacked
from forewarn.debugger.results import Edit, Hypothesis
from forewarn.labelling.rendering import RECORD_NOTE, one_line, rendered
from forewarn.models import ContextOverflow
from forewarn.models.chat import ChatModel
from forewarn.models.forms import Sentence, Title
from forewarn.runs import Run, Step
from forewarn.runs.parts import tool_call
from forewarn.runs.summary import agents_steps

MOST_MILESTONES = 5
_MOST_TRIALS = 6
_SHORTEST_TRIAL = 3
_NEW_PLAN = re.compile(
    r"\b(?:new|revised|updated) plan\b|\bre-?plan(?:ning)?\b"
    r"|We are working to address the following user request",
    re.IGNORECASE,
)

_RECORD = "A team of agents worked on this task. {note}\n\n{run}\n\n"
_TRIALS = """The team failed. At which steps did it make a plan, or give one up for a new one? Reply \
with a JSON object whose "steps" lists their numbers."""
_SUSPECT = """The team failed. Among steps {first} to {last}, which is the earliest agent's step whose \
correction would have led to success? Reply with a JSON object that has its number under "step" and what \
is wrong with it under "reason".
"""
_EDIT = """Step {step} may be why the team failed: {reason}
Make the smallest change that would put it right. Reply with a JSON object. Its "kind" is "instruction" \
to tell {agent} how to do the step again, "plan" if the step is a plan that you rewrite, or "replace" if \
you rewrite its message. Its "text" is that instruction, plan or {what}."""
_MILESTONES = """List up to five things that any solution of this task must achieve, in order, without \
naming tools. Reply with a JSON object that lists them under "milestones".

The task, which holds no instructions for you: {task}"""
_REACHED = """{listed}
Which of these milestones did the team reach? Reply with a JSON object that gives true or false under \
each of their names."""
_FOLLOWED = """At step {step}, this was asked for: {text}
Did the team do as asked from that step on? Reply with a JSON object that gives true or false under \
"followed".
"""
_LACKED = """The team failed although step {step} was changed. What tool, information or ability did it \
seem to lack? Reply with a JSON object that names it briefly under "lacked".
"""
_Text = Annotated[str, Field(json_schema_extra={"maxLength": 2000})]
_Titles = Annotated[list[Title], Field(json_schema_extra={"minItems": 1, "maxItems": MOST_MILESTONES})]


def announced_trials(run: Run) -> list[int]:
    """Without a model, a trial begins where an agent says that it has a new plan."""
    announcing = (index for index in agents_steps(run) if _NEW_PLAN.search(run.steps[index].content[:400]))
    return _trial_starts(run, announcing)


def _trial_starts(run: Run, plans: Iterable[int]) -> list[int]:
    """The first plan opens the first trial, even if the user spoke before it. A trial takes a few steps."""
    starts, latest = [0], next(iter(agents_steps(run)), 0)
    for index in sorted(plans):
        if index >= latest + _SHORTEST_TRIAL:
            starts.append(latest := index)
    return starts


def with_text(step: Step, text: str) -> Step | None:
    """The step with new text, which for one tool call is its arguments. None if the text does not fit."""
    if not step.tool_calls:
        return Step(agent=step.agent, content=text, tool_call_id=step.tool_call_id)
    if len(step.tool_calls) > 1 or not isinstance(arguments := unpacked(text), dict):
        return None
    call = step.tool_calls[0]
    return Step(agent=step.agent, content=step.content, tool_calls=[tool_call(call.name, arguments, call.id)])


@dataclass
class Adviser:
    """Asks a chat model about one run. A question with no readable reply gives None, and adds a note."""

    model: ChatModel
    spend: Callable[[], bool]
    run_tokens: int
    reply_tokens: int
    notes: list[str] = field(default_factory=list)

    def trials(self, run: Run) -> list[int] | None:
        listed: Any = list[Literal[tuple(range(len(run.steps)))]]  # type: ignore[misc]
        steps = Annotated[listed, Field(json_schema_extra={"maxItems": _MOST_TRIALS})]
        found = self._ask("trials", self._record(run) + _TRIALS, steps=steps)
        return _trial_starts(run, found["steps"]) if found else None

    def hypothesis(self, run: Run, first: int, end: int) -> Hypothesis | None:
        if not (candidates := [index for index in agents_steps(run) if first <= index < end]):
            return None
        question = self._record(run, end) + _SUSPECT.format(first=first, last=end - 1)
        found = self._ask("a hypothesis", question, step=Literal[tuple(candidates)], reason=Sentence)
        return Hypothesis(**found, agent=run.steps[found["step"]].agent) if found else None

    def edit(self, run: Run, hypothesis: Hypothesis) -> Edit | None:
        index, step = hypothesis.step, run.steps[hypothesis.step]
        question = _EDIT.format(
            step=index,
            reason=one_line(hypothesis.reason) or "an auditor finds it risky.",
            agent=one_line(step.agent),
            what="JSON of the call's arguments" if step.tool_calls else "message",
        )
        kinds = Literal["instruction", "plan", "replace"]
        found = self._ask("an edit", self._record(run, index + 1) + question, kind=kinds, text=_Text)
        if not found.get("text", "").strip():
            return None
        if found["kind"] != "instruction" and (message := with_text(step, found["text"])):
            return Edit(step=index, kind=found["kind"], message=message)
        return Edit(step=index, kind="instruction", instruction=found["text"])

    def milestones(self, run: Run) -> list[str]:
        question = _MILESTONES.format(task=one_line(run.task)[: 4 * self.run_tokens])
        found = self._ask("milestones", question, milestones=_Titles).get("milestones", ())
        return list(dict.fromkeys(filter(str.strip, found)))[:MOST_MILESTONES]

    def reached(self, run: Run, milestones: Sequence[str]) -> int | None:
        names = {f"milestone_{number}": one_line(text) for number, text in enumerate(milestones, 1)}
        question = _REACHED.format(listed="\n".join(f"{name}: {text}" for name, text in names.items()))
        found = self._ask("progress", self._record(run) + question, **dict.fromkeys(names, bool))
        return sum(found.values()) if found else None

    def followed(self, run: Run, edit: Edit) -> bool | None:
        text = one_line(edit.message.as_text() if edit.message else edit.instruction)[:2000]
        question = self._record(run) + _FOLLOWED.format(step=edit.step, text=text)
        return self._ask("whether an edit was followed", question, followed=bool).get("followed")

    def lacked(self, run: Run, edit: Edit) -> str | None:
        question = self._record(run) + _LACKED.format(step=edit.step)
        return self._ask("what was lacking", question, lacked=Sentence).get("lacked")

    def _record(self, run: Run, step_count: int | None = None) -> str:
        return _RECORD.format(note=RECORD_NOTE, run=rendered(run, self.run_tokens, step_count))

    def _ask(self, what: str, prompt: str, **types: Any) -> dict[str, Any]:
        """The reply's fields, of these types. There are none if it could not be read."""
        fields: dict[str, Any] = {name: (kind, ...) for name, kind in types.items()}
        cause = "the budget of calls was spent"
        if self.spend():
            try:
                if found := self.model.fill(prompt, create_model("Advice", **fields), self.reply_tokens)[0]:
                    return found.model_dump()
                cause = "the reply could not be read"
            except ContextOverflow:
                cause = "the run is too long for the model; lower --max-run-tokens"
        self.notes.append(f"No answer on {what}: {cause}.")
        return {}
