"""Servers on loopback for tests: a scripted OpenAI-compatible one, and Forewarn's own."""

import json
import socket
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import uvicorn

from forewarn.service.admission import bound_socket
from forewarn.service.app import create_app


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def dead_address():
    """A port that we hold and never listen on."""
    with bound_socket("127.0.0.1", 0) as held:
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


class ScriptedServer(ThreadingHTTPServer):
    """`answer(body)` gives a reply, or (status, reply) or (status, reply, headers)."""

    request_queue_size = 128

    def __init__(self, answer, models=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.models, self.bodies, self.keys = answer, list(models), [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get(self, path):
        return 200, {"data": self.models}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(*self.server.get(self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.append(self.headers["Authorization"])
        reply = self.server.answer(body)
        self._send(*reply if isinstance(reply, tuple) else (200, reply))

    def _send(self, status, reply, headers=None):
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                **(headers or {}),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def chat_reply(content, finish="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
    return {
        "id": "reply",
        "object": "chat.completion",
        "created": 0,
        "model": "chat",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": 4}},
    }


def service(auditor, policy=None):
    return serving(create_app(auditor, policy))


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with bound_socket("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


def word_vector(text, size=64):
    vector = [0.0] * size
    for word in text.lower().split() or [""]:
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


def embeddings_reply(body, size=64):
    rows = [
        {"index": index, "embedding": word_vector(text, size)} for index, text in enumerate(body["input"])
    ]
    return {"data": rows[::-1]}


def checking(body):
    """Embeds by words, and flags a draft with BAD in it."""
    if "input" in body:
        return embeddings_reply(body)
    situation, _, question = body["messages"][0]["content"].partition("\n\nThe last line is a draft")
    if '"scenario"' in question:
        return chat_reply(json.dumps({"scenario": "percentages", "action": "discounts"}))
    return chat_reply(json.dumps({"rationale": "a bad value", "flag": "BAD" in situation.splitlines()[-1]}))
