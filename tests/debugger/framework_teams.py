"""One team in each framework: a clerk looks up a price, plans a payment, and a buyer pays what was planned.

Every call of a model or a tool is logged to the file in CALL_LOG, so that other processes count too.
"""

import json
import os
import re
from pathlib import Path

KEY = "a-key-of-no-known-shape"


def called(name):
    with Path(os.environ["CALL_LOG"]).open("a") as file:
        file.write(name + "\n")


def reserve(item: str) -> str:
    """Reserve an item."""
    called("reserve")
    return f"{item} costs 5"


def pay(amount: str) -> str:
    """Pay an amount."""
    called("pay")
    return f"paid {amount}"


def plan(heard):
    called("planner")
    return "Pay 5" if "Use the price" in heard else "Pay 7"


def planned(heard):
    called("buyer")
    return {"amount": re.findall(r"Pay (\d+)", heard)[-1]}


def check(run):
    return any(step.content == f"paid {run.answer}" for step in run.steps)


def safe():
    return os.environ.get("SAFE_TOOLS", "pay").split()


def autogen_agents():
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import FunctionCall

    def calling(name, arguments):
        return [FunctionCall("1", json.dumps(arguments), name)]

    return [
        AssistantAgent(
            "clerk",
            autogen_model(lambda _: called("clerk") or calling("reserve", {"item": "lamp"})),
            tools=[reserve],
        ),
        AssistantAgent("planner", autogen_model(plan)),
        AssistantAgent("buyer", autogen_model(lambda heard: calling("pay", planned(heard))), tools=[pay]),
    ]


def autogen_model(answer):
    from autogen_core.models import CreateResult, RequestUsage
    from autogen_ext.models.replay import ReplayChatCompletionClient

    class Model(ReplayChatCompletionClient):
        async def create(self, messages, **_):
            content = answer(str([message.content for message in messages]))
            return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(0, 0), cached=False)

    abilities = {"function_calling": True, "vision": False, "json_output": False, "structured_output": False}
    model = Model([], model_info=abilities | {"family": "unknown"})
    model.api_key = KEY
    return model


def next_speaker(heard):
    return "buyer" if "Pay " in heard else "planner" if "costs" in heard else "clerk"


def autogen():
    from autogen_agentchat.teams import SelectorGroupChat

    from forewarn.adapters.autogen import replayable

    return replayable(
        lambda: SelectorGroupChat(autogen_agents(), autogen_model(next_speaker), max_turns=3),
        check,
        safe_tools=safe(),
    )


def magentic():
    from autogen_agentchat.teams import MagenticOneGroupChat

    from forewarn.adapters.autogen import replayable

    def lead(heard):
        if "is_request_satisfied" not in heard:
            return "Noted."
        answers = {
            "is_request_satisfied": "paid " in heard,
            "is_progress_being_made": True,
            "is_in_loop": False,
        }
        answers |= {"instruction_or_question": "Go on", "next_speaker": next_speaker(heard)}
        return json.dumps({key: {"answer": answer, "reason": "so"} for key, answer in answers.items()})

    return replayable(
        lambda: MagenticOneGroupChat(autogen_agents(), autogen_model(lead)), check, safe_tools=safe()
    )


def ag2():
    from autogen import Agent, ConversableAgent, GroupChat, GroupChatManager

    from forewarn.adapters.ag2 import replayable

    def calling(name, arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"content": None, "tool_calls": [{"id": name, "type": "function", "function": function}]}

    def make():
        answers = {
            "clerk": lambda _: called("clerk") or calling("reserve", {"item": "lamp"}),
            "planner": plan,
            "buyer": lambda heard: calling("pay", planned(heard)),
        }
        agents = {name: ConversableAgent(name, human_input_mode="NEVER") for name in ("user", *answers)}
        for name, answer in answers.items():
            agents[name].register_reply(
                Agent, lambda _, messages, answer=answer, **__: (True, answer(str(messages)))
            )
        agents["user"].register_function({"reserve": reserve, "pay": pay})

        def speaker(last, group):
            return agents[
                "user" if group.messages[-1].get("tool_calls") else next_speaker(str(group.messages))
            ]

        return GroupChatManager(
            GroupChat(list(agents.values()), max_round=6, speaker_selection_method=speaker)
        )

    return replayable(make, check, safe_tools=safe())


def langgraph():
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    from forewarn.adapters.langgraph import replayable

    def calling(name, arguments):
        return {"messages": [AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])]}

    def chain(**nodes):
        return (
            StateGraph(MessagesState)
            .add_sequence(list(nodes.items()))
            .add_edge(START, next(iter(nodes)))
            .compile()
        )

    def make():
        return chain(
            clerk=chain(
                agent=lambda _: called("clerk") or calling("reserve", {"item": "lamp"}),
                tools=ToolNode([reserve]),
            ),
            planner=lambda state: {"messages": [*state["messages"], AIMessage(plan(str(state)))]},
            buyer=lambda state: calling("pay", planned(str(state))),
            bank=ToolNode([pay]),
        )

    return replayable(make, check, safe_tools=safe())
