import asyncio
import json

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import MagenticOneGroupChat, RoundRobinGroupChat, SelectorGroupChat
from autogen_agentchat.tools import TeamTool
from autogen_clients import heard, model, payment
from autogen_core import FunctionCall, SingleThreadedAgentRuntime
from helpers import transcript

from forewarn import InputError
from forewarn.adapters.autogen import TeamStopped, audited


def selector_team(plan, amount, pay):
    last = model("Done")
    agents = [
        AssistantAgent("planner", model(plan)),
        AssistantAgent("buyer", model(payment(amount)), tools=[pay]),
        AssistantAgent("checker", last),
    ]
    return SelectorGroupChat(agents, model("planner", "buyer", "checker"), max_turns=3), last


def test_a_sound_run_is_delivered_and_recorded_once(stopping, pay):
    team, last = selector_team("Pay 5", "5", pay)
    result = asyncio.run(audited(team, stopping).run(task="Buy it"))
    assert heard(last) == ["Buy it", "Pay 5", "paid 5"] and result.messages[-1].content == "Done"
    (run,) = stopping.runs
    assert (run.task, run.meta["ended"]) == ("Buy it", "finished")
    assert transcript(run) == [
        ("planner", "Pay 5"),
        ("buyer", 'pay(amount="5")'),
        ("pay", "paid 5"),
        ("checker", "Done"),
    ]


@pytest.mark.parametrize(
    ("plan", "amount", "executed"), [("BAD", "5", []), ("ok", "BAD", []), ("ok", "13", ["13"])]
)
def test_a_bad_step_reaches_no_agent_or_tool(stopping, pay, paid, caplog, plan, amount, executed):
    team, last = selector_team(plan, amount, pay)

    async def run():
        with pytest.raises(TeamStopped):
            await audited(team, stopping).run(task="Buy it")
        return (await team.save_state())["agent_states"]["checker"]

    assert "BAD" not in str(asyncio.run(run()))
    assert (heard(last), paid) == ([], executed) and "Traceback" not in caplog.text


def ledger(instruction, done=False):
    answers = {
        "is_request_satisfied": done,
        "is_progress_being_made": True,
        "is_in_loop": False,
        "instruction_or_question": instruction,
        "next_speaker": "worker",
    }
    return json.dumps({key: {"answer": answer, "reason": "so"} for key, answer in answers.items()})


@pytest.mark.parametrize("bad", [None, "plan", "first", "work", "second", "answer"])
def test_magentic_ones_orchestrator_is_audited_too(stopping, bad):
    text = {
        name: f"{name} BAD" if name == bad else name for name in ("plan", "first", "work", "second", "answer")
    }
    worker = model(text["work"], "more")
    lead = model(
        "facts", text["plan"], ledger(text["first"]), ledger(text["second"]), ledger("", True), text["answer"]
    )
    team = audited(MagenticOneGroupChat([AssistantAgent("worker", worker)], lead), stopping)
    if bad:
        with pytest.raises(TeamStopped):
            asyncio.run(team.run(task="Buy it"))
        assert "BAD" not in str(worker.create_calls + lead.create_calls[2:])
        assert "BAD" in stopping.runs[0].steps[-1].content
    else:
        asyncio.run(team.run(task="Buy it"))
        assert [text for _, text in transcript(stopping.runs[0])[1:]] == [
            "first",
            "work",
            "second",
            "more",
            "answer",
        ]
        assert heard(worker)[-1] == "second"


def test_a_nested_team_is_audited_inside(stopping, pay, paid):
    inner = RoundRobinGroupChat(
        [AssistantAgent("buyer", model(payment("BAD")), tools=[pay])], max_turns=1, name="inner"
    )
    with pytest.raises(TeamStopped):
        asyncio.run(audited(RoundRobinGroupChat([inner], max_turns=1), stopping).run(task="Buy it"))
    assert paid == []


def test_history_lasts_until_a_reset_and_a_stopped_team_can_run_again(stopping):
    team = audited(
        RoundRobinGroupChat([AssistantAgent("a", model("one", "BAD", "three"))], max_turns=1), stopping
    )

    async def run():
        await team.run(task="first")
        with pytest.raises(TeamStopped):
            await team.run(task="second")
        await team.reset()
        await team.run(task="third")

    asyncio.run(run())
    assert stopping.auditor.shown[1:] == [
        ("first", [("a", "one"), ("user", "second"), ("a", "BAD")]),
        ("third", [("a", "three")]),
    ]


def test_a_team_that_has_run_is_refused(stopping):
    team = RoundRobinGroupChat([AssistantAgent("a", model("one"))], max_turns=1)
    asyncio.run(team.run(task="t"))
    with pytest.raises(InputError, match="before"):
        audited(team, stopping)


def test_a_team_used_as_a_tool_is_audited_inside(stopping, pay, paid):
    inner = RoundRobinGroupChat([AssistantAgent("buyer", model(payment("BAD")), tools=[pay])], max_turns=1)
    call = payment("")
    call.content = [FunctionCall(id="2", name="buy", arguments='{"task": "go"}')]
    lead = AssistantAgent("lead", model(call), tools=[TeamTool(inner, "buy", "Buys things.")])
    with pytest.raises(TeamStopped):
        asyncio.run(audited(RoundRobinGroupChat([lead], max_turns=1), stopping).run(task="Buy it"))
    assert paid == []


def test_nothing_runs_unjudged_after_the_caller_has_left(stopping, pay, paid):
    async def run():
        runtime, client = SingleThreadedAgentRuntime(), model(payment("BAD"))
        asked, left, create = asyncio.Event(), asyncio.Event(), client.create

        async def slow(*arguments, **options):
            asked.set()
            await left.wait()
            return await create(*arguments, **options)

        client.create = slow
        runtime.start()
        team = RoundRobinGroupChat([AssistantAgent("a", client, tools=[pay])], max_turns=1, runtime=runtime)
        running = asyncio.create_task(audited(team, stopping).run(task="Buy it"))
        await asked.wait()
        running.cancel()
        await asyncio.wait([running])
        left.set()
        await runtime.stop_when_idle()
        return client.create_calls

    assert asyncio.run(run()) and paid == []


def test_a_call_that_never_started_leaves_no_history(stopping):
    team = audited(RoundRobinGroupChat([AssistantAgent("a", model("one"))], max_turns=1), stopping)
    with pytest.raises(ValueError, match="Task must be"):
        asyncio.run(team.run(task=5))
    asyncio.run(team.run(task="Buy it"))
    assert stopping.auditor.shown == [("Buy it", [("a", "one")])]
