import json
import runpy
from collections import Counter
from pathlib import Path
from typing import TypedDict

import pytest
from helpers import run_script
from pydantic import BaseModel

from forewarn import InputError, Step, ToolCall, read_runs
from forewarn.debugger import Edit, read_checkpoints

TEAMS_FILE = Path(__file__).with_name("framework_teams.py")
TEAMS = runpy.run_path(str(TEAMS_FILE))


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(log := tmp_path / "calls"))
    log.touch()
    return lambda: Counter(log.read_text().split())


@pytest.fixture(params=["autogen", "magentic", "ag2", "langgraph"])
def framework(request):
    return request.param


@pytest.fixture
def failed(framework, calls, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", TEAMS["KEY"])
    task = f"Buy a lamp for ann@example.com with {TEAMS['KEY']} and sk-{'x1' * 12}"
    checkpoints = TEAMS[framework]().record(task, tmp_path / "saved", answer="5", run_id="lamp")
    assert checkpoints.run.outcome == "failure"
    assert calls() == dict.fromkeys(["clerk", "reserve", "planner", "buyer", "pay"], 1)
    return read_checkpoints(tmp_path / "saved" / "lamp")


def step_with(checkpoints, text):
    return next(index for index, step in enumerate(checkpoints.run.steps) if text in step.as_text())


@pytest.mark.slow
def test_a_failed_run_is_restored_in_a_new_process_edited_and_succeeds(framework, failed, calls, tmp_path):
    step = step_with(failed, "Pay 7")
    command = ["debug", "saved", "--team", f"{TEAMS_FILE}:{framework}", "--step", step, "--replace", "Pay 5"]
    done = run_script("-m", "forewarn", *command, "--json", cwd=tmp_path)
    (experiment,) = json.loads(done.stdout)[0]["hypotheses"][0]["experiments"]
    assert experiment["conclusion"] == "6 of 6 replays succeed, and 0 of 6 without the edit (p = 0.0011)"
    assert calls() == {"clerk": 1, "reserve": 1, "planner": 1, "buyer": 13, "pay": 13}
    (labelled,) = read_runs(tmp_path / "runs/debug/labelled.jsonl")
    assert (labelled.label.step, labelled.label.reason) == (step, "planner used 7 instead of 5.")
    stored = "".join(path.read_text() for path in (tmp_path / "saved").rglob("*.json"))
    assert TEAMS["KEY"] not in stored and "sk-x1" not in stored and "ann@example.com" in stored


def test_each_kind_of_edit_reaches_the_team(framework, failed):
    team, plan, payment = TEAMS[framework](), step_with(failed, "Pay 7"), step_with(failed, "pay(")
    right_call = Step(agent="buyer", tool_calls=[ToolCall(name="pay", arguments={"amount": "5"})])
    edits = [
        Edit(step=plan, kind="redo"),
        Edit(step=plan, kind="instruction", instruction="Use the price"),
        Edit(step=plan, kind="plan", message=Step(agent="planner", content="Pay 5")),
        Edit(step=payment, kind="replace", message=right_call),
    ]
    branches = [team.replay(failed, edit) for edit in edits]
    assert [branch.outcome for branch in branches] == ["failure", "success", "success", "success"]
    assert branches[1].steps[0].content == "Pay 5" and "Use the price" not in str(branches[1].steps)


def test_an_unsafe_tool_gets_its_recorded_result_or_stops_the_replay(
    framework, failed, calls, monkeypatch, caplog
):
    monkeypatch.setenv("SAFE_TOOLS", "")
    team = TEAMS[framework]()
    again = team.replay(failed, Edit(step=step_with(failed, "reserve("), kind="redo"))
    assert again.outcome == "failure" and "paid 7" in str(again.steps)
    new = team.replay(
        failed, Edit(step=step_with(failed, "Pay 7"), kind="instruction", instruction="Use the price")
    )
    assert (
        new.outcome == "stopped"
        and 'pay is not marked safe to repeat, and this call of it is new: {"amount": "5"}' in new.cause
    )
    assert team.replay(failed, Edit(step=step_with(failed, "costs"), kind="redo")).outcome == "stopped"
    assert (calls()["reserve"], calls()["pay"]) == (1, 1) and "Traceback" not in caplog.text


def test_magentic_ones_instruction_can_be_replaced(calls):
    team = TEAMS["magentic"]()
    failed = team.record("Buy a lamp", answer="5")
    edit = Edit(
        step=step_with(failed, "Pay 7") - 1,
        kind="replace",
        message=Step(agent="lead", content="Use the price"),
    )
    assert team.replay(failed, edit).outcome == "success"


def growing_graph(turns):
    from langchain_core.messages import AIMessage
    from langgraph.graph import END, START, MessagesState, StateGraph

    from forewarn.adapters.langgraph import replayable

    def talk(state):
        return {"messages": [*state["messages"], AIMessage(f"turn {len(state['messages'])} " + "word " * 50)]}

    builder = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk")
    builder.add_conditional_edges("talk", lambda state: END if len(state["messages"]) > turns else "talk")
    return replayable(lambda: builder.compile().with_config(recursion_limit=1000), lambda run: False)


def growing_agent(turns):
    from autogen_agentchat.agents import BaseChatAgent
    from autogen_agentchat.base import Response
    from autogen_agentchat.messages import TextMessage
    from autogen_agentchat.teams import RoundRobinGroupChat

    from forewarn.adapters.autogen import replayable

    class Diarist(BaseChatAgent):
        produced_message_types, said = (TextMessage,), ()

        async def on_messages(self, messages, cancellation_token):
            self.said = [*self.said, f"turn {len(self.said) + 1} " + "word " * 50]
            return Response(chat_message=TextMessage(source=self.name, content=self.said[-1]))

        async def on_reset(self, cancellation_token):
            self.said = ()

        async def save_state(self):
            return {"said": self.said}

        async def load_state(self, state):
            self.said = state["said"]

    return replayable(
        lambda: RoundRobinGroupChat([Diarist("diarist", "Writes.")], max_turns=turns),
        lambda run: False,
        safe_tools=["diarist"],
    )


@pytest.mark.parametrize("team_of", [growing_graph, growing_agent])
@pytest.mark.slow
def test_storage_grows_linearly_although_each_step_gives_the_whole_state(team_of, tmp_path):
    sizes = []
    for turns in (10, 100):
        team_of(turns).record("Talk", tmp_path, run_id=str(turns))
        sizes.append(sum(path.stat().st_size for path in (tmp_path / str(turns)).iterdir()))
    assert 8 < sizes[1] / sizes[0] < 10.5
    saved = read_checkpoints(tmp_path / "100")
    assert team_of(100).replay(saved, Edit(step=98, kind="redo")).steps == saved.run.steps[98:]


class Order(BaseModel):
    count: int


def test_a_graph_without_messages_keeps_its_types_and_its_parallel_branches():
    from langgraph.graph import START, StateGraph

    from forewarn.adapters.langgraph import replayable

    class State(TypedDict, total=False):
        order: Order
        price: int
        total: int

    def make(price=7):
        builder = StateGraph(State).add_node("count", lambda state: {"order": Order(count=2)})
        builder.add_node("price", lambda state: {"price": price})
        builder.add_node("sum", lambda state: {"total": state["order"].count * state["price"]})
        return (
            builder.add_edge(START, "count")
            .add_edge(START, "price")
            .add_edge(["count", "price"], "sum")
            .compile()
        )

    team = replayable(make, lambda run: run.steps[-1].content == "total: 10")
    failed = team.record({"total": 0})
    edit = Edit(
        step=step_with(failed, "price"), kind="replace", message=Step(agent="price", content="price: 5")
    )
    assert (failed.run.outcome, team.replay(failed, edit).outcome) == ("failure", "success")
    with pytest.raises(InputError, match="cannot be saved as JSON"):
        replayable(lambda: make(object()), lambda run: True).record({"total": 0})


def graph_of(**nodes):
    from langgraph.graph import START, MessagesState, StateGraph

    return (
        StateGraph(MessagesState)
        .add_sequence(list(nodes.items()))
        .add_edge(START, next(iter(nodes)))
        .compile()
    )


def test_a_tool_that_the_graph_hides_is_not_run_again(calls):
    from langchain_core.messages import AIMessage
    from langgraph.prebuilt import ToolNode

    from forewarn.adapters.langgraph import replayable

    def buyer(state):
        call = {"name": "pay", "args": TEAMS["planned"](str(state)), "id": "1"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    workers = {"buyer": graph_of(agent=buyer, tools=ToolNode([TEAMS["pay"]]))}
    nodes = {
        "planner": lambda _: {"messages": [AIMessage("Pay 7")]},
        "buyer": lambda state: workers["buyer"].invoke(state),
    }
    team = replayable(
        lambda: graph_of(**nodes, last=lambda _: {"messages": [AIMessage("Done")]}), lambda run: False
    )
    failed = team.record("Buy it")
    edits = [
        Edit(step=0, kind="keep"),
        Edit(step=3, kind="redo"),
        Edit(step=0, kind="replace", message=Step(agent="a", content="Pay 5")),
    ]
    assert [team.replay(failed, edit).outcome for edit in edits] == ["failure", "failure", "stopped"]
    assert (len(failed.run.steps), calls()["pay"]) == (4, 1)


def test_sends_to_one_subgraph_keep_their_own_results_and_the_edited_step_opens_its_branch():
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Send

    from forewarn.adapters.langgraph import replayable

    def make():
        worker = graph_of(work=lambda state: {"messages": [("ai", f"done {state['messages'][-1].content}")]})
        builder = StateGraph(MessagesState).add_node("worker", worker)
        sends = [Send("worker", {"messages": [("user", name)]}) for name in "abc"]
        return builder.add_conditional_edges(START, lambda _: sends).compile()

    team = replayable(
        make, lambda run: sorted(step.content for step in run.steps) == ["done a", "done b", "done c"]
    )
    recorded = team.record("Go")
    for index, step in enumerate(recorded.run.steps):
        branch = team.replay(recorded, Edit(step=index, kind="keep"))
        assert (branch.outcome, branch.steps[0], len(branch.steps)) == ("success", step, 3 - index)


def test_checkpoints_keep_the_tools(failed):
    assert [tool["function"]["name"] for tool in failed.run.meta["tools"]] == ["reserve", "pay"]


def test_a_run_that_raises_keeps_its_prompt_with_keys_masked(tmp_path, monkeypatch):
    from forewarn.adapters.langgraph import replayable

    monkeypatch.setenv("SHOP_API_KEY", TEAMS["KEY"])
    task = {"messages": [("system", f"Use {TEAMS['KEY']}"), ("user", "Buy it")]}
    with pytest.raises(ZeroDivisionError):
        replayable(lambda: graph_of(work=lambda _: 1 / 0), bool).record(task, tmp_path, run_id="broken")
    meta = read_checkpoints(tmp_path / "broken").run.meta
    assert meta["system"] == "Use [SECRET_1]" and "ZeroDivisionError" in meta["error"]
