import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from servers import dead_address, service, serving, wait_until

from forewarn import RemoteAuditor
from forewarn.auditor import CalibrationWarning
from forewarn.checks.rules import as_rules
from forewarn.models import ModelFailure
from forewarn.service.admission import Policy
from forewarn.service.app import create_app

STEPS = [{"agent": "planner", "content": "fine"}, {"agent": "worker", "content": "BAD"}]


def post(url, steps=STEPS, **options):
    return httpx.post(f"{url}/v1/audit", json={"task": "t", "steps": steps}, timeout=60, **options)


def test_verdicts_health_metrics_and_docs(scripted_auditor):
    with service(scripted_auditor) as url:
        alarm = post(url).json()
        assert (alarm["status"], alarm["step"], alarm["agent"]) == ("alarm", 1, "worker")
        assert alarm["risk"] > 0.9 and alarm["reason"] == "agent0 used a bad value"
        assert alarm["version"] == scripted_auditor.version == httpx.get(f"{url}/healthz").json()["version"]
        quiet = post(url, STEPS[:1]).json()
        assert (quiet["status"], quiet["alarm"], alarm["alarm"]) == ("continue", False, True)
        assert post(url, [{"agent": "a", "content": "CRASH"}]).json()["status"] == "unjudged"
        post(url, [])
        metrics = httpx.get(f"{url}/metrics").text
        for line in (
            'verdicts_total{status="unjudged"} 1',
            'responses_total{code="422"} 1',
            "seconds_count 3",
        ):
            assert line in metrics
        schemas = httpx.get(f"{url}/openapi.json").json()["components"]["schemas"]
        assert schemas["AuditReply"]["properties"].keys() == alarm.keys()
        assert httpx.get(f"{url}/docs").status_code == 200


def test_rules_come_first_and_the_auditor_judges_the_rest(scripted_auditor):
    rules = as_rules(lambda step, run: "no refunds" if "refund" in step.content else None)
    with serving(create_app(scripted_auditor, rules=rules)) as url:
        replies = [post(url, [{"agent": "a", "content": text}]).json() for text in ("refund", "BAD", "fine")]
    assert [reply["reason"] for reply in replies] == ["no refunds", "agent0 used a bad value", None]
    assert {reply["version"] for reply in replies} == {scripted_auditor.version}


def test_health_follows_the_model(scripted_auditor):
    def down():
        raise ModelFailure("gone")

    scripted_auditor.model.check_health = down
    with service(scripted_auditor) as url:
        assert httpx.get(f"{url}/healthz").status_code == 503


MALFORMED = {
    b'{"task": "t", "steps": [': "invalid JSON at character 24",
    b"": "required",
    b"[]": "body",
    b"\xff\xfe\x00": "body",
    b"[" * 100_000: "body",
    b'{"steps": []}': "task: Field required",
    b'{"task": "t", "steps": []}': "no step",
    b'{"task": "t", "steps": [{"content": "\\ud83d"}]}': "steps.0.agent",
    b'{"task": "t", "steps": [{"agent": "a", "text": "BAD"}]}': "step 0 has no content",
    b'{"task": NaN, "steps": [{"agent": "a", "content": "x"}]}': "task",
    b'{"task": "t", "steps": [{"agent": "a", "tool_calls": 3}]}': "tool_calls",
}


def test_malformed_input_gets_a_4xx_with_the_cause(scripted_auditor):
    with service(scripted_auditor) as url, httpx.Client(headers={"Content-Type": "application/json"}) as http:
        for body, cause in MALFORMED.items():
            reply = http.post(f"{url}/v1/audit", content=body)
            assert reply.status_code in (400, 422) and cause in reply.json()["detail"], body[:80]
        assert httpx.post(f"{url}/v1/audit", data={"task": "t"}).status_code == 415
        half_an_emoji = b'{"task": "\\ud83d", "steps": [{"agent": "a", "content": "\\ud83d"}]}'
        assert http.post(f"{url}/v1/audit", content=half_an_emoji).json()["status"] == "continue"


def test_a_large_request_is_refused_before_its_body_arrives(scripted_auditor):
    with service(scripted_auditor, Policy(max_bytes=1000)) as url:
        for framing in (
            b"Content-Length: 1001\r\n\r\n",
            b"Transfer-Encoding: chunked\r\n\r\n3e9\r\n" + b" " * 1001,
        ):
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as connection:
                connection.sendall(b"POST /v1/audit HTTP/1.1\r\nHost: localhost\r\n" + framing)
                assert connection.recv(100).startswith(b"HTTP/1.1 413")
        assert post(url).status_code == 200


def test_overload_gets_a_429_and_then_recovers(scripted_auditor):
    release, logits = threading.Event(), scripted_auditor.model.logits
    scripted_auditor.model.logits = lambda *arguments: release.wait(60) and logits(*arguments)
    with service(scripted_auditor, Policy(max_pending=2)) as url, ThreadPoolExecutor() as pool:
        waiting = [pool.submit(post, url) for _ in range(2)]
        wait_until(lambda: "forewarn_pending_audits 2" in httpx.get(f"{url}/metrics").text)
        refused = post(url)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert RemoteAuditor(url, timeout=0.3).judge("t", STEPS).status == "unjudged"
        release.set()
        assert [future.result().status_code for future in waiting] + [post(url).status_code] == [200] * 3


def test_a_key_guards_audits_and_metrics(scripted_auditor, monkeypatch):
    with service(scripted_auditor, Policy(api_key="s3cret")) as url:
        assert post(url).status_code == httpx.get(f"{url}/metrics").status_code == 401
        assert httpx.get(f"{url}/healthz").status_code == 200
        assert "401" in RemoteAuditor(url, "wrong").judge("t", STEPS).reason
        monkeypatch.setenv("FOREWARN_API_KEY", "s3cret")
        assert RemoteAuditor(url).judge("t", STEPS).alarm


def test_without_a_key_only_loopback_is_served(scripted_auditor, cli):
    with service(scripted_auditor) as url:
        assert post(url, headers={"Host": "rebound.example"}).status_code == 403
        assert "cannot listen" in cli("serve", "--model", "m", "--port", httpx.URL(url).port, code=2).err
    assert "needs an API key" in cli("serve", "--model", "m", "--host", "0.0.0.0", code=2).err


def test_a_remote_watch_gives_what_a_local_one_does(scripted_auditor):
    def verdicts(auditor):
        watch, call = auditor.watch("t \ud83d"), {"name": "pay", "arguments": {"amount": "BAD"}}
        return [watch.step("a", "fine"), watch.check("b", tool_calls=[call]), watch.step("b", "fine \ud83d")]

    with service(scripted_auditor) as url:
        assert verdicts(remote := RemoteAuditor(url)) == verdicts(scripted_auditor)
    assert remote.version == scripted_auditor.version
    with dead_address() as url:
        found = [(verdict.status, verdict.judged_step) for verdict in verdicts(RemoteAuditor(url))]
    assert found == [("unjudged", 0), ("unjudged", 1), ("unjudged", 1)]


def test_a_remote_caller_hears_of_uncovered_traffic_and_may_send_a_huge_step(scripted_auditor):
    scripted_auditor.uncovered = lambda source=None, step_count=0: ["such runs"] * (source == "new")
    with (
        service(scripted_auditor, Policy(max_bytes=100_000)) as url,
        pytest.warns(CalibrationWarning, match="such"),
    ):
        verdict = RemoteAuditor(url).watch("t", source="new").step("a", "long " * 100_000 + "BAD")
    assert verdict.alarm and verdict.left_out
