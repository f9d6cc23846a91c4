"""OpenAI's Chat Completions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from forewarn.service.proxy.apis.base import Api, Part, is_json_format, streamed_messages, summed
from forewarn.service.proxy.events import DONE, Json

_ENVELOPE = ("id", "created", "model")


class ChatCompletions(Api):
    names_events = False
    closing = (DONE,)

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._id: str | None = None
        self._opened, self._in_text = set[int](), set[int]()

    @property
    def wants_json(self) -> bool:
        return is_json_format(self.request.get("response_format"))

    def choices(self, reply: Json) -> list[list[Any]]:
        return [[choice["message"]] for choice in reply["choices"]]

    def replaced(self, reply: Json, text: str) -> Json:
        said = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop", "logprobs": None}
        return reply | {"choices": [{"index": index} | said for index in range(len(reply["choices"]))]}

    def part(self, data: Json) -> Part:
        if data.get("error"):
            return "error"
        choices = data.get("choices") or ()
        pieces = [choice.get(key) or {} for choice in choices for key in ("delta", "message")]
        if any(choice.get("finish_reason") for choice in choices):
            return "ending"
        has_call = any(piece.get("tool_calls") or piece.get("function_call") for piece in pieces)
        return "call" if has_call else "text" if any(piece.get("content") for piece in pieces) else "other"

    def whole(self, events: Sequence[Json]) -> Json:
        reply, chunks = dict[str, Any](), defaultdict[int, list[Json]](list)
        for event in events:
            reply |= {key: event[key] for key in (*_ENVELOPE, "usage") if event.get(key) not in (None, "")}
            for choice in event.get("choices") or ():
                chunks[choice.get("index") or 0].append({"choices": [choice | {"index": 0}]})
        messages = (streamed_messages(chunks[index])[0] for index in sorted(chunks))
        return reply | {"choices": [{"message": message} for message in messages]}

    def set_aside(self, sent: Sequence[Json], reply: Json) -> None:
        for event in sent:
            self._id = self._id or event.get("id")
            for choice in event.get("choices") or ():
                index, delta = choice.get("index") or 0, choice.get("delta") or {}
                self._opened |= {index} if delta.get("role") else set()
                self._in_text |= {index} if delta.get("content") else set()

    def continued(self, data: Json) -> Json:
        for choice in data.get("choices") or ():
            index, delta = choice.get("index") or 0, choice.get("delta") or {}
            # Clients join a delta's texts, the role among them.
            if index in self._opened:
                delta.pop("role", None)
            if index in self._in_text and isinstance(delta.get("content"), str) and delta["content"]:
                delta["content"] = "\n\n" + delta["content"]
                self._in_text.remove(index)
        data |= {"usage": summed(self.spent, data["usage"])} if data.get("usage") else {}
        return data | ({"id": self._id} if self._id else {})

    def notice(self, reply: Json, text: str) -> list[Json]:
        chunk = {key: reply.get(key) for key in _ENVELOPE} | {"object": "chat.completion.chunk"}
        events = [
            chunk | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}
            for index in range(len(reply["choices"]))
            for delta, finish in (({"role": "assistant", "content": text}, None), ({}, "stop"))
        ]
        if self.spent:
            # A client that has not asked for a chunk of usage may expect a choice in every chunk.
            is_apart = (self.request.get("stream_options") or {}).get("include_usage")
            events += [chunk | {"choices": []}] if is_apart else []
            events[-1]["usage"] = {"total_tokens": 0}
        return events
