"""Codex's rollout files: the Responses API's items, among display events that only repeat them."""

from typing import Any

from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import first_of, text_of
from forewarn.runs.schema import Run

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
# Codex sends these as the user's, but no person wrote them.
_CONTEXT = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<turn_aborted>")


def matches(record: Record) -> bool:
    return record.get("type") in _KINDS and "payload" in record


def convert(record: Record, origin: Origin) -> Run:
    about, messages = dict[str, Any](), list[Record]()
    for line in record["records"]:
        kind, payload = line.get("type"), line.get("payload") or {}
        time = {"timestamp": line.get("timestamp")}
        if kind in ("session_meta", "turn_context"):
            about = payload | about
        elif kind == "compacted" and payload.get("message"):
            messages.append({"role": "system", "content": payload["message"]} | time)
        elif kind == "response_item" and payload.get("type") not in ("ghost_snapshot", "compaction"):
            users_text = text_of(payload.get("content")) if payload.get("role") == "user" else ""
            is_context = users_text.lstrip().startswith(_CONTEXT)
            messages.append(payload | time | ({"role": "system"} if is_context else {}))
    fields = {
        "id": about.get("id"),
        "system": first_of(about, "base_instructions", "instructions"),
        "tools": about.get("dynamic_tools"),
        "model": about.get("model"),
        "timestamp": about.get("timestamp"),
        "metadata": {key: about.get(key) for key in ("cwd", "cli_version")},
    }
    return chats.convert(fields | {"messages": messages}, origin, "codex")
