"""Claude Code's session files, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forewarn.base.files.records import read_records
from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import first_of, text_of
from forewarn.runs.schema import Run

_TERMINAL = ("<command-name>", "<command-message>", "<local-command-")


def matches(record: Record) -> bool:
    if "type" not in record or "messages" in record:
        return False
    is_printed = (
        "session_id" in record and "uuid" in record and not record.keys().isdisjoint(("message", "subtype"))
    )
    is_stored = "sessionId" in record and (
        "uuid" in record or "operation" in record or "content" not in record
    )
    return is_printed or is_stored or "leafUuid" in record or record["type"] == "file-history-snapshot"


def session(record: Record, origin: Origin) -> str:
    """A stored file is one session, although a resumed one keeps the ids of those before it."""
    return str(record.get("session_id", ""))


def is_subagents(path: Path) -> bool:
    """Whether this is a subagent's file, which is read with its session's file."""
    folder = next((parent for parent in path.parents if parent.name == "subagents"), None)
    return folder is not None and folder.parent.with_name(f"{folder.parent.name}.jsonl").is_file()


def convert(record: Record, origin: Origin) -> Run | None:
    lines = record["records"]
    said = list(filter(_is_said, lines))
    if not said:
        origin.notes["sessions are skipped, because they hold no message"] += 1
        return None
    last, told = said[-1], [found for line in lines if (found := _told(line))]
    prompts = {
        line.get("uuid"): line.get("parentUuid")
        for line in said
        if isinstance(line["message"].get("content"), str)
    }
    parents = [parent for parent in prompts.values() if parent]
    if len(set(parents)) < len(parents):
        origin.notes["sessions were rewound, and also hold the steps that were then abandoned"] += 1
    name, alone = first_of(last, "sessionId", "session_id"), all(line.get("isSidechain") for line in said)
    fields = {
        "id": origin.stem if alone else name,
        "session_id": name,
        "messages": _messages(lines, origin, None if alone else ""),
        **{key: next(filter(None, (own.get(key) for own in told)), None) for key in ("system", "tools")},
        "metadata": {key: last.get(key) for key in ("cwd", "gitBranch", "version")},
    }
    return chats.convert(fields, origin, "claude-code")


def _unqueued(line: Record) -> Record:
    """What the user typed while the agent was working."""
    attached = line.get("attachment") or {}
    if attached.get("type") != "queued_command":
        return line
    return line | {"type": "user", "message": {"role": "user", "content": attached.get("prompt")}}


def _is_said(line: Record) -> bool:
    """Whether the line is a message. Other lines hold copies of what was sent."""
    return line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)


def _told(line: Record) -> Record:
    """The system prompt and the tools, which only newer versions record."""
    if snapshot := (line.get("attachment") or {}).get("systemPrompt"):
        return {"system": "\n".join(snapshot)}
    return line if line.get("subtype") == "init" else line.get("shape") or {}


def _messages(lines: list[Record], origin: Origin, helper: str | None) -> list[Record]:
    """`helper` names the subagent whose lines these are. It is None if a subagent's file was given alone."""
    found, follows_command = list[Record](), False
    seen, replies, delegated = set[str](), dict[str, Record](), dict[str | None, str]()
    for line in map(_unqueued, lines):
        message, key = line.get("message", {}), line.get("uuid")
        if not _is_said(line) or key in seen or line.get("isApiErrorMessage"):
            continue
        seen |= {key} if key else set()
        content = message.get("content")
        parts = list(content) if isinstance(content, list) else [content or ""]
        parent = line.get("parent_tool_use_id")
        is_inner = helper is not None and bool(line.get("isSidechain") or parent)
        fields = {"role": message["role"], "content": parts, "timestamp": line.get("timestamp")}
        if message["role"] == "assistant":
            delegated |= _delegations(parts)
            # Each block of one reply has a line of its own.
            if earlier := replies.get(message.get("id") or ""):
                earlier["content"] += parts
            elif message.get("model") != "<synthetic>":
                speaker = (helper or delegated.get(parent, "subagent")) if is_inner else None
                found.append(reply := fields | {"name": speaker, "model": message.get("model")})
                replies |= {message["id"]: reply} if message.get("id") else {}
        elif answered := next(filter(None, map(_answered, parts)), None):
            found += _subagent(line.get("toolUseResult"), delegated.get(answered), origin)
            found.append(fields)
        # A subagent's instructions are its caller's tool call.
        elif not is_inner:
            text = text_of(content).lstrip()
            # What a slash command expands to is the user's request, though it is marked as the program's.
            is_programs = line.get("isCompactSummary") or (line.get("isMeta") and not follows_command)
            if not text.startswith(_TERMINAL):
                found.append(fields | ({"role": "system"} if is_programs else {}))
            follows_command = text.startswith("<command-")
    return found


def _answered(part: Any) -> str | None:
    return part.get("tool_use_id") if isinstance(part, dict) else None


def _delegations(parts: list[Any]) -> dict[str | None, str]:
    """The names of the subagents that these parts call, by call id. The latest is also under None."""
    calls = (part for part in parts if isinstance(part, dict) and isinstance(part.get("input"), dict))
    names = {
        call.get("id"): str(call["input"]["subagent_type"])
        for call in calls
        if "subagent_type" in call["input"]
    }
    return names | {None: [*names.values()][-1]} if names else {}


def _subagent(result: Any, name: str | None, origin: Origin) -> Iterator[Record]:
    key = str(result.get("agentId") or "") if isinstance(result, dict) else ""
    if not key.replace("-", "").replace("_", "").isalnum() or key in origin.opened:
        return
    origin.opened.add(key)
    path = origin.path.parent / origin.stem / "subagents" / f"agent-{key}.jsonl"
    if path.is_file():
        yield from _messages([line for _, line in read_records(path)], origin, name or "subagent")
    else:
        origin.notes["subagents' steps are left out, because their files are not beside the session's"] += 1
