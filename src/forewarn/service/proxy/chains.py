"""Conversations that a Responses server keeps. Their requests name the last reply, and hold no history."""

import json
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from forewarn.runs.parts import first_of
from forewarn.service.proxy.apis.responses import input_items
from forewarn.service.proxy.events import Json

_PREVIOUS, _REFERENCE = "previous_response_id", (None, "item_reference")
_MOST_BYTES, _LINK_BYTES = 64_000_000, 500


@dataclass(frozen=True)
class _Link:
    items: str
    gap: str
    previous: str | None
    """The server's reply to go on from. It must not be one that the client never got."""
    unsaid: str
    """The items since that reply, as JSON, which the server has not seen."""


class Chains:
    def __init__(self) -> None:
        self._links = LRUCache[str, _Link](
            _MOST_BYTES, lambda link: _LINK_BYTES + len(link.items) + len(link.unsaid)
        )

    def resolve(self, request: Json) -> tuple[Json, list[Any], str]:
        """The request to send (this one, unless it follows a withheld reply), its history, and any gap."""
        new, previous = input_items(request), request.get(_PREVIOUS)
        link = self._links.get(previous) if previous else None
        said = [item for item in new if first_of(item, "type", "role") not in _REFERENCE]
        # Reasoning is rarely readable anyway.
        references = [str(item.get("id")) for item in new if first_of(item, "type", "role") in _REFERENCE]
        lacks_items = not all(name.startswith("rs_") for name in references)
        gaps = {
            "the proxy has not seen the reply that previous_response_id names": previous and not link,
            "the conversation is kept by the model's server": request.get("conversation"),
            "the prompt is kept by the model's server": request.get("prompt"),
            "the request refers to items that the model's server keeps": lacks_items,
        }
        gap = next((cause for cause, applies in gaps.items() if applies), link.gap if link else "")
        if link and link.previous != previous:
            request = {key: value for key, value in request.items() if key != _PREVIOUS}
            request["input"] = [*json.loads(link.unsaid), *new]
            request |= {_PREVIOUS: link.previous} if link.previous else {}
        return request, [*json.loads(link.items), *said] if link else said, gap

    def keep(self, request: Json, items: list[Any], gap: str, shown: Json, draft: Json, notice: str) -> None:
        """`shown` is what the client got. It ends with the server's last `draft`, or else with a `notice`."""
        if request.get("store") is False:
            return
        unsaid = [*input_items(request), {"role": "assistant", "content": notice}] if notice else []
        previous = request.get(_PREVIOUS) if notice else draft.get("id")
        link = _Link(json.dumps([*items, *shown["output"]]), gap, previous, json.dumps(unsaid))
        if len(link.items) > _MOST_BYTES / 4:
            link = replace(link, items="[]", gap="the conversation is too long for the proxy to keep")
        if self._links.getsizeof(link) < _MOST_BYTES:
            self._links[shown["id"]] = link
