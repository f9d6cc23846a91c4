"""Checkpoints and replay for AG2's classic GroupChat."""

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from autogen import ConversableAgent, GroupChat, GroupChatManager
from autogen.io import IOConsole, IOStream

from forewarn.adapters.ag2.messages import brief_on, executed, speaker_in, steps_of, waiting_code
from forewarn.adapters.gating import setting
from forewarn.adapters.messages import result_step
from forewarn.base.errors import InputError
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.tape import Codec, Tape, tool_channel
from forewarn.runs import Step
from forewarn.runs.importers.messages import CODE_TOOL
from forewarn.runs.parts import as_json, text_of, tool_call


@dataclass(frozen=True)
class _Playing:
    tape: Tape
    shows_tools: bool
    """False inside a reply, which is on the tape as a whole."""


_playing: ContextVar[_Playing | None] = ContextVar("forewarn_tape", default=None)


def _rewritten(step: Step) -> Any:
    calls = [
        {
            "id": call.id or f"edit-{number}",
            "type": "function",
            "function": {"name": call.name, "arguments": as_json(call.arguments)},
        }
        for number, call in enumerate(step.tool_calls)
    ]
    return {"content": step.content or None, "tool_calls": calls} if calls else step.content


def _reply_codec(agent: Any, manager: Any, has_code: bool) -> Codec[Any]:
    author = speaker_in(agent.name, manager)

    def rewrite(reply: Any, step: Step) -> Any:
        nonlocal author
        # A code result that is replaced by other words is still the executor's.
        author = CODE_TOOL if has_code and executed(reply, agent) else author
        return _rewritten(step)

    return Codec(lambda reply: executed(reply, agent) or steps_of(reply, author, []), rewrite)


def _tape_replies(agent: Any, manager: Any, tape: Tape) -> None:
    generate = agent.generate_reply

    def generate_reply(messages: Any = None, sender: Any = None, **options: Any) -> Any:
        if sender is not manager:
            return generate(messages, sender, **options)
        history = agent.chat_messages[manager] if messages is None else messages
        asks_for_tools = history and (history[-1].get("tool_calls") or history[-1].get("function_call"))
        # Each tool that the reply runs is on the tape by itself.
        if not history or (asks_for_tools and agent.function_map):
            return generate(messages, sender, **options)

        def live(instruction: str | None) -> Any:
            told = [*history, {"role": "user", "content": instruction}] if instruction else messages
            with setting(_playing, _Playing(tape, shows_tools=False)):
                return generate(told, sender, **options)

        code = waiting_code(agent, manager)
        channel = tool_channel(CODE_TOOL, code) if code else f"agent {agent.name}"
        replies = agent._consecutive_auto_reply_counter[manager]
        reply = tape.ask(channel, _reply_codec(agent, manager, has_code=bool(code)), live)
        # An agent may change its prompt before each reply.
        brief_on(agent, tape)
        # A reply from the tape must use up the agent's allowance as the real one did.
        agent._consecutive_auto_reply_counter[manager] = replies + 1
        return reply

    agent.generate_reply = generate_reply


def _taped_call(function: Any, call_id: str | None, is_shown: bool) -> tuple[str, Codec[Any]]:
    call = tool_call(function.get("name"), function.get("arguments"))
    return tool_channel(call.name, call.arguments), Codec[Any](
        lambda result: (
            [result_step(call.name, text_of(result[1].get("content")), call_id, not result[0])] * is_shown
        ),
        lambda result, step: [True, result[1] | {"content": step.content}],
        lambda result: [result[0], result[1] | {"content": as_json(result[1].get("content"))}],
    )


def _taped(execute: Any, ask: Any) -> Any:
    """Never a coroutine function, because AG2 awaits its result on a thread that lacks the context."""

    def taped(agent: Any, func_call: Any, call_id: str | None = None, *more: Any, **options: Any) -> Any:
        def live(_: object) -> Any:
            with setting(_playing, None):
                return execute(agent, func_call, call_id, *more, **options)

        if (playing := _playing.get()) is None:
            return live(None)
        return ask(playing.tape, *_taped_call(func_call, call_id, playing.shows_tools), live)

    return taped


@cache
def _tape_tools() -> None:
    """On the class, since a nested chat has executors of its own. It does nothing outside a taped run."""
    ConversableAgent.execute_function = _taped(ConversableAgent.execute_function, Tape.ask)
    ConversableAgent.a_execute_function = _taped(ConversableAgent.a_execute_function, Tape.aask)


def _tape_selection(group: Any, tape: Tape) -> None:
    select = group.select_speaker
    codec = Codec[Any](dump=lambda agent: agent.name, load=group.agent_by_name)
    # Only a model's choice is a call, and may come out otherwise.
    if group.speaker_selection_method != "round_robin":
        group.select_speaker = lambda *arguments: tape.ask("selector", codec, lambda _: select(*arguments))


class AG2Replay(Replayable):
    """Records and replays an AG2 chat. `make` returns a new GroupChatManager of new agents.

    The first agent sends the task.
    """

    framework = "ag2"

    def play_live(self, team: Any, task: Any) -> None:
        with IOStream.set_default(_Quiet()):
            team.groupchat.agents[0].initiate_chat(team, message=task, silent=True)

    def play(self, start: Any, tape: Tape, seed: str) -> None:
        if not isinstance(manager := self.make(), GroupChatManager):
            raise InputError(f"the function must build a GroupChatManager, not a {type(manager).__name__}")
        for agent in manager.groupchat.agents:
            if "generate_reply" in vars(agent):
                raise InputError(f"the agent {agent.name} was used before; build new agents for each team")
            brief_on(agent, tape)
            _tape_replies(agent, manager, tape)
        _tape_tools()
        # The manager runs a copy of its group.
        for reply in manager._reply_func_list:
            if isinstance(reply["config"], GroupChat):
                _tape_selection(reply["config"], tape)
        with setting(_playing, _Playing(tape, shows_tools=True)):
            self.play_live(manager, start)


class _Quiet(IOConsole):
    """A console that prints nothing. AG2 would print each turn to standard output, which is for results."""

    def print(self, *_: Any, **__: Any) -> None:
        pass

    def send(self, message: Any) -> None:
        pass
