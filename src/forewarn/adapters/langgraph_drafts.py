"""Running a LangGraph node for a draft, and what is left of an update that the gate rejects."""

import copy
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.types import Command

from forewarn.adapters.gating import NOTICE
from forewarn.adapters.langgraph_state import fields_of, messages_in

FEEDBACK_KEY = "forewarn_feedback"


def draft(
    node: Runnable[Any, Any], state: Any, config: Any, options: dict[str, Any], feedback: str | None
) -> Any:
    return _without_feedback(node.invoke(*_for_draft(state, config, feedback), **options))


async def adraft(
    node: Runnable[Any, Any], state: Any, config: Any, options: dict[str, Any], feedback: str | None
) -> Any:
    return _without_feedback(await node.ainvoke(*_for_draft(state, config, feedback), **options))


def _without_feedback(update: Any) -> Any:
    """A node may return all the messages that it was given."""
    for _, value in fields_of(update):
        if isinstance(value, list) and any(getattr(item, "id", None) == FEEDBACK_KEY for item in value):
            value[:] = [item for item in value if getattr(item, "id", None) != FEEDBACK_KEY]
    return update


def _for_draft(state: Any, config: RunnableConfig | None, feedback: str | None) -> tuple[Any, Any]:
    """The state's containers are copies, because a node may append its draft to them in place."""
    fields: dict[str, Any] = {
        key: copy.copy(value) if isinstance(value, list | dict | set) else value
        for key, value in fields_of(state)
    }
    if feedback is not None:
        config = {
            **(config or {}),
            "configurable": {**(config or {}).get("configurable", {}), FEEDBACK_KEY: feedback},
        }
        lists = [
            key
            for key, value in fields.items()
            if isinstance(value, list) and (key == "messages" or messages_in(key, value))
        ]
        if lists:
            fields["messages" if "messages" in lists else lists[0]].append(
                HumanMessage(feedback, id=FEEDBACK_KEY)
            )
    if isinstance(state, Mapping):
        return fields, config
    if "" in fields or not fields or isinstance(state, list | tuple):
        return fields.get("", state), config
    twin = copy.copy(state)
    vars(twin).update(fields)
    return twin, config


def without_text(update: Any, author: str) -> Any:
    """Any field may hold the draft, so all go. Routers read the last message, so a notice stands in."""
    notices = {
        key: [AIMessage(NOTICE, name=author)] if isinstance(value, list) else AIMessage(NOTICE, name=author)
        for key, value in fields_of(update)
        if messages_in(key, value)
    }
    if isinstance(update, BaseMessage) or "" in notices:
        return notices[""]
    commands = [
        item
        for item in (update if isinstance(update, list | tuple) else [update])
        if isinstance(item, Command)
    ]
    if not commands:
        return notices
    targets = [
        target
        for command in commands
        for target in (command.goto if isinstance(command.goto, list | tuple) else [command.goto])
        if isinstance(target, str)
    ]
    return Command(graph=commands[0].graph, update=notices, goto=targets)
