"""Converts the content parts of any chat API's messages to text and tool calls."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from forewarn.base.files.records import unpacked
from forewarn.runs.schema import ToolCall

_MEDIUM = re.compile(
    r"(input_|output_)?(image|audio|video|file|document|blob|uri|binary|media)([_-](url|data))?"
    r"|inline_data|inlineData|fileData"
)
_PAYLOADS = (
    "value source data base64 url uri content image_url file_id file_data file_url audio image".split()
)
_INLINE = ("source", "data", "base64", "file_data", "mediaType", "media_type")
_RECORD_KEYS = ("name", "title", "path", "size", "score")
_CALLS = ("tool_use", "tool_call", "toolCall", "function_call")
# Markers for caches and screens, which say nothing.
_MARKERS: tuple[str, ...] = ("redacted_thinking", "cachePoint", "cache-point", "step-start", "step-finish")
_MARKERS += ("fallback", "container_upload", "mcp_tool_listing", "tool_addition", "tool_removal")
# A data URL, or base64 that opens as PNG, JPEG, GIF, WebP, WAV or PDF does.
_ENCODED = re.compile(
    r"data:(\w+)/[\w.+-]+(?:;[\w=-]+)*;base64,[A-Za-z0-9+/=]{16,}"
    r"|(?:iVBORw0KGgo|/9j/4|R0lGOD|UklGR|JVBERi0)[A-Za-z0-9+/=]{60,}"
)
_ENCODED_MARKS = (";base64,", "iVBORw0KGgo", "/9j/4", "R0lGOD", "UklGR", "JVBERi0")
# A field's whole value, in JSON or printed Python. Hex digits alone are more likely a hash.
_FIELD = re.compile(r"""([:=] ?b?\\*+["'])(?![0-9a-fA-Fx]*+[\\"'])([A-Za-z0-9+/]{24,}+=*+)(?=\\*+["'])""")
_PAYLOAD_NAME = re.compile(r"(data|blob|bytes|base64|b64_json)\W{0,8}$")
_MEDIA_TYPE = re.compile(r"image|audio|video|pdf|octet|zip|base64|b64|blob")
_TEXT_KEYS = ("text", "refusal", "thinking", "reasoning", "summary")


def first_of(fields: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def filled(part: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without the null fields, which an SDK's own dump includes."""
    return {key: value for key, value in part.items() if value is not None} if None in part.values() else part


def is_medium(kind: Any) -> bool:
    return _MEDIUM.fullmatch(str(kind)) is not None


def without_media(text: str) -> str:
    if len(text) >= 40 and any(map(text.__contains__, _ENCODED_MARKS)):
        text = _ENCODED.sub(lambda found: f"[{found[1] or 'image'}]", text)
    return _FIELD.sub(_without_payload, text)


def _without_payload(field: re.Match[str]) -> str:
    """A short one may be a token or an id, unless the fields around it say otherwise."""
    before = field.string[max(0, field.start() - 100) : field.start()]
    around = before + field.string[field.end() : field.end() + 100]
    is_long = len(field[2]) > 2000 and field[1][0] == ":" and not (field[2].isupper() or field[2].islower())
    is_payload = is_long or (_PAYLOAD_NAME.search(before) and _MEDIA_TYPE.search(around))
    return f"{field[1]}[{'image' if 'image' in around else 'binary'}]" if is_payload else field[0]


def as_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        return item.model_dump() if isinstance(item, BaseModel) else str(item)

    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=plain)
    except (TypeError, ValueError):
        return str(value)


def text_of(content: Any) -> str:
    """A message's text. Images and other media are only named, and tool calls are left to the caller."""
    if not isinstance(content, list):
        return "" if content is None else as_json(content)
    texts = [part_text(part) for part in content]
    if content and all(text is None for text in texts) and not all(isinstance(part, str) for part in content):
        return as_json(content)
    shown = (as_json(part) if text is None else text for part, text in zip(content, texts, strict=True))
    return "\n".join(text for text in shown if text)


def part_text(part: Any) -> str | None:
    """None for data that is no content part."""
    if not isinstance(part, Mapping):
        return None
    # Gemini and Bedrock name a part by its one key.
    part = filled(part)
    kind = str(part.get("type") or (next(iter(part)) if len(part) == 1 else ""))
    if kind in _CALLS or kind in _MARKERS:
        return ""
    if kind == "json" and len(part) == 1:
        return as_json(part["json"])
    if kind == "guardContent" and isinstance(guarded := part.get(kind), Mapping):
        return text_of([guarded.get("text", guarded)])
    if not kind and (media := part.keys() & {"inline_data", "inlineData", "file_data", "fileData"}):
        return f"[{min(media)}]"
    if isinstance(source := part.get("source"), Mapping) and source.get("type") == "text":
        return text_of(source.get("data"))
    # A search hit or a folder's entry may have a part's type, and its other fields matter.
    if part.keys() & _RECORD_KEYS and not part.keys() & _INLINE:
        return None
    # Without a payload it is a tool's data too.
    if is_medium(kind) and (len(part) == 1 or part.keys() & {kind, *_PAYLOADS}):
        return f"[{kind}]"
    if "text" in part and part.keys() <= {"text", "thought", "thoughtSignature", "thought_signature"}:
        return text_of(part["text"])
    if kind.endswith(_TEXT_KEYS):
        text = first_of(part, *_TEXT_KEYS, "content", "value")
        # The Assistants API has it one level further down.
        return text_of(text.get("value", text) if isinstance(text, Mapping) else text)
    return None


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> ToolCall:
    """A copy, because a framework may change its own arguments after they are recorded."""
    text = without_media(as_json(arguments or {}))
    parsed = unpacked(text)
    return ToolCall(
        name=str(name or "tool"),
        arguments=parsed if isinstance(parsed, dict) else text,
        id=call_id and str(call_id),
    )
