"""Builds a run from turns: finds the task, the user, and the call that each result answers."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

from forewarn.runs.importers.messages import Turn, code_result, speaker_of
from forewarn.runs.schema import OUTSIDERS, Step, ToolCall

# A result is looked for among this many calls, which keeps a run of unanswered ones linear.
_MOST_WAITING = 1000
# How frameworks hand a result to a model that has no role for tools.
_TAG = r"<tool_response>|(?=<(?:returncode|tool_result|function_results)>)"
_OBSERVATION = re.compile(rf"(Call id: \S+\s+)?(?:(?:Observation|OBSERVATION)(?: \d+)?:|({_TAG}))\s*")
_WRITTEN_CALL = re.compile(r'\b(Act(ion)?|Thought|Code)( \d+)?:|\w[(\[]|```|</\w+>|\{\s*+"')


def observed(reply: Step, text: str) -> str | None:
    """The result in a user's message. A person may open with "Observation:" too, so that needs a call."""
    if not (mark := _OBSERVATION.match(text)):
        return None
    is_result = mark.lastindex or reply.tool_calls or _WRITTEN_CALL.search(reply.as_text())
    return text[mark.end() :].removesuffix("</tool_response>") if is_result else None


def _with_results(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Finds results that came as messages. Code's output must be another speaker's: a model may invent it."""
    coders = set[str]()
    for before, turn in pairwise([Turn("", Step(agent="user")), *turns]):
        step = turn.step
        follows_reply = before.role == "assistant" and step.agent == "user"
        if follows_reply and (text := observed(before.step, step.content)) is not None:
            step.agent = "tool" if before.step.tool_calls else "environment"
            turn.role, step.content = "tool", text
        may_run = turn.role in ("user", "assistant") and step.agent != "assistant" and not step.tool_calls
        if may_run and coders - {step.agent} and (result := code_result(step.content)):
            yield result
            continue
        coders |= {step.agent} if turn.role != "system" and "```" in step.content else set()
        yield turn


class _Calls:
    def __init__(self) -> None:
        self.unanswered = self.unasked = 0
        self._waiting, self._latest = deque[ToolCall](maxlen=_MOST_WAITING), list[ToolCall]()
        self._names: dict[str | None, str] = {}

    def make(self, calls: list[ToolCall]) -> None:
        self._waiting += calls
        self._names |= {call.id: call.name for call in calls}
        self._latest = list(calls)
        self.unanswered += len(calls)

    def answer(self, result: Step) -> None:
        """By its id, or else by its place after the latest reply, or else by its tool's name."""
        key, name = result.tool_call_id, result.agent
        by_id = (call for call in reversed(self._waiting) if key and call.id == key)
        by_place = (call for call in self._latest if name in ("tool", call.name) and not (key and call.id))
        by_name = (call for call in reversed(self._waiting) if name == call.name and not (key and call.id))
        if call := next(chain(by_id, by_place, by_name), None):
            self.unanswered -= 1
            self._latest = [other for other in self._latest if other is not call]
            self._waiting = deque((other for other in self._waiting if other is not call), _MOST_WAITING)
            if call.id != key:
                result.tool_call_id = call.id = call.id or key
        self.unasked += not call and (key not in self._names if key else name == "tool")
        if name == "tool":
            result.agent = call.name if call else self._names.get(key, "tool")


def _named_person(said: list[Turn]) -> str | None:
    """One named user beside an unnamed assistant is a person. A group chat names all its agents."""
    users, assistants = (
        {turn.step.agent for turn in said if turn.role == role} for role in ("user", "assistant")
    )
    assistants |= users & {"assistant"}
    names = users - OUTSIDERS - assistants
    return names.pop() if len(names) == 1 and assistants == {"assistant"} else None


def conversation(turns: Iterable[Turn], notes: Counter[str] | None = None) -> dict[str, Any]:
    """A run's `task`, `steps` and `meta`. Live audits choose their task here too: the opening words."""
    system, task, steps, calls = [], list[Step](), list[Step](), _Calls()
    said = list(turns)
    person = _named_person(said)
    for turn in (turn for turn in said if turn.role in ("user", "assistant")):
        name = turn.step.agent
        if name == person or (speaker_of(name) == "user" and not turn.step.tool_calls):
            # In the person's own copy of a chat, it is they who have the assistant's role.
            turn.role, turn.step.agent = "user", "user"
            person = person or (name if name != "user" else None)
    for turn in _with_results(said):
        step = turn.step
        if not steps and turn.role == "system":
            system.append(step.content)
            continue
        # In a group chat's log, every other agent has the role of a user.
        if not steps and turn.role == "user" and (not task or task[0].agent == step.agent):
            task.append(step)
            continue
        if step.tool_calls:
            calls.make(step.tool_calls)
        if turn.role == "tool":
            calls.answer(step)
        # Reasoning that is recorded apart belongs to the message after it.
        last = steps[-1] if steps else None
        if last and last.agent == step.agent and last.thought and last.as_text() == last.thought:
            step.thought = "\n".join(filter(None, [steps.pop().thought, step.thought]))
        steps.append(step)
    if not task:
        # After an assistant's greeting the user's first words stay a step too. With no user, an agent began.
        task = [turn.step for turn in said if turn.step.agent == "user"][:1]
        if not task and len(steps) > 1 and steps[0].agent != "assistant" and not steps[0].tool_calls:
            task = [steps.pop(0)] if any(turn.role == "user" for turn in said) else []
    if notes is not None:
        notes.update(
            f"parts have the unknown type {kind!r}, so they are kept as JSON text"
            for turn in said
            for kind in turn.unknown
        )
        notes.update(["tool calls have no recorded result"] * calls.unanswered)
        notes.update(["tool results answer no call that could be read"] * calls.unasked)
    meta = {"system": "\n".join(dict.fromkeys(system))} if system else {}
    meta |= {"user": person} if person else {}
    return {"task": "\n".join(step.content for step in task if step.content), "steps": steps, "meta": meta}
