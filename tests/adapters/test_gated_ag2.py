import asyncio
import json

import pytest
from autogen import Agent, ConversableAgent, GroupChat, GroupChatManager
from helpers import outcomes

from forewarn.adapters.ag2 import audited
from forewarn.adapters.gating import NOTICE
from forewarn.rectifier import TooFewSurvived


def payment(amount):
    function = {"name": "pay", "arguments": json.dumps({"amount": amount})}
    return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}


@pytest.fixture(params=["sync", "async"])
def chat(request, gated, pay):
    def run(**replies):
        agents, prompts = (
            {
                name: ConversableAgent(
                    name, human_input_mode="NEVER", is_termination_msg=lambda message: "BAD" in str(message)
                )
                for name in ("user", *replies)
            },
            [],
        )
        for name, own in replies.items():

            def reply(agent, messages, sender, config, own=own):
                prompts.append(messages[-1]["content"])
                return True, own.pop(0)

            agents[name].register_reply(Agent, reply, position=99) if own else agents[name].register_function(
                {"pay": pay}
            )
        group = GroupChat(
            list(agents.values()), max_round=len(agents), speaker_selection_method="round_robin"
        )
        manager = audited(GroupChatManager(group), gated)
        if request.param == "sync":
            agents["user"].initiate_chat(manager, message="Buy it")
        else:
            asyncio.run(agents["user"].a_initiate_chat(manager, message="Buy it"))
        assert not any("generate_reply" in vars(agent) for agent in agents.values())
        return str([group.messages, *(agent.chat_messages[manager] for agent in agents.values())]), prompts

    return run


@pytest.mark.parametrize(("second", "executed"), [("5", ["5"]), ("BAD", [])])
def test_a_draft_is_retried_or_rejected_and_is_in_no_history(chat, gated, paid, second, executed):
    histories, prompts = chat(
        planner=["BAD", f"Pay {second}"], buyer=[payment("BAD"), payment(second)], bank=[], checker=["Done"]
    )
    assert "BAD" not in histories and "Your draft" not in histories and "a bad value" in prompts[1]
    assert (paid, "Pay 5" in histories, NOTICE in histories) == (executed, bool(executed), not executed)
    assert outcomes(gated) == ["retry", "pass" if executed else "reject"] * 2 + ["pass"]


def test_a_tools_result_is_not_retried(chat, paid):
    histories, _ = chat(buyer=[payment("13")], bank=[])
    assert paid == ["13"] and "BAD receipt" in histories


def test_a_silenced_chat_says_so(chat):
    with pytest.raises(TooFewSurvived):
        chat(planner=["BAD", "BAD"])
