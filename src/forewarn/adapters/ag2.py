"""AG2's classic GroupChat. Every message passes through the manager, so that is where it waits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autogen import GroupChatManager

from forewarn.adapters import Monitor, Recording, TeamStopped
from forewarn.adapters.messages import tool_name
from forewarn.errors import InputError
from forewarn.runs import Step
from forewarn.runs.parts import text_of, tool_call

__all__ = ["Monitor", "TeamStopped", "audited"]


def audited(manager: GroupChatManager, monitor: Monitor) -> GroupChatManager:
    """Audit the chats of this manager, which is changed in place and returned."""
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
        steps: list[Step] = []
        for earlier in manager.groupchat.messages:
            steps += _steps(earlier, earlier.get("name"), steps)
        steps += _steps(message, sender.name, steps)
        try:
            with monitor.begin(steps[0].as_text() if steps else "", steps[1:], "live/ag2") as current:
                yield
        finally:
            current = None

    def audited_receive(
        message: Any, sender: Any, request_reply: bool | None = None, silent: Any = False
    ) -> None:
        if current:
            for step in _steps(message, sender.name, current.delivered):
                current.review(step)
        with chat(message, sender, request_reply):
            receive(message, sender, request_reply, silent)

    async def audited_a_receive(
        message: Any, sender: Any, request_reply: bool | None = None, silent: Any = False
    ) -> None:
        if current:
            for step in _steps(message, sender.name, current.delivered):
                await current.areview(step)
        with chat(message, sender, request_reply):
            await a_receive(message, sender, request_reply, silent)

    manager.receive, manager.a_receive = audited_receive, audited_a_receive
    return manager


def _steps(message: Any, speaker: str | None, earlier: Sequence[Step]) -> list[Step]:
    fields = message if isinstance(message, dict) else {"content": message}
    if results := fields.get("tool_responses"):
        return [
            Step(
                agent=tool_name(result.get("tool_call_id"), earlier),
                content=text_of(result.get("content")),
                tool_call_id=result.get("tool_call_id"),
            )
            for result in results
        ]
    asked = [(call.get("function") or {}, call.get("id")) for call in fields.get("tool_calls") or ()]
    asked += [(fields["function_call"], None)] if fields.get("function_call") else []
    calls = [
        tool_call(function.get("name"), function.get("arguments"), call_id) for function, call_id in asked
    ]
    agent = fields.get("name") if fields.get("role") == "function" else speaker
    step = Step(agent=agent or "agent", content=text_of(fields.get("content")), tool_calls=calls)
    return [step] if step.as_text() else []
