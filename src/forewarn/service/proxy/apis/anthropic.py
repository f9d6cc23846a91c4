"""Anthropic's Messages."""

import json
from collections.abc import Sequence
from typing import Any

from forewarn.runs.importers.replies import reply_messages
from forewarn.service.proxy.apis.base import Api, Part
from forewarn.service.proxy.events import Json

_SIGNED = ("thinking", "redacted_thinking", "connector_text")
_THOUGHTS = (*_SIGNED, "compaction", "fallback", "mcp_tool_listing")
_EVENTS: dict[str, Part] = {"message_delta": "ending", "message_stop": "last", "error": "error"}
_STOPPED = {"stop_reason": "end_turn", "stop_sequence": None}


class Messages(Api):
    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._blocks, self._indexes, self._opening_usage = 0, dict[int, int](), dict[str, Any]()
        self._emptied = set[int]()

    def spread(self, data: Json) -> list[Json] | None:
        """A call that the model's own code makes comes whole, in the opening event."""
        if data.get("type") != "message_start" or not (blocks := data["message"].get("content")):
            return None
        events = [data | {"message": data["message"] | {"content": []}}]
        for index, block in enumerate(blocks):
            is_call = block["type"] == "tool_use"
            opening = block | {"input": {}} if is_call else block
            events.append({"type": "content_block_start", "index": index, "content_block": opening})
            if is_call:
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        return events

    def with_feedback(self, note: str) -> Json:
        # Thinking is signed over the messages before it, and the client will send those without the note.
        self.dropped = _SIGNED
        return super().with_feedback(note)

    def choices(self, reply: Json) -> list[list[Any]]:
        return [[{"role": "assistant", "content": reply["content"]}]]

    def text_deltas(self, data: Json) -> list[tuple[Json, str]]:
        holders = (data.get(key) or {} for key in ("content_block", "delta"))
        return [(holder, "text") for holder in holders if isinstance(holder.get("text"), str)]

    def unsay(self, events: Sequence[Json], opening: str) -> None:
        super().unsay(events, opening)
        # The server refuses to be sent an empty block of text.
        texts = [(event["index"], own[key]) for event in events for own, key in self.text_deltas(event)]
        self._emptied = {index for index, _ in texts} - {index for index, text in texts if text}

    def replaced(self, reply: Json, text: str) -> Json:
        return reply | _STOPPED | {"content": [{"type": "text", "text": text}]}

    def part(self, data: Json) -> Part:
        if data.get("type") == "content_block_start":
            kind = data["content_block"]["type"]
            return "text" if kind == "text" else "thought" if kind in _THOUGHTS else "call"
        return _EVENTS.get(data["type"], "other")

    def whole(self, events: Sequence[Json]) -> Json:
        reply = next(event["message"] for event in events if event.get("type") == "message_start")
        usage = {key: count for part in (reply, *events) for key, count in _stated(part.get("usage")).items()}
        blocks = [block for message in reply_messages(list(events)) or () for block in message["content"]]
        return reply | {"content": [*(reply.get("content") or ()), *blocks], "usage": usage}

    def set_aside(self, sent: Sequence[Json], reply: Json) -> None:
        self._blocks = sum(event.get("type") == "content_block_start" for event in sent)
        self._indexes, self._opening_usage = {}, {}

    def continued(self, data: Json) -> Json | None:
        if data.get("type") == "message_start":
            self._opening_usage = data["message"].get("usage") or {}
            return None
        if data.get("type") == "message_delta":
            return data | {"usage": self._opening_usage | _stated(data.get("usage"))}
        is_kept = "content_block" in data and data["content_block"]["type"] not in self.dropped
        if is_kept and data["index"] not in self._emptied:
            self._indexes[data["index"]] = self._blocks + len(self._indexes)
        if "index" not in data:
            return data
        return data | {"index": self._indexes[data["index"]]} if data["index"] in self._indexes else None

    def notice(self, reply: Json, text: str) -> list[Json]:
        return [
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": _STOPPED, "usage": {"output_tokens": 0} | reply["usage"]},
            {"type": "message_stop"},
        ]


def _stated(usage: Json | None) -> Json:
    """A later event's counts replace the earlier ones, unless they are null."""
    return {key: count for key, count in (usage or {}).items() if count is not None}
