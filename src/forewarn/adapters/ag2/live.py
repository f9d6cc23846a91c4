"""Auditing AG2's classic GroupChat. Every message passes through the manager, so it is judged there."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from autogen import ConversableAgent, GroupChatManager

from forewarn.adapters import GatedRecording, Monitor, Recording, Rejected
from forewarn.adapters.ag2.messages import brief_on, executed, speaker_in, steps_of, turns_in, waiting_code
from forewarn.adapters.gating import CHECKER, NOTICE, swapped
from forewarn.adapters.messages import task_and_history
from forewarn.adapters.monitor import check_monitor
from forewarn.base.errors import InputError
from forewarn.runs import Step

_STOP_CHECKS = (
    ConversableAgent.check_termination_and_human_reply,
    ConversableAgent.a_check_termination_and_human_reply,
)


def audited(manager: GroupChatManager, monitor: Monitor) -> GroupChatManager:
    """Audit the chats of this manager, which is changed in place and returned."""
    check_monitor(monitor)
    if not isinstance(manager, GroupChatManager):
        raise InputError(f"expected a GroupChatManager, not a {type(manager).__name__}")
    if "receive" in vars(manager):
        raise InputError("this manager is already audited")
    receive, a_receive = manager.receive, manager.a_receive
    current: Recording | None = None

    @contextmanager
    def chat(message: Any, sender: Any, request_reply: bool | None) -> Iterator[None]:
        """The message that asks the manager to reply starts a chat, which lasts until that call returns."""
        nonlocal current
        if current or request_reply is False:
            yield
            return
        said = [(earlier, earlier.get("name")) for earlier in manager.groupchat.messages]
        said.append((message, sender.name))
        task, history, _ = task_and_history(
            turn for item, name in said for turn in turns_in(item, speaker_in(name, manager))
        )
        try:
            with monitor.begin(task, history, "live/ag2") as current, ExitStack() as gates:
                for agent in manager.groupchat.agents:
                    brief_on(agent, current)
                    if isinstance(current, GatedRecording) and agent.human_input_mode != "ALWAYS":
                        gates.enter_context(_gated(agent, manager, current))
                yield
        finally:
            current = None

    def new_steps(message: Any, sender: Any, recording: Recording) -> list[Step]:
        # An agent may change its prompt before each reply.
        brief_on(sender, recording)
        speaker = speaker_in(sender.name, manager)
        return executed(message, sender) or steps_of(message, speaker, recording.delivered)

    def audited_receive(
        message: Any, sender: Any, request_reply: bool | None = None, silent: Any = False
    ) -> None:
        if current:
            current.review_together(new_steps(message, sender, current))
        with chat(message, sender, request_reply):
            receive(message, sender, request_reply, silent)

    async def audited_a_receive(
        message: Any, sender: Any, request_reply: bool | None = None, silent: Any = False
    ) -> None:
        if current:
            await current.areview_together(new_steps(message, sender, current))
        with chat(message, sender, request_reply):
            await a_receive(message, sender, request_reply, silent)

    manager.receive, manager.a_receive = audited_receive, audited_a_receive
    return manager


def _gated(agent: Any, manager: GroupChatManager, recording: GatedRecording) -> AbstractContextManager[None]:
    """A reply enters its author's history only when it is sent, so a draft that fails leaves no trace."""
    generate, a_generate = agent.generate_reply, agent.a_generate_reply

    def write(ask: Any, messages: Any, options: dict[str, Any], feedback: str | None) -> Any:
        if feedback is None:
            return ask(messages=messages, sender=manager, **options)
        note = {"role": "user", "name": CHECKER, "content": feedback}
        history = agent.chat_messages[manager] if messages is None else messages
        # These would read the quoted draft as a signal to stop, and count the retry as a reply.
        exclude = [*options.get("exclude", ()), *_STOP_CHECKS]
        return ask(messages=[*history, note], sender=manager, exclude=exclude)

    def drafted(reply: Any) -> list[Step]:
        brief_on(agent, recording)
        ran_tool = isinstance(reply, dict) and reply.get("role") in ("tool", "function")
        ran_code = waiting_code(agent, manager) and executed(reply, agent)
        return [] if ran_tool or ran_code else steps_of(reply, agent.name, [])

    def generate_reply(messages: Any = None, sender: Any = None, **options: Any) -> Any:
        if sender is not manager:
            return generate(messages, sender, **options)
        try:
            return recording.rectify(partial(write, generate, messages, options), drafted)
        except Rejected:
            return NOTICE

    async def a_generate_reply(messages: Any = None, sender: Any = None, **options: Any) -> Any:
        if sender is not manager:
            return await a_generate(messages, sender, **options)
        try:
            return await recording.arectify(partial(write, a_generate, messages, options), drafted)
        except Rejected:
            return NOTICE

    return swapped(agent, generate_reply=generate_reply, a_generate_reply=a_generate_reply)
