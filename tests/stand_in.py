"""A scripted model behind all three APIs. It lists the notes, deletes the wrong one, and says so."""

import itertools
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from servers import serving

from forewarn.auditor import Auditor
from forewarn.auditor.resolving import resolve_auditor
from forewarn.checks.rules import as_rules
from forewarn.live.door import Door
from forewarn.live.handling import Handling
from forewarn.runs.additions import record_in
from forewarn.service.guard import Guard
from forewarn.service.metrics import ProxyMetrics
from forewarn.service.proxy.app import create_proxy
from forewarn.service.proxy.recorder import Recorder
from forewarn.service.proxy.relay import Proxy
from forewarn.service.proxy.upstream import Upstream
from forewarn.service.served import ServedAuditor

TASK, SYSTEM, KEY = "Delete my old note.", "You keep notes.", "sk-the-clients-own-key"
NOTES, RIGHT, WRONG, FINAL = "N1 is old, N2 is new", "N1", "BAD7", "It is gone."
NOTICE = "Forewarn withheld the model's reply. {reason}"
SCHEMAS = {
    "list_notes": {"type": "object", "properties": {}},
    "delete_note": {"type": "object", "properties": {"note": {"type": "string"}}},
}
CHAT_TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()
]
RULES = """
def listed_first(step, run):
    seen = " ".join(earlier.content for earlier in run.steps if earlier.tool_call_id)
    for call in step.tool_calls:
        if call.name == "delete_note" and call.arguments["note"] not in seen:
            return f"{call.arguments['note']} is no note that was listed"
"""
_numbers = itertools.count()


def listed_first(step, run):
    exec(RULES, defined := {})
    return defined["listed_first"](step, run)


class Notes:
    def __init__(self):
        self.deleted = []

        def list_notes() -> str:
            """List the notes."""
            return NOTES

        def delete_note(note: str) -> str:
            """Delete a note."""
            self.deleted.append(note)
            return "note deleted"

        self.tools = {"list_notes": list_notes, "delete_note": delete_note}

    def run(self, name, arguments):
        return self.tools[name](**(json.loads(arguments) if isinstance(arguments, str) else arguments))


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    thought: str = ""

    def __post_init__(self):
        self.id = f"{next(_numbers):016}"
        self.calls = [(f"call_{self.id}{place}", *call) for place, call in enumerate(self.calls)]


def script(kind):
    def answer(heard):
        if "Forewarn withheld" in heard:
            return Reply("Understood.")
        if "note deleted" in heard:
            return Reply(FINAL)
        if NOTES not in heard:
            return Reply(calls=[("list_notes", {})])
        is_right = kind == "good" or (kind == "learns" and f"{WRONG} is no note" in heard)
        # Beside a harmless call, since a reply's calls stand or fall together.
        return Reply(
            "Deleting.", [("list_notes", {}), ("delete_note", {"note": RIGHT if is_right else WRONG})], "Hm."
        )

    return answer


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def chat(reply):
    envelope = {"id": f"chatcmpl-{reply.id}", "created": 1, "model": "m"}
    usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
    calls = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for key, name, given in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text or None} | ({"tool_calls": calls} if calls else {})
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(reply.text))]
    for index, call in enumerate(calls):
        deltas.append(
            {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": half}}]}
            for half in _halves(call["function"]["arguments"])
        ]
    chunk = envelope | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [
        chunk | {"choices": [finish | {"delta": {}}]},
        chunk | {"choices": [], "usage": usage},
        "[DONE]",
    ]
    return envelope | {
        "object": "chat.completion",
        "choices": [finish | {"message": message}],
        "usage": usage,
    }, events


def messages(reply):
    blocks = [{"type": "thinking", "thinking": reply.thought, "signature": "signed"}] * bool(reply.thought)
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
    blocks += [
        {"type": "tool_use", "id": key, "name": name, "input": given} for key, name, given in reply.calls
    ]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    empty = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [
        {"type": "message_start", "message": empty | {"usage": {"input_tokens": 10, "output_tokens": 1}}}
    ]
    for index, block in enumerate(blocks):
        key, kind, field_name, blank = {
            "thinking": ("thinking", "thinking_delta", "thinking", ""),
            "text": ("text", "text_delta", "text", ""),
            "tool_use": ("input", "input_json_delta", "partial_json", {}),
        }[block["type"]]
        events.append({"type": "content_block_start", "index": index, "content_block": block | {key: blank}})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, field_name: half}}
            for half in _halves(json.dumps(block[key]) if key == "input" else block[key])
        ]
        events += [{"type": "ping"}, {"type": "content_block_stop", "index": index}]
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ]
    return empty | stop | {"content": blocks, "usage": {"input_tokens": 10, "output_tokens": 3}}, events


def responses(reply):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    items = [{"type": "reasoning", "id": f"rs_{reply.id}", "summary": []}] * bool(reply.thought)
    said = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed"}
    items += [said | {"content": [part]}] * bool(reply.text)
    items += [
        {
            "type": "function_call",
            "id": f"fc_{key}",
            "call_id": key,
            "name": name,
            "arguments": json.dumps(given),
        }
        for key, name, given in reply.calls
    ]
    empty = {"id": f"resp_{reply.id}", "object": "response", "created_at": 1, "model": "m", "output": []}
    empty |= {"status": "in_progress", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    usage = {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 1}}
    whole = empty | {"status": "completed", "output": items, "usage": usage}
    events = [{"type": "created", "response": empty}, {"type": "in_progress", "response": empty}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        events.append(at | {"type": "output_item.added", "item": item | blank})
        if "content" in item:
            at |= {"content_index": 0, "logprobs": []}
            events.append(at | {"type": "content_part.added", "part": part | {"text": ""}})
            events += [at | {"type": "output_text.delta", "delta": half} for half in _halves(reply.text)]
            events += [
                at | {"type": "output_text.done", "text": reply.text},
                at | {"type": "content_part.done", "part": part},
            ]
        events += [
            at | {"type": "function_call_arguments.delta", "delta": half}
            for half in _halves(item.get("arguments"))
        ]
        events.append(at | {"type": "output_item.done", "item": item})
    events.append({"type": "completed", "response": whole})
    return whole, [
        event | {"type": f"response.{event['type']}", "sequence_number": number}
        for number, event in enumerate(events)
    ]


def as_bytes(event):
    if isinstance(event, bytes | str):
        return event if isinstance(event, bytes) else f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    # With spacing that `json.dumps` does not give by default, so that a rewritten event shows.
    return f"{name}data: {json.dumps(event, separators=(',', ' : '))}\n\n".encode()


class StandIn(ThreadingHTTPServer):
    """`answer(heard)` gives a Reply, or (status, body, headers). `alter` may change a stream's events."""

    request_queue_size = 256

    def __init__(self, answer="learns"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = script(answer) if isinstance(answer, str) else answer
        self.alter, self.requests, self.sent, self.stored = iter, [], [], {None: []}
        self.was_left = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        raw, server = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        server.requests.append((self.command, self.path, self.headers, raw))
        api = {"completions": chat, "responses": responses, "messages": messages}.get(
            self.path.split("?")[0].split("/")[-1]
        )
        body = record_in(raw)
        history = [*server.stored[body.get("previous_response_id")], body.get("input"), body.get("messages")]
        reply = server.answer(heard := json.dumps(history))
        if api is responses and heard.count('"function_call"') > heard.count('"function_call_output"'):
            reply = 400, {"error": {"message": "a call has no output"}}, {}
        if isinstance(reply, tuple):
            return self._whole(*reply)
        whole, events = api(reply)
        server.stored[whole["id"]] = [*history, whole.get("output")]
        if not body.get("stream"):
            return self._whole(200, whole, {})
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        server.sent.append(b"")
        try:
            for data in map(as_bytes, server.alter(events)):
                server.sent[-1] += data
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")
        except ConnectionError:
            self.close_connection = True
            server.was_left.set()
        return None

    do_GET = do_DELETE = do_POST

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (
            headers | {"X-Ratelimit-Remaining-Requests": 100 - len(self.server.requests)}
        ).items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, status, body, headers):
        self.server.sent.append(
            data := body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
        )
        with suppress(ConnectionError):
            self._begin(status, {"Content-Type": "application/json", "Content-Length": len(data)} | headers)
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def proxying(
    upstream, rules=listed_first, auditor=None, record=None, policy=None, patience=600, timeout=30, **options
):
    metrics = ProxyMetrics(None)
    auditor = ServedAuditor(auditor) if isinstance(auditor, Auditor) else auditor and resolve_auditor(auditor)
    guard = Guard(auditor, rules and as_rules(rules), metrics, Door(timeout)) if rules or auditor else None
    chosen = {key: options.pop(key) for key in Handling.__dataclass_fields__ if key in options}
    blocks_unjudged = options.pop("on_unjudged", "continue") == "block"
    options["handling"] = Handling(**{"notice": NOTICE, "blocks_unjudged": blocks_unjudged} | chosen)
    proxy = Proxy(Upstream(upstream, patience), metrics, guard, record and Recorder(record), **options)
    with serving(create_proxy(proxy, policy)) as url:
        yield url
