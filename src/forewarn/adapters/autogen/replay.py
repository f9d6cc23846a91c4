"""Checkpoints and replay for AutoGen AgentChat. The tape stands in for model clients and workbenches."""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from autogen_agentchat import messages
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.base import Response
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat
from autogen_core import FunctionCall
from autogen_core.code_executor import CodeResult
from autogen_core.models import CreateResult, UserMessage
from autogen_core.tools import TextResultContent, ToolResult

from forewarn.adapters.autogen.briefing import brief_on
from forewarn.adapters.autogen.drafts import innermost
from forewarn.adapters.autogen.messages import ledger_in, orchestrator_step, reply_step, steps_of
from forewarn.adapters.messages import USER, result_step
from forewarn.adapters.recording import awaited
from forewarn.base.background import run_to_end
from forewarn.base.errors import InputError
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.tape import Codec, Tape, tool_channel
from forewarn.runs import Step
from forewarn.runs.importers.messages import CODE_TOOL
from forewarn.runs.parts import as_json


def _json(model: Any) -> Any:
    return model.model_dump(mode="json")


def _rewritten(result: Any, step: Step) -> Any:
    calls = [
        FunctionCall(call.id or f"edit-{number}", as_json(call.arguments), call.name)
        for number, call in enumerate(step.tool_calls)
    ]
    content = calls or step.content
    if not calls and (ledger := ledger_in(result)):
        ledger["instruction_or_question"]["answer"] = step.content
        content = json.dumps(ledger)
    ending, thought = "function_calls" if calls else "stop", step.thought or None
    return result.model_copy(update={"content": content, "thought": thought, "finish_reason": ending})


class _Proxy:
    def __init__(self, inner: Any, tape: Tape) -> None:
        self._inner, self._tape = inner, tape

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _Client(_Proxy):
    def __init__(self, inner: Any, tape: Tape, channel: str, steps: Callable[[Any], list[Step]]) -> None:
        super().__init__(inner, tape)
        self._channel = channel
        self._codec = Codec[Any](steps, _rewritten, _json, CreateResult.model_validate)

    async def create(self, messages: Sequence[Any], **options: Any) -> Any:
        def live(instruction: str | None) -> Any:
            told = [UserMessage(content=instruction, source=USER)] if instruction else []
            return self._inner.create([*messages, *told], **options)

        return await self._tape.aask(self._channel, self._codec, live)

    async def create_stream(self, messages: Sequence[Any], **options: Any) -> AsyncGenerator[Any, None]:
        yield await self.create(messages, **options)


class _Workbench(_Proxy):
    async def list_tools(self) -> Any:
        self._tape.brief(tools=(tools := await self._inner.list_tools()))
        return tools

    async def call_tool(
        self, name: str, arguments: Any = None, call_id: str | None = None, **options: Any
    ) -> Any:
        codec = Codec[Any](
            lambda result: [result_step(name, result.to_text(), call_id, result.is_error)],
            lambda result, step: ToolResult(name=name, result=[TextResultContent(content=step.content)]),
            _json,
            ToolResult.model_validate,
        )
        try:
            return await self._tape.aask(
                tool_channel(name, arguments),
                codec,
                lambda _: self._inner.call_tool(name, arguments, call_id=call_id, **options),
            )
        except Exception as error:
            # An agent waits for ever on a workbench that raises. The tape ends the run at its next request.
            self._tape.stopped = self._tape.stopped or error
            return ToolResult(name=name, result=[TextResultContent(content=str(error))], is_error=True)


class _Executor(_Proxy):
    async def execute_code_blocks(self, code_blocks: Sequence[Any], cancellation_token: Any) -> Any:
        codec = Codec[Any](
            lambda result: [result_step(CODE_TOOL, result.output, None, result.exit_code != 0)],
            lambda result, step: CodeResult(0, step.content),
            lambda result: [result.exit_code, result.output],
            lambda stored: CodeResult(*stored),
        )
        return await self._tape.aask(
            tool_channel(CODE_TOOL, [[block.language, block.code] for block in code_blocks]),
            codec,
            lambda _: self._inner.execute_code_blocks(code_blocks, cancellation_token),
        )


def _tape_model_and_tools(agent: Any, name: str, tape: Tape, place: str) -> None:
    if isinstance(client := agent._model_client, _Proxy):
        raise InputError(f"the agent {agent.name} was used before; build new agents for each team")
    if client:
        agent._model_client = _Client(client, tape, place + name, lambda result: [reply_step(result, name)])
    if isinstance(agent, CodeExecutorAgent):
        agent._code_executor = _Executor(agent._code_executor, tape)
    else:
        agent._workbench = [_Workbench(bench, tape) for bench in agent._workbench]


def _tape_whole_turns(agent: Any, tape: Tape, factory: Any) -> None:
    """What such an agent does in its turn cannot be seen, so it counts as a tool of its own name."""
    take_turn = agent.on_messages

    def rewrite(turn: Any, step: Step) -> Any:
        return [messages.TextMessage(source=agent.name, content=step.content), turn[1]]

    codec = Codec[Any](
        lambda turn: steps_of(turn[0]),
        rewrite,
        lambda turn: {"message": turn[0].dump(), "state": turn[1]},
        lambda stored: [factory.create(stored["message"]), stored["state"]],
    )

    async def stream(incoming: Sequence[Any], token: Any) -> AsyncGenerator[Any, None]:
        was_live = False

        async def live(instruction: str | None) -> Any:
            nonlocal was_live
            was_live = True
            told = [messages.TextMessage(source=USER, content=instruction)] if instruction else []
            # Either method may be written in terms of the other.
            del agent.on_messages_stream
            try:
                response = await take_turn([*incoming, *told], token)
            finally:
                agent.on_messages_stream = stream
            return [response.chat_message, json.loads(json.dumps(await agent.save_state(), default=str))]

        heard = [message.to_model_text() for message in incoming]
        message, state = await tape.aask(tool_channel(agent.name, heard), codec, live)
        if not was_live:
            await agent.load_state(state)
        yield Response(chat_message=message)

    agent.on_messages_stream = stream


def _taped_choice(choose: Any, tape: Tape, channel: str) -> Any:
    async def choice(thread: Any) -> Any:
        return await tape.aask(channel, Codec[Any](), lambda _: awaited(choose(thread)))

    return choice


def _put_on_tape(team: Any, tape: Tape, place: str) -> None:
    for name in ("_selector_func", "_candidate_func"):
        if choose := getattr(team, name, None):
            setattr(team, name, _taped_choice(choose, tape, place + name))
    if client := getattr(team, "_model_client", None):
        speaks = isinstance(team, MagenticOneGroupChat)
        name = team._group_chat_manager_name
        team._model_client = _Client(
            client, tape, f"{place}{name}", lambda result: [orchestrator_step(result, name)] * speaks
        )
    for member in team._participants:
        if isinstance(member, BaseGroupChat):
            _put_on_tape(member, tape, f"{place}{member.name}/")
            continue
        brief_on(member, tape)
        if isinstance(agent := innermost(member), AssistantAgent | CodeExecutorAgent):
            _tape_model_and_tools(agent, member.name, tape, place)
        else:
            _tape_whole_turns(member, tape, team._message_factory)


class AutoGenReplay(Replayable):
    """Records and replays an AutoGen team. `make` returns a new team of new agents."""

    framework = "autogen"

    def play_live(self, team: Any, task: Any) -> None:
        run_to_end(team.run(task=task))

    def play(self, start: Any, tape: Tape, seed: str) -> None:
        async def run() -> None:
            if not isinstance(team := self.make(), BaseGroupChat) or team._initialized:
                raise InputError(
                    "the function must build a new team, such as a SelectorGroupChat, at each call"
                )
            _put_on_tape(team, tape, "agent ")
            await team.run(task=start)

        run_to_end(run())
