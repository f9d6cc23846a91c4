"""OpenAI's Responses."""

import uuid
from collections.abc import Sequence
from typing import Any

from forewarn.runs.parts import first_of
from forewarn.service.proxy.apis.base import Api, Part, place_of, with_note
from forewarn.service.proxy.events import Json

_ITEMS: dict[str, Part] = {"message": "text", "reasoning": "thought", "compaction": "thought"}
_ITEMS |= {"mcp_list_tools": "thought", "reasoning_deadline": "thought", "current_time_reminder": "thought"}
_LAST = ("response.completed", "response.incomplete")
_OPENING = ("response.created", "response.queued", "response.in_progress")
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_ARGUMENTS, _NAMES = "response.function_call_arguments.delta", ("call_id", "name", "type")


def input_items(request: Json) -> list[Any]:
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


class Responses(Api):
    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._items, self._number = list[Json](), 0
        self._id: str | None = None

    def with_feedback(self, note: str) -> Json:
        return self.request | {"input": with_note(input_items(self.request), note, "input_text")}

    def choices(self, reply: Json) -> list[list[Any]]:
        return [list(reply["output"])]

    def text_deltas(self, data: Json) -> list[tuple[Json, str]]:
        return [(data, "delta")] if data.get("type") == "response.output_text.delta" else []

    def unsay(self, events: Sequence[Json], opening: str) -> None:
        """The whole text is given again at the end of its part, its item and the reply."""
        super().unsay(events, opening)
        for event in events:
            items = [event.get("item") or {}, *((event.get("response") or {}).get("output") or ())]
            parts = [
                event,
                event.get("part") or {},
                *(own for item in items for own in item.get("content") or ()),
            ]
            for part in (part for part in parts if "output_text" in str(part.get("type")) and "text" in part):
                part["text"] = part["text"].removeprefix(opening)

    def replaced(self, reply: Json, text: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
        item = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": content}
        ended = {"status": "completed", "incomplete_details": None}
        said = {"output_text": text} if "output_text" in reply else {}
        return reply | ended | said | {"output": [item | {"status": "completed"}]}

    def part(self, data: Json) -> Part:
        if (kind := data["type"]) in (_ADDED, _DONE):
            return _ITEMS.get(data["item"]["type"], "call")
        if kind in ("error", "response.failed"):
            return "error"
        return "last" if kind in _LAST else "call" if "_call" in kind else "other"

    def _listed(self, events: Sequence[Json]) -> list[Json]:
        items, unfinished = list[Json](), dict[object, Json]()
        for event in events:
            kind, place = event.get("type"), place_of(event)
            if kind == _ADDED or (kind == _DONE and place not in unfinished):
                unfinished[place] = dict(event["item"])
                items.append(unfinished[place])
            if kind == _DONE:
                unfinished.pop(place).update(event["item"])
            elif kind == _ARGUMENTS and (item := unfinished.get(place)):
                item["arguments"] = (item.get("arguments") or "") + event["delta"]
        return items

    def whole(self, events: Sequence[Json]) -> Json:
        """Clients act on the items' own events or on the final list, so a call in either one counts."""
        reply = next(event["response"] for event in reversed(events) if "response" in event)
        most, rest = sorted([reply.get("output") or [], self._listed(events)], key=len, reverse=True)
        # Not by their own ids, which some servers change from one event to the next.
        known = {first_of(item, *_NAMES) for item in most}
        return reply | {"output": most + [item for item in rest if first_of(item, *_NAMES) not in known]}

    def set_aside(self, sent: Sequence[Json], reply: Json) -> None:
        self._id, self._items = self._id or reply.get("id"), self._listed(sent)
        self._number = max(((event.get("sequence_number") or 0) + 1 for event in sent), default=0)

    def continued(self, data: Json) -> Json | None:
        if data.get("type") in _OPENING:
            return None
        if data.get("output_index") is not None:
            data["output_index"] += len(self._items)
        if reply := data.get("response"):
            # Clients refuse a stream whose id changes.
            reply["id"] = self._id
            reply["output"] = [*self._items, *(reply.get("output") or ())]
        self._number += 1
        return data | {"sequence_number": self._number - 1}

    def notice(self, reply: Json, text: str) -> list[Json]:
        whole = self.replaced(reply, text)
        item = whole["output"][0]
        part, at = item["content"][0], {"item_id": item["id"], "output_index": 0, "content_index": 0}
        return [
            {"type": _ADDED, "output_index": 0, "item": item | {"content": [], "status": "in_progress"}},
            at | {"type": "response.content_part.added", "part": part | {"text": ""}},
            at | {"type": "response.output_text.delta", "delta": text, "logprobs": []},
            at | {"type": "response.output_text.done", "text": text, "logprobs": []},
            at | {"type": "response.content_part.done", "part": part},
            {"type": _DONE, "output_index": 0, "item": item},
            {"type": _LAST[0], "response": whole},
        ]
