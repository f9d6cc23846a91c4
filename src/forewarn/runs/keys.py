"""The hashes by which a conversation is recognised when its history is sent again."""

import hashlib
import json
from collections.abc import Sequence

from forewarn.runs.schema import Step, ToolCall

Keys = tuple[str, ...]
"""Of a conversation up to a step: its words and ids, its words alone, and what follows a unique call."""

# Anything shorter, such as call_0, may well be used in another conversation.
UNIQUE_ID = 16


def has_unique_id(call: ToolCall) -> bool:
    """Some servers make an id of the tool's name and a count."""
    return len(call.id or "") >= UNIQUE_ID and f".{call.name}:" not in str(call.id)


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def keys_after(task: str, steps: Sequence[Step], known: Sequence[Keys] = ()) -> list[Keys]:
    """For each step. `known` are those of the first steps, if they have been worked out before.

    Clients drop reasoning, add names and join text in their own ways, so none of that counts.
    Some make up their own ids for calls, and some drop or rewrite old messages.
    """
    keys = list(known)
    # A result's keys leave out the last, which is needed to go on.
    while keys and steps[len(keys) - 1].tool_call_id:
        keys.pop()
    exact, words, since_call = (*(keys[-1] if keys else [digest("".join(task.split()))] * 2), "")[:3]
    for step in steps[len(keys) :]:
        calls = [json.dumps([call.name, call.arguments], sort_keys=True) for call in step.tool_calls]
        said, ids = ("".join(step.content.split()), *calls), [call.id or "" for call in step.tool_calls]
        if any(said):
            words = digest(words, said)
            exact = digest(exact, words, ids)
        if ids and all(map(has_unique_id, step.tool_calls)):
            since_call = digest(calls, ids)
        elif since_call and not step.tool_call_id:
            since_call = digest(since_call, said)
        keys.append((exact, words, since_call) if since_call and not step.tool_call_id else (exact, words))
    return keys
