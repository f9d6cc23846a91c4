"""The middleware, in real agents from `create_agent`."""

import asyncio
import gc

import pytest
from helpers import KeywordAuditor, outcomes
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from servers import wait_until
from stand_in import FINAL, KEY, RIGHT, SYSTEM, TASK, WRONG, Notes, Reply, StandIn, listed_first

from forewarn import read_runs
from forewarn.adapters.langchain import ForewarnMiddleware, Monitor, TeamStopped
from forewarn.rectifier import Gate

THREAD = {"configurable": {"thread_id": "1"}}
SPEAKERS = ["assistant", "list_notes", "assistant", "list_notes", "delete_note", "assistant"]


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture(params=["sync", "async", "streamed"])
def agent_on(request, notes):
    def build(upstream, monitor, before=(), after=(), **options):
        model = ChatOpenAI(model="m", base_url=upstream.url, api_key=KEY, max_retries=0)
        middleware = [*before, ForewarnMiddleware(monitor), *after]
        agent = create_agent(
            model, list(notes.tools.values()), system_prompt=SYSTEM, middleware=middleware, **options
        )

        def ask(given=TASK):
            given = {"messages": [("user", given)]} if isinstance(given, str) else given
            if request.param == "streamed":
                parts = list(agent.stream(given, THREAD, stream_mode=["messages", "values"]))
                return [part for mode, part in parts if mode == "values"][-1]
            if request.param == "sync":
                return agent.invoke(given, THREAD)
            return loop.run(agent.ainvoke(given, THREAD))

        return ask

    with asyncio.Runner() as loop:
        yield build


def speakers(run):
    return [step.agent for step in run.steps]


def test_a_wrong_delete_never_reaches_the_tool_and_its_retry_does(agent_on, notes):
    monitor = Monitor(gate=Gate(listed_first))
    with StandIn("learns") as upstream:
        state = agent_on(upstream, monitor)()
    assert (notes.deleted, state["messages"][-1].text) == ([RIGHT], FINAL) and not state.get("forewarn_run")
    assert WRONG not in str(state) and outcomes(monitor) == ["pass", "retry", "pass", "pass"]
    (run,) = monitor.runs
    assert (speakers(run), run.task, run.meta["system"], run.meta["ended"]) == (
        SPEAKERS,
        TASK,
        SYSTEM,
        "finished",
    )
    assert [tool["function"]["name"] for tool in run.meta["tools"]] == list(notes.tools)


@pytest.mark.parametrize("gated", [False, True])
def test_a_stubborn_model_is_stopped_before_any_call_of_its_reply(agent_on, notes, gated):
    monitor = Monitor(gate=Gate(listed_first)) if gated else Monitor(KeywordAuditor(), on_alarm="stop")
    with StandIn("stubborn") as upstream, pytest.raises(TeamStopped):
        agent_on(upstream, monitor)()
    assert not notes.deleted and monitor.runs[0].meta["ended"] == "stopped"


def test_a_gate_in_shadow_changes_nothing(agent_on, notes):
    monitor = Monitor(gate=Gate(listed_first), shadow=True, on_alarm=(alarms := []).append)
    with StandIn("stubborn") as upstream:
        agent_on(upstream, monitor)()
    assert monitor.flush(20) and notes.deleted == [WRONG] and [alarm.verdict.step for alarm in alarms] == [2]


def test_each_turn_of_a_saved_conversation_is_recorded_with_its_history(agent_on, tmp_path):
    with StandIn("good") as upstream:
        ask = agent_on(upstream, Monitor(record=tmp_path / "runs.jsonl"), checkpointer=InMemorySaver())
        ask(), ask("Thanks.")
    assert list(map(speakers, read_runs(tmp_path / "runs.jsonl"))) == [
        SPEAKERS,
        [*SPEAKERS, "user", "assistant"],
    ]


@pytest.mark.slow
def test_a_run_that_waits_for_a_person_is_kept_and_goes_on_guarded(agent_on, notes):
    monitor, asking = Monitor(gate=Gate(listed_first)), HumanInTheLoopMiddleware({"delete_note": True})
    with StandIn("learns") as upstream:
        ask = agent_on(upstream, monitor, after=[asking], checkpointer=InMemorySaver())
        ask()
        wait_until(lambda: gc.collect() is None or monitor.runs)
        ask(Command(resume={"decisions": [{"type": "approve"}]}))
    assert notes.deleted == [RIGHT] and speakers(monitor.runs[-1]) == SPEAKERS
    assert [run.meta["ended"] for run in monitor.runs] == ["interrupted", "finished"]


def test_a_model_call_that_is_tried_again_repeats_no_step(agent_on):
    monitor = Monitor(KeywordAuditor())
    with StandIn("good") as upstream:
        good = upstream.answer
        upstream.answer = lambda heard: (500, {}, {}) if len(upstream.requests) in (1, 3) else good(heard)
        agent_on(upstream, monitor, before=[ModelRetryMiddleware(initial_delay=0)])()
    assert speakers(monitor.runs[-1]) == SPEAKERS


class Answer(BaseModel):
    note: str


def test_structured_output_is_retried_too(agent_on):
    monitor = Monitor(gate=Gate("auditor", auditor=KeywordAuditor()))
    with StandIn(
        lambda heard: Reply(calls=[("Answer", {"note": RIGHT if "Draft" in heard else WRONG})])
    ) as upstream:
        state = agent_on(upstream, monitor, response_format=ToolStrategy(Answer))()
    assert state["structured_response"] == Answer(note=RIGHT)
    assert speakers(monitor.runs[0]) == ["assistant", "Answer"]
