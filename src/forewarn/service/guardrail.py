"""LiteLLM's generic guardrail API. LiteLLM sends the request first, and later the reply by itself."""

import json
from dataclasses import replace
from typing import Any, Literal

from cachetools import TTLCache
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from forewarn.base.errors import InputError
from forewarn.base.files.storage import located
from forewarn.live.asking import question
from forewarn.live.handling import Handling, log_reply
from forewarn.runs import Step
from forewarn.service.exchanges import reply_steps
from forewarn.service.guard import SMALL_BYTES, Guard, off_loop_if
from forewarn.service.histories import Histories, History
from forewarn.service.memory import Memory
from forewarn.service.replies import AsciiJson

_SOURCE = "live/litellm"
_MOST_BYTES, _REQUEST_BYTES, _KEPT_SECONDS = 128_000_000, 500, 3600
_UNSEEN = (
    "this service has not seen the request; give the guardrail both modes, pre_call and post_call, "
    "and send both to one replica"
)


class Choices(BaseModel):
    """From `additional_provider_specific_params` in LiteLLM's config."""

    on_alarm: Literal["block", "ask", "log"] = "block"
    on_unjudged: Literal["continue", "block"] = "continue"


class GuardrailRequest(BaseModel):
    input_type: Literal["request", "response"]
    litellm_call_id: str | None = None
    texts: list[str] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    structured_messages: list[dict[str, Any]] | None = None
    additional_provider_specific_params: Choices | None = None


class GuardrailReply(BaseModel):
    action: Literal["NONE", "BLOCKED"]
    blocked_reason: str | None = None


def _read(histories: Histories, asked: str, reply: GuardrailRequest) -> tuple[History, list[Step]]:
    with located("the request or its reply cannot be read"):
        history = histories.read((request := json.loads(asked))["messages"], request, len(asked))
        before = history.run
        said = {"role": "assistant", "content": "\n".join(reply.texts or ()), "tool_calls": reply.tool_calls}
        steps = reply_steps([said], before)
    # A provider refuses a call with no result, so the model has read what we were not sent.
    calls = {call.id for step in before.steps for call in step.tool_calls if call.id}
    if calls and calls.isdisjoint(step.tool_call_id for step in before.steps):
        raise InputError("LiteLLM sent calls without their results; turn off skip_tool_message_in_guardrail")
    return history, steps


def add_guardrail_route(routes: APIRouter, guard: Guard, usual: Handling) -> None:
    memory, histories = Memory(), Histories(_SOURCE)
    # A stream may ask about its reply several times, so a request stays until it is old.
    requests: TTLCache[str, str] = TTLCache(
        _MOST_BYTES, _KEPT_SECONDS, getsizeof=lambda text: _REQUEST_BYTES + len(text)
    )

    @routes.post("/beta/litellm_basic_guardrail_api", response_model=GuardrailReply)
    async def litellm_guardrail(given: GuardrailRequest, request: Request) -> Response:
        """Judge a model's reply for a LiteLLM proxy."""
        choices, name = given.additional_provider_specific_params or Choices(), given.litellm_call_id
        blocks_unjudged = choices.on_unjudged == "block" and bool(
            {choices.on_alarm, *guard.actions} - {"log"}
        )
        handling = replace(usual, on_alarm=choices.on_alarm, blocks_unjudged=blocks_unjudged)
        handling.check(guard.actions)
        if given.input_type == "request":
            if name and given.structured_messages:
                text = json.dumps({"messages": given.structured_messages, "tools": given.tools})
                if len(text) < _MOST_BYTES / 2:
                    requests[name] = text
            return AsciiJson({"action": "NONE"})
        try:
            if (asked := requests.get(name or "")) is None:
                raise InputError(_UNSEEN)
            size = len(asked) + len(str((given.texts, given.tool_calls)))
            history, steps = await off_loop_if(size > SMALL_BYTES, _read, histories, asked, given)
            before, gap = memory.recall(history, history.cut)
            memory.keep(history, before, steps, gap)
            verdict = handling.gravest(
                await guard.judge(before, steps, size, gap, has_left=request.is_disconnected)
            )
        except InputError as error:
            verdict = guard.unjudged(0, str(error))
        if not verdict:
            return AsciiJson({"action": "NONE"})
        # Only an alarm is asked about, and that has its run and its steps.
        action, review = await handling.settle(verdict, lambda: question(name, before, steps, verdict))
        log_reply(f"LiteLLM's call {name!r}", verdict, "passed" if action == "log" else "blocked", review)
        if action == "log":
            return AsciiJson({"action": "NONE"})
        return AsciiJson({"action": "BLOCKED", "blocked_reason": handling.notice_for(verdict)})
