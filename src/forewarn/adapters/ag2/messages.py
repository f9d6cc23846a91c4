"""AG2's messages as steps, and its agents' prompts and tools as the run's briefing."""

import inspect
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from autogen import ConversableAgent

from forewarn.adapters.messages import ASSISTANT, USER, spoken
from forewarn.runs import Step
from forewarn.runs.importers.messages import Turn, code_result, speaker_of, turns_of
from forewarn.runs.instructions import Briefable
from forewarn.runs.parts import text_of

_STOCK_PROMPT = inspect.signature(ConversableAgent).parameters["system_message"].default
_SENT_FIELDS = ("content", "function_call", "tool_calls", "tool_responses", "tool_call_id")


def brief_on(agent: Any, recording: Briefable) -> None:
    config = getattr(agent, "llm_config", None) or {}
    system = text_of(getattr(agent, "system_message", None))
    offered = [*(config.get("tools") or ()), *(config.get("functions") or ())]
    # An agent that only runs tools has their names, and the stock prompt with no model to read it.
    tools = [*offered, *getattr(agent, "function_map", ())]
    recording.brief(system if config or system != _STOCK_PROMPT else "", tools, agent.name)


def waiting_code(agent: Any, manager: Any) -> str:
    """The messages with code that an agent with an executor has heard since its last turn."""
    heard = takewhile(
        lambda message: message.get("name") != agent.name, reversed(agent.chat_messages[manager])
    )
    texts = [text for message in heard if "```" in (text := text_of(message.get("content")))]
    return "\n".join(reversed(texts)) if agent._code_execution_config else ""


def speaker_in(name: str | None, manager: Any) -> str | None:
    """As on import, the only other member beside an `assistant` is the user, unless it has a model."""
    others = [agent for agent in manager.groupchat.agents if agent.name != ASSISTANT]
    is_pair = len(manager.groupchat.agents) == 2 and [agent.name for agent in others] == [name]
    return USER if is_pair and not others[0].llm_config else name


def turns_in(message: Any, speaker: str | None) -> list[Turn]:
    """The message as the manager stores it, which gives every speaker the user's role."""
    fields = message if isinstance(message, dict) else {"content": message}
    sent = {key: fields[key] for key in _SENT_FIELDS if key in fields}
    if fields.get("role") in ("function", "tool"):
        name = fields.get("name") if fields["role"] == "function" else None
        return turns_of(sent | {"role": "tool", "name": name})
    if sent.get("tool_calls") or sent.get("function_call"):
        return turns_of(sent | {"role": "assistant", "name": speaker})
    return turns_of(sent | {"role": USER, "name": speaker_of(speaker or "agent")})


def executed(message: Any, sender: Any) -> list[Step]:
    """The result, if this message is one of code that the sender ran."""
    text = text_of(message.get("content") if isinstance(message, dict) else message)
    result = code_result(text) if getattr(sender, "_code_execution_config", None) else None
    return [result.step] if result else []


def steps_of(message: Any, speaker: str | None, earlier: Sequence[Step]) -> list[Step]:
    return spoken(turns_in(message, speaker), speaker or "agent", earlier)
