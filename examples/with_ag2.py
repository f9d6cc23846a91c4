"""Needs the `ag2` extra."""

import shop
from autogen import ConversableAgent, GroupChat, GroupChatManager, LLMConfig, register_function

from forewarn.adapters.ag2 import Monitor, TeamStopped, audited

chat = LLMConfig(
    {"model": shop.CHAT_MODEL, "base_url": shop.CHAT_URL, "api_key": shop.CHAT_KEY, "price": [0, 0]},
    max_tokens=60,
)
user = ConversableAgent("user", human_input_mode="NEVER")
planner = ConversableAgent("planner", shop.PLANNER, llm_config=chat, human_input_mode="NEVER")
buyer = ConversableAgent("buyer", shop.BUYER, llm_config=chat, human_input_mode="NEVER")
register_function(shop.search, caller=buyer, executor=user, description=shop.search.__doc__)


def next_speaker(last, group):
    if last is buyer:
        return user if group.messages[-1].get("tool_calls") else None
    return buyer if group.messages[1:] else planner


group = GroupChat([user, planner, buyer], max_round=8, speaker_selection_method=next_speaker)

manager = audited(GroupChatManager(group), Monitor(shop.AUDITOR, on_alarm="stop", record="recorded.jsonl"))

try:
    user.initiate_chat(manager, message=shop.TASK)
    print(group.messages[-1]["content"])
except TeamStopped as stop:
    print(stop)
