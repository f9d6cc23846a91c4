"""OpenAI's Chat Completions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.importers.replies import reply_messages
from forewarn.service.proxy.apis.base import Api, Part
from forewarn.service.proxy.events import DONE, Json

_ENVELOPE = ("id", "created", "model")
_REASONING = {"reasoning", "reasoning_content", "reasoning_details", "reasoning_text", "reasoning_opaque"}
_REASONING |= {"thinking_blocks", "provider_specific_fields"}


class ChatCompletions(Api):
    names_events = False
    closing = (DONE,)

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._id: str | None = None
        self._sent_fields = defaultdict[int, set[str]](set)

    def choices(self, reply: Json) -> list[list[Any]]:
        return [[choice["message"]] for choice in reply["choices"]]

    def text_deltas(self, data: Json) -> list[tuple[Json, str]]:
        deltas = (
            choice.get("delta") or {} for choice in data.get("choices") or () if not choice.get("index")
        )
        return [(delta, "content") for delta in deltas if isinstance(delta.get("content"), str)]

    def replaced(self, reply: Json, text: str) -> Json:
        said = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop", "logprobs": None}
        return reply | {"choices": [{"index": index} | said for index in range(len(reply["choices"]))]}

    def may_end(self, reply: Json) -> bool:
        calls = [call for choice in reply.get("choices", ()) for call in choice["message"]["tool_calls"]]
        return bool(calls) and all(isinstance(unpacked(call["arguments"]), dict) for call in calls)

    def part(self, data: Json) -> Part:
        if data.get("error"):
            return "error"
        choices = data.get("choices") or ()
        pieces = [choice.get(key) or {} for choice in choices for key in ("delta", "message")]
        filled = {key for piece in pieces for key in piece if piece[key]}
        # Some servers state no reason, and end with their usage.
        if any(choice.get("finish_reason") for choice in choices) or (data.get("usage") and not filled):
            return "ending"
        if filled & {"tool_calls", "function_call"}:
            return "call"
        return "text" if "content" in filled else "thought" if filled & _REASONING else "other"

    def whole(self, events: Sequence[Json]) -> Json:
        reply, chunks = dict[str, Any](), defaultdict[int, list[Json]](list)
        for event in events:
            reply |= {key: event[key] for key in (*_ENVELOPE, "usage") if event.get(key) not in (None, "")}
            for choice in event.get("choices") or ():
                chunks[choice.get("index") or 0].append({"choices": [choice | {"index": 0}]})
        messages = (message for index in sorted(chunks) for message in reply_messages(chunks[index]) or ())
        return reply | {"choices": [{"message": message} for message in messages]}

    def set_aside(self, sent: Sequence[Json], reply: Json) -> None:
        for event in sent:
            self._id = self._id or event.get("id")
            for choice in event.get("choices") or ():
                delta = choice.get("delta") or {}
                self._sent_fields[choice.get("index") or 0].update(filter(delta.get, delta))

    def continued(self, data: Json) -> Json:
        for choice in data.get("choices") or ():
            sent, delta = self._sent_fields[choice.get("index") or 0], choice.get("delta") or {}
            # Clients join a delta's texts, the role and signed reasoning among them. A call keeps its own.
            for key in sent & ({"role"} if delta.get("tool_calls") else {"role", *_REASONING}):
                delta.pop(key, None)
            if "content" in sent and isinstance(delta.get("content"), str) and delta["content"]:
                delta["content"] = "\n\n" + delta["content"]
                sent.remove("content")
        return data | ({"id": self._id} if self._id else {})

    def notice(self, reply: Json, text: str) -> list[Json]:
        chunk = {key: reply.get(key) for key in _ENVELOPE} | {"object": "chat.completion.chunk"}
        events = [
            chunk | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}
            for index in range(len(reply["choices"]))
            for delta, finish in (({"role": "assistant", "content": text}, None), ({}, "stop"))
        ]
        if reply.get("usage"):
            # A client that has not asked for a chunk of usage may expect a choice in every chunk.
            is_apart = (self.request.get("stream_options") or {}).get("include_usage")
            events += [chunk | {"choices": []}] if is_apart else []
            events[-1]["usage"] = reply["usage"]
        return events
