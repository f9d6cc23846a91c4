"""LiteLLM's generic guardrail API. LiteLLM sends the request first, and later the reply by itself."""

import json
from typing import Any, Literal

from cachetools import TTLCache
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from forewarn.base.errors import InputError
from forewarn.base.files.storage import located
from forewarn.base.progress import log
from forewarn.runs import Run, Step
from forewarn.service.exchanges import cut_in, described, reply_steps, run_so_far, withheld_notice
from forewarn.service.guard import SMALL_BYTES, Guard, gravest, off_loop_if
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

    on_alarm: Literal["block", "log"] = "block"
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


def _read(asked: str, reply: GuardrailRequest) -> tuple[Run, list[Step], str]:
    with located("the request or its reply cannot be read"):
        before = run_so_far((request := json.loads(asked))["messages"], request, _SOURCE)
        said = {"role": "assistant", "content": "\n".join(reply.texts or ()), "tool_calls": reply.tool_calls}
        steps = reply_steps([said], before)
    # A provider refuses a call with no result, so the model has read what we were not sent.
    calls = {call.id for step in before.steps for call in step.tool_calls if call.id}
    if calls and calls.isdisjoint(step.tool_call_id for step in before.steps):
        raise InputError("LiteLLM sent calls without their results; turn off skip_tool_message_in_guardrail")
    return before, steps, cut_in(request["messages"], before)


def add_guardrail_route(routes: APIRouter, guard: Guard) -> None:
    memory = Memory()
    # A stream may ask about its reply several times, so a request stays until it is old.
    requests: TTLCache[str, str] = TTLCache(
        _MOST_BYTES, _KEPT_SECONDS, getsizeof=lambda text: _REQUEST_BYTES + len(text)
    )

    @routes.post("/beta/litellm_basic_guardrail_api", response_model=GuardrailReply)
    async def litellm_guardrail(given: GuardrailRequest, request: Request) -> Response:
        """Judge a model's reply for a LiteLLM proxy."""
        choices, name = given.additional_provider_specific_params or Choices(), given.litellm_call_id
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
            sent, steps, cut = await off_loop_if(size > SMALL_BYTES, _read, asked, given)
            before, gap = memory.recall(sent, cut)
            memory.keep(before, steps, gap)
            verdict = gravest(await guard.judge(before, steps, size, gap, has_left=request.is_disconnected))
        except InputError as error:
            verdict = guard.unjudged(0, str(error))
        if not verdict or verdict.status == "continue":
            return AsciiJson({"action": "NONE"})
        log.warning(f"LiteLLM's call {name!r}: {described(verdict)}")
        if choices.on_alarm == "block" and (verdict.alarm or choices.on_unjudged == "block"):
            return AsciiJson({"action": "BLOCKED", "blocked_reason": withheld_notice(verdict)})
        return AsciiJson({"action": "NONE"})
