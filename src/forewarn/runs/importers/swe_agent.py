"""The files of SWE-agent, whose `trajectory` only repeats its `history`, and of mini-SWE-agent."""

import re
from collections.abc import Iterable, Iterator

from forewarn.base.files.records import unpacked
from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import first_of, text_of
from forewarn.runs.schema import Run

_COMMAND = re.compile(r"```(?:mswea_bash_command|bash) *\n((?:(?!\n```).)*+)(?:\n```)?", re.DOTALL)


def matches(record: Record) -> bool:
    history = record.get("history")
    return chats.is_conversation(history) and ("trajectory" in record or "agent" in record["history"][0])


def is_mini(record: Record) -> bool:
    return str(record.get("trajectory_format")).startswith("mini-swe-agent")


def convert(record: Record, origin: Origin) -> Run:
    config, info = unpacked(record.get("replay_config")), record.get("info") or {}
    model = (config.get("agent") or {}).get("model") if isinstance(config, dict) else None
    fields = {
        "id": record.get("id")
        or (origin.default_id if origin.number else (origin.folder / origin.stem).as_posix()),
        "group": record.get("instance_id") or None,
        "messages": list(_messages(record.get("history") or map(_from_mini, record["messages"]))),
        "model": model.get("name") if isinstance(model, dict) else None,
        "resolved": record.get("resolved", info.get("resolved")),
        "metadata": {"exit_status": info.get("exit_status")},
    }
    return chats.convert(fields | chats.given_fields(record), origin, "swe-agent")


def _from_mini(item: Record) -> Record:
    """Its older files mark neither a command nor a failure, except in the text."""
    extra, text = item.get("extra") or {}, text_of(first_of(item, "content", "output"))
    if item.get("role") == "assistant" and not item.get("tool_calls"):
        commands = [action["command"] for action in extra.get("actions", ())] or _COMMAND.findall(text)
        return item | {"action": len(commands) == 1 and commands[0], "thought": _COMMAND.sub("", text)}
    failed = bool(extra.get("returncode") or re.match("<returncode>[^0]", text))
    is_users = str(extra.get("interrupt_type")).startswith("User")
    return item | {"is_error": failed, "message_type": "user" if is_users else "observation"}


def _messages(history: Iterable[Record]) -> Iterator[Record]:
    """A model with no tool calling writes its command in its text, and gets the result from the user."""
    has_acted, source = False, None
    for item in (item for item in history if not item.get("is_demo") and item.get("role") != "exit"):
        content, calls = item.get("content"), item.get("tool_calls")
        action = (item.get("action") or "").strip()
        if "role" not in item:
            has_acted = True
            yield item
        elif item["role"] == "assistant":
            if action and not calls:
                content, calls = item.get("thought"), [{"name": "bash", "arguments": {"command": action}}]
            speaker = None if item.get("agent") in ("main", "primary") else item.get("agent")
            yield {
                "role": "assistant",
                "name": speaker,
                "content": text_of(content).strip(),
                "tool_calls": calls,
                **{key: item.get(key) for key in ("thinking_blocks", "reasoning_content")},
            }
            has_acted, source = True, None if calls else "environment"
        elif item["role"] == "tool" or (has_acted and item["role"] == "user"):
            key = next(iter(item.get("tool_call_ids") or ()), item.get("tool_call_id"))
            is_users = item["role"] == "user" and (item.get("message_type") or (source and "user")) == "user"
            named = {"name": source, "tool_call_id": key, "is_error": item.get("is_error")}
            yield {"role": "user", "content": content} | ({} if is_users else {"role": "tool", **named})
        else:
            yield {"role": item["role"], "content": content}
