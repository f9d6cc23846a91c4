"""SWE-agent's `.traj` files. `history` has the messages, and `trajectory` only repeats them."""

from collections.abc import Iterator

from forewarn.base.files.records import unpacked
from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import text_of
from forewarn.runs.schema import Run


def matches(record: Record) -> bool:
    history = record.get("history")
    return chats.is_conversation(history) and ("trajectory" in record or "agent" in record["history"][0])


def convert(record: Record, origin: Origin) -> Run:
    config, info = unpacked(record.get("replay_config")), record.get("info") or {}
    model = (config.get("agent") or {}).get("model") if isinstance(config, dict) else None
    fields = {
        "id": record.get("id")
        or (origin.default_id if origin.number else (origin.folder / origin.stem).as_posix()),
        "group": record.get("instance_id") or None,
        "messages": list(_messages([item for item in record["history"] if not item.get("is_demo")])),
        "model": model.get("name") if isinstance(model, dict) else None,
        "resolved": record.get("resolved", info.get("resolved")),
        "metadata": {"exit_status": info.get("exit_status")},
    }
    return chats.convert(fields | chats.given_fields(record), origin, "swe-agent")


def _messages(history: list[Record]) -> Iterator[Record]:
    """A model with no tool calling writes its command in its text, and gets the result from the user."""
    has_acted, source = False, None
    for item in history:
        content, calls = item.get("content"), item.get("tool_calls")
        action = (item.get("action") or "").strip()
        if item["role"] == "assistant":
            if action and not calls:
                content, calls = item.get("thought"), [{"name": "bash", "arguments": {"command": action}}]
            speaker = None if item.get("agent") in ("main", "primary") else item.get("agent")
            yield {
                "role": "assistant",
                "name": speaker,
                "content": text_of(content).strip(),
                "tool_calls": calls,
                "thinking_blocks": item.get("thinking_blocks"),
            }
            has_acted, source = True, None if calls else "environment"
        elif item["role"] == "tool" or (has_acted and item["role"] == "user"):
            key = next(iter(item.get("tool_call_ids") or ()), item.get("tool_call_id"))
            is_users = item["role"] == "user" and source and item.get("message_type") != "observation"
            if is_users:
                yield {"role": "user", "content": content}
            else:
                yield {"role": "tool", "content": content, "name": source, "tool_call_id": key}
        else:
            yield {"role": item["role"], "content": content}
