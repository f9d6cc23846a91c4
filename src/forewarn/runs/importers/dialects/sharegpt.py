"""ShareGPT's tool calls: as turns of their own, or between tags in the text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.parts import first_of

_CALLERS, _ANSWERERS = ("function_call", "tool_call"), ("observation", "tool_response", "function_response")
_LOOSE_CALL = re.compile(
    r"""\{\s*["']name["']:\s*["']([^"']+)["'],\s*["']arguments["']:\s*(.*)\}""", re.DOTALL
)
_TAGGED = re.compile(r"<(tool_call|tool_response|think)>\s*((?:(?!<\1>).)*?)\s*</\1>", re.DOTALL)


def matches(message: Mapping[str, Any]) -> bool:
    speaker = message.get("from") or message.get("role")
    if speaker in _CALLERS or speaker in _ANSWERERS:
        return True
    text = message.get("value")
    if not isinstance(text, str):
        return False
    return _is_result(text) or (speaker in ("gpt", "assistant", "tool") and bool(_TAGGED.search(text)))


def _is_result(text: Any) -> bool:
    """Qwen's template gives results as the user's turn."""
    return isinstance(text, str) and text.lstrip().startswith("<tool_response>")


def _call(given: Any) -> dict[str, Any]:
    if isinstance(call := unpacked(given), dict):
        return call
    # Some data sets wrap the arguments in single quotes, which is not JSON.
    named = _LOOSE_CALL.fullmatch(str(given).strip())
    return {"name": named[1], "arguments": named[2].strip("'")} if named else {"arguments": given}


def messages(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    speaker, text = first_of(message, "from", "role"), first_of(message, "value", "content")
    tagged = _TAGGED.findall(text) if isinstance(text, str) else []
    if speaker == "tool" or speaker in _ANSWERERS or (speaker in ("human", "user") and _is_result(text)):
        for result in [inner for tag, inner in tagged if tag == "tool_response"] or [text]:
            fields = unpacked(result) if tagged else None
            is_named = isinstance(fields, dict) and fields.keys() >= {"name", "content"}
            yield {"role": "tool"} | (fields if is_named and fields else {"content": result})
        return
    asked = [inner for tag, inner in tagged if tag == "tool_call"]
    text = (
        _TAGGED.sub(lambda found: found[0] * (found[1] == "tool_response"), text).strip() if tagged else text
    )
    if speaker in _CALLERS and not asked:
        asked, text = listed if isinstance(listed := unpacked(text), list) else [text], ""
    calls = list(map(_call, asked))
    thought = "\n".join(inner for tag, inner in tagged if tag == "think")
    yield {"role": "assistant", "content": text, "thought": thought, "tool_calls": calls}
