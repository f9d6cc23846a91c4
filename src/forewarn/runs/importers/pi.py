"""The session files of the coding agent pi: a tree of entries, of which the last one's branch is the run."""

from forewarn.runs.importers import chats
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.parts import first_of
from forewarn.runs.schema import Run


def matches(record: Record) -> bool:
    return record.get("type") == "session" and {"id", "cwd"} <= record.keys()


def convert(record: Record, origin: Origin) -> Run:
    header, *entries = record["records"]
    if entries and "parentId" in entries[-1]:
        by_id, entries = {entry["id"]: entry for entry in entries[:-1]}, entries[-1:]
        while parent := by_id.pop(entries[-1].get("parentId"), None):
            entries.append(parent)
        origin.notes.update("entries are left out, since the session went on without them" for _ in by_id)
        entries.reverse()
    messages = list[Record]()
    for said in (entry.get("message", entry) for entry in entries):
        if said.get("role") in ("user", "assistant", "toolResult"):
            messages.append(said)
        elif said.get("role") == "bashExecution":
            # The user ran this command, and the agent only saw it.
            messages.append({"role": "system", "content": f"$ {said['command']}\n{said['output']}"})
        elif text := first_of(said, "summary", "content"):
            messages.append({"role": "system", "content": text})
    return chats.convert(header | {"type": None, "messages": messages}, origin, "pi")
