"""A model's reply as it was logged: whole in its API's envelope, or as the chunks of a stream."""

from collections.abc import Iterable, Mapping
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.importers.messages import has_known_role, is_message
from forewarn.runs.parts import as_json, first_of

Json = dict[str, Any]

_DELTA_FIELDS = {"text": "text", "thinking": "thinking", "content": "content", "partial_json": "input"}


def reply_messages(reply: Any) -> list[Any] | None:
    """None if it is in no known envelope. Of several choices, the first is taken."""
    if isinstance(reply, str) and reply.lstrip().startswith(("data:", "event:")):
        events = (unpacked(line[5:].strip()) for line in reply.split("\n") if line.startswith("data:"))
        reply = [event for event in events if isinstance(event, dict)]
    if isinstance(reply, list):
        return _streamed(reply) if reply and all(isinstance(item, Mapping) for item in reply) else None
    if not isinstance(reply, Mapping):
        return None
    if _is_reply(reply):
        return [reply]
    if (choices := first_of(reply, "choices", "candidates", "generations")) and isinstance(choices, list):
        # LangChain lists the choices of each prompt.
        choice = choices[0][0] if isinstance(choices[0], list) and choices[0] else choices[0]
        if not (
            isinstance(choice, Mapping)
            and choice.keys() & {"message", "delta", "content", "text", "finishReason"}
        ):
            return None
        return [first_of(choice, "message", "delta", "content", "text") or {"role": "assistant"}]
    inner = first_of(reply, "output", "message", "content", "body")
    if isinstance(inner, list):
        return inner if inner and _is_reply(inner[0]) else None
    return reply_messages(inner) if isinstance(inner, Mapping) else None


def _is_reply(value: Any) -> bool:
    return is_message(value) and ("role" not in value or has_known_role(value))


def _streamed(chunks: list[Json]) -> list[Any] | None:
    kinds = [str(chunk.get("type")) for chunk in chunks]
    if any(kind.startswith("response.") for kind in kinds):
        items = [chunk["item"] for chunk in chunks if chunk.get("type") == "response.output_item.done"]
        return reply_messages(chunks[-1].get("response")) or items
    if "content_block_start" in kinds:
        return [{"role": "assistant", "content": _blocks(chunks)}]
    if any("choices" in chunk for chunk in chunks):
        choices = (
            choice for chunk in chunks for choice in chunk.get("choices") or () if not choice.get("index")
        )
        return [_joined(first_of(choice, "delta", "message") or {} for choice in choices)]
    if all("done" in chunk and "message" in chunk for chunk in chunks):
        # Ollama sends each call whole.
        calls = [call for chunk in chunks for call in chunk["message"].get("tool_calls") or ()]
        return [_joined(chunk["message"] | {"tool_calls": None} for chunk in chunks) | {"tool_calls": calls}]
    if any("candidates" in chunk for chunk in chunks):
        contents = (
            chunk["candidates"][0].get("content") or {} for chunk in chunks if chunk.get("candidates")
        )
        parts = (part for own in contents for part in own.get("parts") or ())
        return [{"role": "assistant", "parts": _text_parts_joined(parts)}]
    return None


def _joined(deltas: Iterable[Json]) -> Json:
    """One message from the deltas of OpenAI's chat chunks."""
    texts, calls, latest = dict[str, list[Any]](), list[Json](), dict[Any, Json]()
    for delta in deltas:
        for key in ("content", "refusal", "reasoning_content", "reasoning", "audio"):
            if delta.get(key):
                texts.setdefault(key, []).append(as_json(delta[key]) if key == "audio" else delta[key])
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
        for piece in delta.get("tool_calls") or legacy:
            function = first_of(piece, "function", "custom") or {}
            call = latest.get(index := piece.get("index"))
            if call is None or _begins_another(call, piece.get("id"), function.get("name")):
                call = latest[index] = {"arguments": []}
                calls.append(call)
            # A name may come in pieces, or whole with every piece.
            name, more = call.get("name", ""), function.get("name") or ""
            call |= {"id": call.get("id") or piece.get("id"), "name": name if more == name else name + more}
            call["arguments"].append(as_json(first_of(function, "arguments", "input") or ""))
    whole = [call | {"arguments": "".join(call["arguments"])} for call in calls]
    return {"role": "assistant", "tool_calls": whole} | {key: _text(own) for key, own in texts.items()}


def _begins_another(call: Json, call_id: Any, name: Any) -> bool:
    """Some servers give every call the index 0, and some give every piece of one call a new id."""
    if not (name and call_id and call["id"] not in (None, call_id)):
        return False
    so_far = "".join(call["arguments"])
    return not (name == call["name"] and so_far.startswith("{") and isinstance(unpacked(so_far), str))


def _text(pieces: list[Any]) -> str | list[Any]:
    """A reasoning model's pieces may be lists of parts."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    lists = ([{"type": "text", "text": piece}] if isinstance(piece, str) else piece for piece in pieces)
    return _text_parts_joined(part for own in lists for part in own)


def _blocks(events: list[Json]) -> list[Json]:
    """The content blocks of Anthropic's stream of events."""
    blocks, pieces = dict[int, Json](), dict[tuple[int, str], list[str]]()
    for event in events:
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            for key, field in _DELTA_FIELDS.items():
                if event["delta"].get(key):
                    pieces.setdefault((event["index"], field), []).append(event["delta"][key])
    for (index, field), own in pieces.items():
        opening = blocks[index].get(field)
        blocks[index][field] = (opening if isinstance(opening, str) else "") + "".join(own)
    return list(blocks.values())


def _text_parts_joined(parts: Iterable[Json]) -> list[Json]:
    """Joins neighbouring text parts, since each chunk holds only a piece."""
    whole: list[Json] = []
    for part in parts:
        last = whole[-1] if whole else {}
        if last.get("text") and part.get("text") and bool(last.get("thought")) == bool(part.get("thought")):
            last["text"] += part["text"]
        else:
            whole.append(dict(part))
    return whole
