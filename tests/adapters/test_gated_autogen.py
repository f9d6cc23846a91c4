import asyncio
import json

import pytest
from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    CodeExecutorAgent,
    MessageFilterAgent,
    MessageFilterConfig,
)
from autogen_agentchat.base import Response
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import MagenticOneGroupChat, RoundRobinGroupChat, SelectorGroupChat
from autogen_clients import heard, model, payment
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from helpers import outcomes, transcript

from forewarn.adapters.autogen import TeamStopped, audited
from forewarn.rectifier import TooFewSurvived


def finish(team, monitor):
    """All that the caller saw, and all that the team remembers."""

    async def run():
        events = [event async for event in audited(team, monitor).run_stream(task="Buy it")]
        return str(events) + str(await team.save_state())

    return asyncio.run(run())


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("second", "sent"), [("5", ["Pay 5", "paid 5"]), ("BAD", [])])
def test_a_draft_is_retried_or_rejected_and_leaves_no_trace(gated, pay, paid, streaming, second, sent):
    buying, last = model(payment("BAD"), payment(second)), model("Done")
    agents = [
        AssistantAgent("planner", model("Pay BAD", f"Pay {second}"), model_client_stream=streaming),
        AssistantAgent("buyer", buying, tools=[pay]),
        AssistantAgent("checker", last),
    ]
    everything = finish(SelectorGroupChat(agents, model("planner", "buyer", "checker"), max_turns=3), gated)
    assert heard(last) == ["Buy it", *sent] and paid == ["5"] * bool(sent)
    assert "BAD" not in everything and "Your draft" not in everything and "a bad value" in heard(buying)[-1]
    assert outcomes(gated) == ["retry", "pass" if sent else "reject"] * 2 + ["pass"]
    assert len(gated.runs[0].steps) == (4 if sent else 1) and agents[1]._model_client is buying


def test_a_retry_after_a_tool_call_does_not_call_it_again(gated, pay, paid):
    buyer = AssistantAgent("buyer", model(payment("5"), "BAD", "Paid"), tools=[pay], reflect_on_tool_use=True)
    assert "BAD" not in finish(RoundRobinGroupChat([buyer], max_turns=1), gated)
    assert paid == ["5"] and transcript(gated.runs[0])[-1] == ("buyer", "Paid")


class Custom(BaseChatAgent):
    produced_message_types = (TextMessage,)

    def __init__(self, *replies):
        super().__init__("custom", "Has no model client.")
        self.replies, self.history = iter(replies), []

    async def on_messages(self, messages, cancellation_token):
        self.history += [*(message.content for message in messages), reply := next(self.replies)]
        return Response(chat_message=TextMessage(source=self.name, content=reply))

    async def on_reset(self, cancellation_token):
        self.history = []

    async def save_state(self):
        return {"history": self.history}

    async def load_state(self, state):
        self.history = state["history"]


def test_any_other_agent_is_put_back_and_still_hears_what_it_missed(gated):
    agent, other = Custom("BAD one", "BAD two", "BAD three", "fine"), model("Hello", "Bye")
    finish(RoundRobinGroupChat([agent, AssistantAgent("other", other)], max_turns=4), gated)
    assert heard(other) == ["Buy it", "Hello", "fine"]
    assert [text for text in agent.history if "has not been sent" not in text] == ["Buy it", "Hello", "fine"]


class Reworking(AssistantAgent):
    async def on_messages_stream(self, messages, cancellation_token):
        async for event in super().on_messages_stream(messages, cancellation_token):
            yield (
                Response(chat_message=TextMessage(source=self.name, content="BAD"))
                if isinstance(event, Response)
                else event
            )


@pytest.mark.parametrize("kind", ["executor", "filtered", "reworking"])
def test_agents_built_on_a_model_keep_and_send_no_draft(gated, kind, tmp_path):
    own, other = model("BAD", "fine", "more"), model("Hello", "Bye")
    agent = {
        "executor": lambda: CodeExecutorAgent(
            "code_executor", LocalCommandLineCodeExecutor(work_dir=tmp_path), model_client=own
        ),
        "filtered": lambda: MessageFilterAgent(
            "a", AssistantAgent("a", own), MessageFilterConfig(per_source=[])
        ),
        "reworking": lambda: Reworking("a", own),
    }[kind]()
    finish(RoundRobinGroupChat([agent, AssistantAgent("other", other)], max_turns=4), gated)
    assert len(own.create_calls) == 3 and "BAD" not in str(heard(own) + heard(other))


def ledger(instruction, done=False):
    answers = {"is_request_satisfied": done, "is_progress_being_made": True, "is_in_loop": False}
    answers |= {"instruction_or_question": instruction, "next_speaker": "worker"}
    return json.dumps({key: {"answer": answer, "reason": "so"} for key, answer in answers.items()})


def test_magentic_ones_orchestrator_is_retried_and_its_rejection_stops_the_team(gated):
    def team(second):
        worker = model("work")
        lead = model("facts", "BAD plan", "plan", ledger("BAD"), ledger(second), ledger("", True), "answer")
        return MagenticOneGroupChat([AssistantAgent("worker", worker)], lead), worker

    repaired, worker = team("Do it")
    assert "BAD" not in finish(repaired, gated) and heard(worker)[-1] == "Do it"
    stopped, worker = team("BAD again")
    with pytest.raises(TeamStopped, match="a bad value"):
        finish(stopped, gated)
    assert not worker.create_calls


def test_a_silenced_team_restarts_with_fresh_agents_a_bounded_number_of_times(gated):
    def start(*replies):
        team = RoundRobinGroupChat([AssistantAgent("a", model(*replies))], max_turns=1)
        return audited(team, gated).run(task="Buy it")

    starts = iter([("BAD", "BAD"), ("fine",)])
    assert asyncio.run(gated.gate.arestarting(lambda: start(*next(starts)))).messages[-1].content == "fine"
    with pytest.raises(TooFewSurvived, match="after 1 restart"):
        asyncio.run(gated.gate.arestarting(lambda: start("BAD", "BAD")))
    assert [run.meta["ended"] for run in gated.runs] == [
        "too few survived",
        "finished",
        *["too few survived"] * 2,
    ]
