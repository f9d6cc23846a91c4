"""LangGraph's states and updates as steps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langgraph.types import Command, Overwrite, Send

from forewarn.adapters.messages import ASSISTANT, spoken, task_and_history
from forewarn.runs import Step
from forewarn.runs.importers.messages import Turn, speaker_of, turns_of
from forewarn.runs.parts import as_json

_PREBUILT_NODES = ("agent", "model")


def speaker_at(path: Sequence[str]) -> str:
    """The innermost of these nested nodes, leaving out a prebuilt agent's own names for its model."""
    return next((name for name in reversed(path) if name not in _PREBUILT_NODES), ASSISTANT)


def fields_of(update: Any) -> Iterator[tuple[str, Any]]:
    """Each key and value in a state, or in anything that a node may return."""
    if isinstance(update, Command):
        yield from fields_of(update.update)
        for target in update.goto if isinstance(update.goto, list | tuple) else [update.goto]:
            yield from fields_of(target.arg) if isinstance(target, Send) else ()
    elif isinstance(update, Mapping):
        for key, value in update.items():
            yield key, value.value if isinstance(value, Overwrite) else value
    elif isinstance(update, list | tuple) and any(isinstance(item, Command) for item in update):
        for item in update:
            yield from fields_of(item)
    elif isinstance(update, BaseMessage) or not hasattr(update, "__dict__"):
        yield from [("", update)] if update is not None else ()
    else:
        yield from fields_of(vars(update))


def messages_in(key: str, value: Any) -> list[tuple[Any, BaseMessage]]:
    """Each message as it was given, and converted."""
    items = value if isinstance(value, list) else [value]
    if not (str(key).endswith("messages") or any(isinstance(item, BaseMessage) for item in items)):
        return []
    try:
        return list(zip(items, convert_to_messages(items), strict=True))
    except (ValueError, NotImplementedError):
        return []


def turns_in(messages: Iterable[BaseMessage]) -> list[Turn]:
    return [turn for message in messages for turn in turns_of(dict(message))]


def _as_text(fields: Mapping[str, Any]) -> str:
    return "\n".join(f"{key}: {as_json(value)}" if key else as_json(value) for key, value in fields.items())


class StateText:
    """A state as text, taken before a node runs, because the node may change it in place."""

    def __init__(self, state: Any) -> None:
        self._fields: dict[str, str] = {}
        # Holding the objects keeps their ids from being reused.
        self._given: list[Any] = []
        self._messages: set[tuple[object, str]] = set()
        self.steps: list[Step] = []
        for key, value in fields_of(state):
            for given, message in (found := messages_in(key, value)):
                self._given.append(given)
                self.steps += (steps := [turn.step for turn in turns_in([message])])
                self._messages.add(self._mark(given, message, steps))
            if not found:
                self._fields[key] = as_json(value)

    @staticmethod
    def _mark(given: Any, message: BaseMessage, steps: list[Step]) -> tuple[object, str]:
        return message.id or id(given), "\n".join(step.as_text() for step in steps)

    def has_message(self, given: Any, message: BaseMessage) -> bool:
        return self._mark(given, message, [turn.step for turn in turns_in([message])]) in self._messages

    def has_field(self, key: str, value: Any) -> bool:
        return as_json(value) in ("[]", self._fields.get(key))


def update_steps(
    before: StateText, update: Any, node: str, keys: Sequence[str], whole: bool, by_role: bool = True
) -> list[Step]:
    """What an update adds to the state. With `whole`, one with no message is read in full.

    Without `by_role`, what the node writes in the user's or the system's role is the node's own.
    """
    turns, others, has_messages = list[Turn](), {}, False
    for key, value in fields_of(update):
        found = messages_in(key, value)
        has_messages = has_messages or bool(found)
        turns += turns_in(
            message
            for given, message in found
            if not (before.has_message(given, message) or isinstance(message, RemoveMessage))
        )
        if not found and not before.has_field(key, value):
            others[key] = value
    if keys or has_messages or not whole:
        others = {key: value for key, value in others.items() if key in keys}
    for turn in (turn for turn in turns if turn.role in ("user", "system")):
        is_nodes_own = turn.step.agent == turn.role and not by_role
        turn.step.agent = node if is_nodes_own else speaker_of(turn.step.agent)
    steps = [*spoken(turns, node, before.steps), Step(agent=node, content=_as_text(others))]
    return [step for step in steps if step.as_text() or step.tool_call_id]


def opening(saved: Any, given: Any, keys: Sequence[str]) -> tuple[str, list[Step], str]:
    """The task, the history and any system prompt, from a thread's saved state and this call's input."""
    fields = [*fields_of(saved), *fields_of(given)]
    messages = {
        message.id or id(message): message
        for key, value in fields
        for _, message in messages_in(key, value)
        if not isinstance(message, RemoveMessage)
    }
    task, history, system = task_and_history(turns_in(messages.values()))
    others = {key: value for key, value in fields if (key in keys if keys or messages else True)}
    return "\n".join(text for text in (task, _as_text(others)) if text), history, system
