"""Needs the `autogen` extra and autogen-ext[openai]."""

import asyncio

import shop
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

from forewarn.adapters.autogen import Monitor, TeamStopped, audited

abilities = {"function_calling": True, "vision": False, "json_output": False, "structured_output": False}
chat = OpenAIChatCompletionClient(
    model=shop.CHAT_MODEL,
    base_url=shop.CHAT_URL,
    api_key=shop.CHAT_KEY,
    model_info=abilities | {"family": "unknown"},
    max_tokens=60,
)
planner = AssistantAgent("planner", chat, system_message=shop.PLANNER)
buyer = AssistantAgent("buyer", chat, system_message=shop.BUYER, tools=[shop.search], max_tool_iterations=3)
team = SelectorGroupChat(
    [planner, buyer], chat, max_turns=2, selector_func=lambda heard: "buyer" if heard[1:] else "planner"
)

team = audited(team, Monitor(shop.AUDITOR, on_alarm="stop", record="recorded.jsonl"))

try:
    print(asyncio.run(team.run(task=shop.TASK)).messages[-1].to_text())
except TeamStopped as stop:
    print(stop)
