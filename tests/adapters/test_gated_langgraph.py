import asyncio
import threading
from dataclasses import dataclass
from typing import TypedDict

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
from forewarn.adapters.langgraph import TeamStopped, audited
from forewarn.live.attempts import Finding
from forewarn.rectifier import Check, Gate, TooFewSurvived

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


@pytest.mark.parametrize(
    "update",
    [
        Command(update={"messages": [AIMessage("BAD")]}, goto="last"),
        {"messages": [AIMessage("BAD")], "next": "pay"},
    ],
)
def test_a_rejected_route_stops_the_team(invoke, update):
    class State(MessagesState):
        next: str

    ran = []
    graph = chain(State, first=says(AIMessage("fine")), second=lambda state: update, last=ran.append)
    with pytest.raises(TeamStopped):
        invoke(graph, TASK)
    assert not ran


def test_a_draft_written_deep_into_the_state_is_lost_and_plain_messages_stay_plain(invoke):
    class State(TypedDict):
        messages: list
        notes: dict

    def node(state):
        text = "fine" if "a bad value" in state["messages"][-1]["content"] else "BAD"
        state["notes"]["log"].append(text)
        return {
            "messages": [*state["messages"], {"role": "assistant", "content": text}],
            "notes": state["notes"],
        }

    result = invoke(
        chain(State, node=node), {"messages": [{"role": "user", "content": "Buy it"}], "notes": {"log": []}}
    )
    assert ([item["content"] for item in result["messages"]], result["notes"]) == (
        ["Buy it", "fine"],
        {"log": ["fine"]},
    )


def test_a_flag_outlasts_a_slow_cascade_and_a_failed_second_check(checker):
    release = threading.Event()
    checker.answer = lambda body: release.wait(30) and (400, {})
    slow = Gate(
        "cascade", auditor=KeywordAuditor(), model="m", base_url=checker.url, retries=0, min_messages=0
    )
    statuses = iter(["flagged", "unjudged"])
    flaky = Gate(
        lambda *_: Finding(checks=[Check(indicator="x", status=next(statuses))]), retries=1, min_messages=0
    )
    for gate in (slow, flaky):
        with Monitor(gate=gate, timeout=0.5).begin("Buy it") as recording, pytest.raises(Rejected):
            recording.rectify(lambda note: Step(agent="system", content="BAD"))
    release.set()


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
    with pytest.raises(InputError, match="gate"):
        Monitor(KeywordAuditor(), gate=gated.gate)
