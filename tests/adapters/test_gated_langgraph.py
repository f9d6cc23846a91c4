import asyncio
import threading
from dataclasses import dataclass

import pytest
from helpers import KeywordAuditor, outcomes, transcript
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from forewarn import InputError, Step
from forewarn.adapters import Monitor, Rejected
from forewarn.adapters.gating import NOTICE
from forewarn.adapters.langgraph import audited
from forewarn.rectifier import Gate, TooFewSurvived

TASK = {"messages": [("user", "Buy it")]}
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture(params=["sync", "async"])
def invoke(request, gated):
    if request.param == "sync":
        return lambda graph, *arguments: audited(graph, gated).invoke(*arguments)
    return lambda graph, *arguments: asyncio.run(audited(graph, gated).ainvoke(*arguments))


def chain(state=MessagesState, saver=None, **nodes):
    builder = StateGraph(state).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def says(first, second=None):
    """It appends in place, as some nodes do."""

    def node(state):
        state["messages"].append(second if "a bad value" in state["messages"][-1].content else first)
        return {"messages": state["messages"]}

    return node


def payment(amount):
    return AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": amount}, "id": "1"}])


@pytest.mark.parametrize(("second", "sent"), [("5", ["Pay 5", "", "paid 5"]), ("BAD", [NOTICE] * 2)])
def test_a_draft_is_retried_or_rejected_and_reaches_no_checkpoint(invoke, gated, pay, paid, second, sent):
    graph = chain(
        saver=InMemorySaver(),
        planner=says(AIMessage("Pay BAD"), AIMessage(f"Pay {second}")),
        buyer=says(payment("BAD"), payment(second)),
        tools=ToolNode([pay]),
        checker=says(AIMessage("Done")),
    )
    result = invoke(graph, TASK, THREAD)
    assert [message.content for message in result["messages"]] == ["Buy it", *sent, "Done"]
    assert "BAD" not in str(list(graph.get_state_history(THREAD))) and paid == ["5"] * (second == "5")
    assert outcomes(gated) == ["retry", "pass" if paid else "reject"] * 2 + ["pass"]


def test_a_state_without_messages_gets_its_feedback_in_the_config(invoke):
    @dataclass
    class State:
        question: str
        plan: str = ""

    def planner(state, config):
        return {
            "plan": "fine" if "a bad value" in config["configurable"].get("forewarn_feedback", "") else "BAD"
        }

    assert invoke(chain(State, planner=planner), {"question": "Buy it"})["plan"] == "fine"


def test_a_rejected_command_keeps_its_route_and_loses_its_text(invoke):
    builder = StateGraph(MessagesState).add_edge(START, "first")
    builder.add_node("first", lambda state: Command(update={"messages": [AIMessage("BAD")]}, goto="second"))
    builder.add_node("second", says(AIMessage("Done")))
    assert [message.content for message in invoke(builder.compile(), TASK)["messages"]] == [
        "Buy it",
        NOTICE,
        "Done",
    ]


def test_a_node_whose_inner_graph_has_acted_is_not_run_again(invoke, gated, pay, paid):
    inner = chain(buyer=says(payment("BAD"), payment("5")), tools=ToolNode([pay]))
    result = invoke(
        chain(outer=lambda state: inner.invoke(state) and {"messages": [AIMessage("BAD sum")]}), TASK
    )
    assert (paid, outcomes(gated)) == (["5"], ["retry", "pass", "reject"]) and "BAD" not in str(result)


def test_a_silenced_graph_says_so(invoke):
    with pytest.raises(TooFewSurvived):
        invoke(chain(planner=says(AIMessage("BAD"), AIMessage("BAD"))), TASK)


def test_any_framework_can_rectify_and_a_slow_gate_is_unjudged(gated):
    with gated.begin("Buy it") as recording:
        recording.review(recording.rectify(lambda note: Step(agent="a", content="fine" if note else "BAD")))
        with pytest.raises(Rejected):
            recording.rectify(lambda note: Step(agent="a", content="BAD"))
    assert transcript(gated.runs[0]) == [("a", "fine")]
    release = threading.Event()
    slow = Monitor(gate=Gate(lambda *_: release.wait(30)), timeout=0.05)
    with slow.begin("Buy it") as recording:
        recording.rectify(lambda note: Step(agent="a", content="fine"))
    release.set()
    assert outcomes(slow) == ["unjudged"]
    for settings in ({"shadow": True}, {"on_alarm": "stop"}, {"auditor": KeywordAuditor()}):
        with pytest.raises(InputError, match="gate"):
            Monitor(gate=gated.gate, **settings)
