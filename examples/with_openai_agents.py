"""Needs the `openai-agents` extra."""

import shop
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from forewarn.adapters.openai_agents import Monitor, TeamStopped, audited

# Otherwise the SDK uploads its traces to OpenAI.
set_tracing_disabled(True)

chat = OpenAIChatCompletionsModel(shop.CHAT_MODEL, AsyncOpenAI(base_url=shop.CHAT_URL, api_key=shop.CHAT_KEY))
common = {"model": chat, "model_settings": ModelSettings(max_tokens=60)}
buyer = Agent("buyer", instructions=shop.BUYER, tools=[function_tool(shop.search)], **common)
planner = Agent("planner", instructions=f"{shop.PLANNER} Then hand over.", handoffs=[buyer], **common)

runner = audited(Runner, Monitor(shop.AUDITOR, on_alarm="stop", record="recorded.jsonl"))

try:
    print(runner.run_sync(planner, shop.TASK).final_output)
except TeamStopped as stop:
    print(stop)
