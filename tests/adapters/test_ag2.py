import asyncio
import json

import pytest
from autogen import Agent, ConversableAgent, GroupChat, GroupChatManager
from helpers import transcript

from forewarn.adapters.ag2 import TeamStopped, audited


@pytest.fixture(params=["sync", "async"])
def start(request):
    if request.param == "sync":
        return lambda agent, manager, task: agent.initiate_chat(manager, message=task)
    return lambda agent, manager, task: asyncio.run(agent.a_initiate_chat(manager, message=task))


def team(plan, amount, pay, monitor):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "pay", "arguments": json.dumps({"amount": amount})},
    }
    replies = {
        "user": None,
        "planner": plan,
        "buyer": {"content": None, "tool_calls": [call]},
        "bank": None,
        "checker": "Done",
    }
    agents = {name: ConversableAgent(name, human_input_mode="NEVER") for name in replies}
    for name, reply in replies.items():
        if reply:
            agents[name].register_reply(Agent, lambda *_, reply=reply, **__: (True, reply))
    agents["bank"].register_function({"pay": pay})
    group = GroupChat(list(agents.values()), max_round=5, speaker_selection_method="round_robin")
    return agents["user"], audited(GroupChatManager(group), monitor), agents["checker"]


def test_each_chat_is_delivered_and_recorded_once(start, stopping, pay):
    user, manager, checker = team("Pay 5", "5", pay, stopping)
    for task in ("Buy it", "Again"):
        start(user, manager, task)
        heard = [message["content"] for message in checker.chat_messages[manager]]
        assert [text for text in heard if text and text != "None"] == [task, "Pay 5", "paid 5", "Done"]
        run = stopping.runs[-1]
        assert (run.task, run.meta["ended"]) == (task, "finished")
        assert transcript(run) == [
            ("planner", "Pay 5"),
            ("buyer", 'pay(amount="5")'),
            ("pay", "paid 5"),
            ("checker", "Done"),
        ]


@pytest.mark.parametrize(
    ("plan", "amount", "executed"), [("BAD", "5", []), ("ok", "BAD", []), ("ok", "13", ["13"])]
)
def test_a_bad_step_reaches_no_agent_or_tool(start, stopping, pay, paid, plan, amount, executed):
    user, manager, checker = team(plan, amount, pay, stopping)
    with pytest.raises(TeamStopped):
        start(user, manager, "Buy it")
    assert checker.chat_messages[manager][0]["content"] == "Buy it" and paid == executed
    assert "BAD" not in str([checker.chat_messages[manager], manager.groupchat.messages])


def test_a_resumed_chat_keeps_its_history(stopping, pay):
    _, manager, _ = team("Pay 5", "5", pay, stopping)
    earlier = [
        {"name": "user", "role": "user", "content": "Buy it"},
        {"name": "planner", "role": "user", "content": "Pay 5"},
    ]
    speaker, message = manager.resume(earlier)
    speaker.initiate_chat(manager, message=message, clear_history=False)
    assert stopping.auditor.shown[0] == ("Buy it", [("planner", "Pay 5"), ("buyer", 'pay(amount="5")')])
