"""Stands before the model's server and gives a repeated request its first reply again.

A server that batches its requests rounds differently each time, even with a seed. With this, two arms
differ only where a gate stepped in, and no reply is paid for twice.
"""

import hashlib
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import APIError, OpenAI
from plumbing import write_json


def api_key():
    return os.environ.get("OPENAI_API_KEY", "none")


@contextmanager
def shared_replies(upstream, folder):
    """Gives its own base URL."""
    client = OpenAI(base_url=upstream, api_key=api_key())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            saved = folder / hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
            try:
                if not saved.is_file():
                    write_json(saved, client.post("/chat/completions", cast_to=object, body=request))
                status, body = 200, saved.read_bytes()
            except APIError as error:
                status, body = 502, json.dumps({"error": {"message": f"{upstream}: {error}"}}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
