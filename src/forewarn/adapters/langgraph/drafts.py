"""Running a LangGraph node to get a draft, and replacing an update that the gate rejects."""

import copy
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.types import Command
from pydantic import BaseModel

from forewarn.adapters.gating import NOTICE, GatedRecording, Rejected
from forewarn.adapters.langgraph.state import StateText, fields_of, messages_in

FEEDBACK_KEY = "forewarn_feedback"


def draft(
    node: Runnable[Any, Any], state: Any, config: Any, options: dict[str, Any], feedback: str | None
) -> Any:
    return _without(feedback, node.invoke(*_for_draft(state, config, feedback), **options))


async def adraft(
    node: Runnable[Any, Any], state: Any, config: Any, options: dict[str, Any], feedback: str | None
) -> Any:
    return _without(feedback, await node.ainvoke(*_for_draft(state, config, feedback), **options))


def _without(feedback: str | None, update: Any) -> Any:
    """The update without the feedback, since a node may return all the messages that it was given."""
    for key, value in fields_of(update) if feedback else ():
        if isinstance(value, list) and (found := messages_in(key, value)):
            value[:] = [given for given, message in found if message.content != feedback]
    return update


def _copied(value: Any) -> Any:
    """Data is copied, because a node may write its draft into it. Clients and the like are shared."""
    if type(value) in (list, set, tuple):
        return type(value)(map(_copied, value))
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update({key: _copied(item) for key, item in value.items()})
        return twin
    is_record = isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type))
    if not is_record or isinstance(value, Runnable) or not hasattr(value, "__dict__"):
        return value
    twin = copy.copy(value)
    vars(twin).update(_copied(vars(value)))
    return twin


def _for_draft(state: Any, config: RunnableConfig | None, feedback: str | None) -> tuple[Any, Any]:
    state = _copied(state)
    if feedback is None:
        return state, config
    for key, value in fields_of(state):
        if isinstance(value, list) and messages_in(key, value):
            # In the form that the node is used to.
            forms: dict[type, Any] = {
                dict: {"role": "user", "content": feedback},
                tuple: ("user", feedback),
                str: feedback,
            }
            value.append(forms.get(type(value[-1])) or HumanMessage(feedback))
    config = config or {}
    return state, {**config, "configurable": {**config.get("configurable", {}), FEEDBACK_KEY: feedback}}


def notice_for(rejected: Rejected, before: StateText, recording: GatedRecording) -> Any:
    """An update with a notice in place of the rejected message, since routers read the last message.

    If the rejected update also routes or sets other fields, the team is stopped, or stale routes would hold.
    """
    update, notices = rejected.draft, {}
    parts = update if isinstance(update, list | tuple) else [update]
    routes = any(isinstance(part, Command) and part.goto for part in parts)
    for key, value in fields_of(update):
        if found := messages_in(key, value):
            notice = AIMessage(NOTICE, name=rejected.attempt.step.agent)
            earlier = [given for given, message in found if before.has_message(given, message)]
            notices[key] = [*earlier, notice] if isinstance(value, list) else notice
        elif not before.has_field(key, value):
            routes = True
    if routes:
        raise recording.halt(rejected) from None
    return notices.get("", notices)
