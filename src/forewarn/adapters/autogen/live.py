"""Auditing AutoGen's group chats. An agent is a generator, so it waits while each event is judged."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from autogen_agentchat import messages
from autogen_agentchat.agents import SocietyOfMindAgent
from autogen_agentchat.base import TaskResult
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat
from autogen_agentchat.tools import TeamTool

from forewarn.adapters import GatedRecording, Monitor, Recording, TeamStopped
from forewarn.adapters.autogen.briefing import brief_on, brief_on_turn
from forewarn.adapters.autogen.drafts import GatedTurns, OrchestratorClient
from forewarn.adapters.autogen.messages import message_in, steps_of
from forewarn.adapters.messages import ASSISTANT, USER, task_and_history
from forewarn.adapters.monitor import check_monitor
from forewarn.base.errors import InputError
from forewarn.debugger.tape import ReplayStopped
from forewarn.rectifier import TooFewSurvived
from forewarn.runs import Step
from forewarn.runs.importers.messages import Turn, turns_of

Team = TypeVar("Team", bound=BaseGroupChat)


class _Conversation:
    """An audited team's current run, and its messages since it was last reset."""

    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.abandoned = False
        self.seen: set[str] = set()
        self.agents: list[Any] = []
        self.heard: list[Turn] = []

    def gated(self) -> GatedRecording | None:
        return self.recording if isinstance(self.recording, GatedRecording) else None

    async def review(self, message: Any, thought: str = "") -> None:
        # A team with a runtime of its own goes on after its caller has left.
        if self.abandoned and not self.recording:
            raise RuntimeError("the audited run has ended, so Forewarn holds back this message")
        # A nested team's messages come by twice.
        if self.recording and message.id not in self.seen:
            self.seen.add(message.id)
            await self.recording.areview_together(steps_of(message, thought))


class _AuditedAgent:
    """Stands in for an agent inside one team, so the agent itself stays as it was."""

    def __init__(self, agent: Any, conversation: _Conversation) -> None:
        self._agent, self._conversation = agent, conversation
        self._turns = GatedTurns(agent, lambda message: message.id in conversation.seen)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    async def on_reset(self, *arguments: Any) -> None:
        self._turns.unheard = []
        await self._agent.on_reset(*arguments)

    async def on_messages_stream(self, *arguments: Any) -> AsyncGenerator[Any, None]:
        if recording := self._conversation.recording:
            await brief_on_turn(self._agent, recording)
        thought, reported, gated = "", None, self._conversation.gated()
        turn = self._turns.take(gated, *arguments) if gated else self._agent.on_messages_stream(*arguments)
        async with aclosing(turn) as events:
            async for event in events:
                message = message_in(event)
                if isinstance(message, messages.ThoughtEvent):
                    thought = message.content
                # By default an agent ends by repeating its tool's result, which was judged already.
                elif (steps := steps_of(message)) and not (
                    isinstance(message, messages.ToolCallSummaryMessage) and message.content == reported
                ):
                    await self._conversation.review(message, thought)
                    thought, reported = "", "\n".join(step.content for step in steps)
                yield event


def audited(team: Team, monitor: Monitor) -> Team:
    """Audit the runs of this team, which is changed in place and returned."""
    check_monitor(monitor)
    if not isinstance(team, BaseGroupChat):
        raise InputError(f"expected a team, such as a SelectorGroupChat, not a {type(team).__name__}")
    conversation = _Conversation()
    _intercept(team, conversation)
    run_stream, reset, load_state = team.run_stream, team.reset, team.load_state

    async def audited_stream(*, task: Any = None, **options: Any) -> AsyncGenerator[Any, None]:
        if conversation.recording:
            raise ValueError("The team is already running, it cannot run again until it is stopped.")
        # Magentic-One starts afresh on each task. Other teams remember until they are reset.
        earlier = [] if isinstance(team, MagenticOneGroupChat) else conversation.heard
        heard = [*earlier, *_opening(task)]
        # Choosing the task may change the turns, and the next run needs them as they were.
        text, history, system = task_and_history(Turn(turn.role, turn.step.model_copy()) for turn in heard)
        conversation.recording = recording = monitor.begin(text, history, "live/autogen")
        conversation.seen, result = set(), None
        try:
            with recording:
                recording.brief(system)
                for agent in conversation.agents:
                    brief_on(agent, recording)
                async with aclosing(run_stream(task=task, **options)) as events:
                    async for event in events:
                        if isinstance(event, TaskResult):
                            result = event
                        else:
                            yield event
        finally:
            conversation.recording, conversation.abandoned = None, result is None
            if result is not None or conversation.seen:
                said = recording.delivered[len(history) :]
                conversation.heard = [*heard, *(_as_turn(step, ASSISTANT) for step in said)]
        # Callers often stop reading at the result, so the run is ended before it.
        yield result

    async def audited_reset() -> None:
        await reset()
        conversation.heard = []

    async def audited_load_state(state: Any) -> None:
        await load_state(state)
        thread = state["agent_states"][team._group_chat_manager_name].get("message_thread", ())
        conversation.heard = [turn for message in thread for turn in turns_of(message)]

    team.run_stream, team.reset, team.load_state = audited_stream, audited_reset, audited_load_state
    return team


def _intercept(team: Any, conversation: _Conversation) -> None:
    if "_create_participant_factory" in vars(team):
        raise InputError("this team is already audited")
    if team._initialized:
        raise InputError("call `audited` before the team's first run, reset or load_state")
    for_participant, for_manager = team._create_participant_factory, team._create_group_chat_manager_factory

    def participant_factory(parent_topic: str, output_topic: str, agent: Any, factory: Any) -> Any:
        member = agent if isinstance(agent, BaseGroupChat) else _AuditedAgent(agent, conversation)
        return for_participant(parent_topic, output_topic, member, factory)

    def manager_factory(**options: Any) -> Callable[[], Any]:
        make = for_manager(**options)

        def audited_manager() -> Any:
            """Magentic-One's orchestrator speaks too. It notes each message just before it sends it."""
            manager = make()
            note = manager.update_message_thread
            if isinstance(team, MagenticOneGroupChat):
                manager._model_client = OrchestratorClient(
                    manager._model_client, options["name"], conversation.gated
                )

            async def audited_note(batch: Any) -> None:
                for message in batch:
                    if message.source == options["name"]:
                        await conversation.review(message)
                await note(batch)

            manager.update_message_thread = audited_note
            return manager

        return audited_manager

    team._create_participant_factory = participant_factory
    team._create_group_chat_manager_factory = manager_factory
    for member in team._participants:
        conversation.agents += [] if isinstance(member, BaseGroupChat) else [member]
        for holder in (member, *getattr(member, "_tools", ())):
            inner = holder._team if isinstance(holder, SocietyOfMindAgent | TeamTool) else holder
            if isinstance(inner, BaseGroupChat):
                _intercept(inner, conversation)


def _opening(task: Any) -> list[Turn]:
    if isinstance(task, str):
        return [Turn(USER, Step(agent=USER, content=task))]
    given = task if isinstance(task, list) else [task]
    return [_as_turn(step, USER) for message in given for step in steps_of(message)]


def _as_turn(step: Step, role: str) -> Turn:
    return Turn("tool" if step.tool_call_id else "system" if step.agent == "system" else role, step)


def _not_a_stop(record: logging.LogRecord) -> bool:
    """A stop is not a crash, but AutoGen logs its traceback, and one more for each agent that hears of it."""
    error = record.exc_info[1] if record.exc_info else None
    echo = str(error).startswith("Unhandled message") and "GroupChatError" in str(error)
    return not (echo or isinstance(error, TeamStopped | TooFewSurvived | ReplayStopped))


logging.getLogger("autogen_core").addFilter(_not_a_stop)
