"""`forewarn serve --workers`, as real processes."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from servers import wait_until

from forewarn.service.processes import listening

RULES = """
import os

def no_bad_words(step, run):
    return f"BAD in {os.getpid()}" if "BAD" in step.content else None
"""
BAD = {"task": "t", "steps": [{"agent": "assistant", "content": "BAD"}]}


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.py").write_text(RULES)
    return str(path)


def count(client, name):
    return float(re.search(rf"^{re.escape(name)} (\S+)", client.get("/metrics").text, re.MULTILINE)[1])


def test_workers_answer_as_one_server(rules):
    options = ("--rules", rules, "--workers", "2", "--api-key", "key", "--max-request-mb", "0.1")
    with listening("serve", *options) as (port, _):
        url = f"http://127.0.0.1:{port}"
        clients = [httpx.Client(base_url=url, headers={"x-api-key": "key"}, timeout=60) for _ in range(2)]
        assert len({client.post("/v1/audit", json=BAD).json()["reason"] for client in clients}) == 2
        before = count(clients[0], alarms := 'forewarn_verdicts_total{status="alarm"}')
        for client in clients * 3:
            assert client.post("/v1/audit", json=BAD).json()["alarm"]
        for client in clients:
            assert count(client, alarms) == count(client, "forewarn_audit_seconds_count") == before + 6
            assert count(client, 'forewarn_audit_seconds_bucket{le="+Inf"}') == before + 6
            assert client.get("/healthz").json()["status"] == "ok"
        assert httpx.get(f"{url}/metrics").status_code == 401

        path, asked = "/beta/litellm_basic_guardrail_api", [{"role": "user", "content": "t"}]
        for name, (first, second) in zip("ab", (clients, clients[::-1]), strict=True):
            first.post(
                path, json={"input_type": "request", "litellm_call_id": name, "structured_messages": asked}
            )
            reply = {"input_type": "response", "litellm_call_id": name, "texts": ["BAD"]}
            assert second.post(path, json=reply).json()["action"] == "BLOCKED"
            assert second.post(path, json=reply, headers={"x-api-key": "wrong"}).status_code == 401
            assert second.post(path, json=reply | {"texts": ["long" * 50_000]}).status_code == 413
        for client in clients:
            client.close()


@pytest.mark.parametrize("how", ["stop", "kill", "kill a worker"])
def test_no_worker_outlives_the_server_and_a_stop_loses_no_call(tmp_path, how):
    began = tmp_path / "began"
    (slow := tmp_path / "slow.py").write_text(
        f"import time\n\ndef slow(step, run):\n    open({str(began)!r}, 'w').close()\n    time.sleep(1)\n"
    )
    with (
        listening("serve", "--rules", str(slow), "--workers", "2") as (port, server),
        ThreadPoolExecutor() as pool,
    ):
        workers = server.children()
        assert len(workers) == 2
        if how == "kill a worker":
            workers[1].kill()
        else:
            call = pool.submit(httpx.post, f"http://127.0.0.1:{port}/v1/audit", json=BAD, timeout=60)
            wait_until(began.exists)
            server.send_signal(signal.SIGTERM if how == "stop" else signal.SIGKILL)
            assert call.result().json()["status"] == "continue"
        assert server.wait(60) == {"stop": 143, "kill": -9, "kill a worker": 2}[how]
        wait_until(lambda: all(map(has_ended, workers)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_what_stops_a_worker_from_loading_is_said_once(tmp_path):
    command = [
        sys.executable,
        "-m",
        "forewarn",
        "serve",
        "--rules",
        "absent.py",
        "--workers",
        "3",
        "--port",
        "0",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and done.stderr.count("absent.py") == 1 and "Traceback" not in done.stderr
