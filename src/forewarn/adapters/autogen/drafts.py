"""Gating AutoGen's turns. Where it can, it wraps the model client, so a rejected draft enters no history."""

import copy
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from autogen_agentchat import messages
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent, MessageFilterAgent, UserProxyAgent
from autogen_agentchat.base import Response
from autogen_core.models import UserMessage

from forewarn.adapters import GatedRecording, Rejected
from forewarn.adapters.autogen.messages import message_in, orchestrator_step, reply_step, steps_of
from forewarn.adapters.gating import CHECKER, NOTICE, swapped
from forewarn.adapters.recording import awaited
from forewarn.runs import Step


class _GatedClient:
    """A model client whose replies pass the gate. Feedback is added only to the retry's request."""

    _as_step = staticmethod(reply_step)

    def __init__(self, client: Any, author: str, recording: Callable[[], GatedRecording | None]) -> None:
        self._client, self._author, self._recording = client, author, recording
        self.passed: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def create(self, messages: Sequence[Any], **options: Any) -> Any:
        async def whole(prompt: Sequence[Any]) -> list[Any]:
            return [await self._client.create(prompt, **options)]

        return (await self._rectified(whole, messages))[-1]

    async def create_stream(self, messages: Sequence[Any], **options: Any) -> AsyncGenerator[Any, None]:
        async def whole(prompt: Sequence[Any]) -> list[Any]:
            return [chunk async for chunk in self._client.create_stream(prompt, **options)]

        for chunk in await self._rectified(whole, messages):
            yield chunk

    async def _rectified(
        self, ask: Callable[[Sequence[Any]], Awaitable[list[Any]]], prompt: Sequence[Any]
    ) -> list[Any]:
        def write(feedback: str | None) -> Awaitable[list[Any]]:
            return ask([*prompt, UserMessage(content=feedback, source=CHECKER)] if feedback else prompt)

        if (recording := self._recording()) is None:
            return await ask(prompt)
        chunks = await recording.arectify(write, lambda chunks: [self._as_step(chunks[-1], self._author)])
        self.passed = chunks[-1].content
        return chunks


class OrchestratorClient(_GatedClient):
    """The gated client of Magentic-One's orchestrator. The team needs its reply, so a rejection stops it."""

    _as_step = staticmethod(orchestrator_step)

    async def create(self, messages: Sequence[Any], **options: Any) -> Any:
        try:
            return await super().create(messages, **options)
        except Rejected as rejected:
            recording = self._recording()
            raise recording.halt(rejected) if recording else rejected from None


def _is_notice(message: Any) -> bool:
    return isinstance(message, messages.TextMessage) and message.content == NOTICE


def innermost(agent: Any) -> Any:
    while isinstance(agent, MessageFilterAgent):
        agent = agent._wrapped_agent
    return agent


async def _check_reworked(recording: GatedRecording, message: Any, passed: str | None) -> None:
    if not isinstance(message, messages.ToolCallSummaryMessage) and message.to_model_text() != passed:
        await recording.arectify(lambda _: awaited(message), steps_of, repeatable=lambda: False)


class GatedTurns:
    """One agent's turns behind the gate. `seen` says whether a nested team's message is already checked."""

    def __init__(self, agent: Any, seen: Callable[[Any], bool]) -> None:
        self.unheard: list[Any] = []
        """What the agent forgot when a rejected turn was undone."""
        self._agent, self._seen = agent, seen

    async def take(
        self, recording: GatedRecording, incoming: Sequence[Any], token: Any
    ) -> AsyncGenerator[Any, None]:
        agent = self._agent
        heard, self.unheard = [*self.unheard, *(item for item in incoming if not _is_notice(item))], []
        if isinstance(speaker := innermost(agent), UserProxyAgent):
            turn = agent.on_messages_stream(heard, token)
        elif isinstance(speaker, AssistantAgent | CodeExecutorAgent) and speaker._model_client:
            turn = self._by_client(recording, heard, token)
        else:
            turn = self._by_state(recording, heard, token)
        try:
            async with aclosing(turn) as events:
                async for event in events:
                    yield event
        except Rejected:
            yield Response(chat_message=messages.TextMessage(source=agent.name, content=NOTICE))

    async def _by_client(
        self, recording: GatedRecording, heard: list[Any], token: Any
    ) -> AsyncGenerator[Any, None]:
        speaker = innermost(self._agent)
        client = _GatedClient(speaker._model_client, self._agent.name, lambda: recording)
        stock = type(speaker).on_messages_stream in (
            AssistantAgent.on_messages_stream,
            CodeExecutorAgent.on_messages_stream,
        )
        with swapped(speaker, _model_client=client):
            async with aclosing(self._agent.on_messages_stream(heard, token)) as events:
                async for event in events:
                    # A subclass may rework its model's reply.
                    if isinstance(event, Response) and not stock:
                        await _check_reworked(recording, event.chat_message, client.passed)
                    yield event

    async def _by_state(
        self, recording: GatedRecording, heard: list[Any], token: Any
    ) -> AsyncGenerator[Any, None]:
        """Any other agent is put back as it was and asked again, unless its turn has already had effects."""
        agent, has_acted = self._agent, False
        # Some agents leave their model's context out of their state.
        keepers = [agent, *filter(None, [getattr(innermost(agent), "_model_context", None)])]
        states = [copy.deepcopy(await keeper.save_state()) for keeper in keepers]
        events = agent.on_messages_stream(heard, token)

        async def undo() -> None:
            await events.aclose()
            for keeper, state in zip(keepers, states, strict=True):
                await keeper.load_state(copy.deepcopy(state))

        async def write(feedback: str | None) -> list[Any]:
            """The events up to the next that says or does something."""
            nonlocal events
            if feedback:
                await undo()
                note = messages.TextMessage(source=CHECKER, content=feedback)
                events = agent.on_messages_stream([*heard, note], token)
            drafted = []
            while (event := await anext(events, None)) is not None:
                drafted.append(event)
                if isinstance(event, Response) or steps_of(event):
                    break
            return drafted

        def repeatable() -> bool:
            return not has_acted

        def own_steps(drafted: list[Any]) -> list[Step]:
            last = message_in(drafted[-1]) if drafted else None
            is_executor = isinstance(innermost(agent), CodeExecutorAgent)
            ran_code = is_executor or isinstance(last, messages.CodeExecutionEvent)
            if not last or ran_code or self._seen(last) or isinstance(last, messages.ToolCallSummaryMessage):
                return []
            return steps_of(last)

        try:
            while drafted := await recording.arectify(write, own_steps, repeatable):
                has_acted = True
                for event in drafted:
                    yield event
        except Rejected:
            await undo()
            self.unheard = heard
            raise
        finally:
            await events.aclose()
