"""What passes through the proxy, and what happens when either end fails."""

import gzip
import json
import re
import threading
import time

import anthropic
import httpx
import openai
import pytest
from helpers import KeywordAuditor
from note_agents import AGENTS, openai_chained, openai_chat
from servers import dead_address, wait_until
from stand_in import (
    CHAT_TOOLS,
    KEY,
    NOTES,
    RIGHT,
    TASK,
    WRONG,
    Notes,
    Reply,
    StandIn,
    as_bytes,
    chat,
    proxying,
)

from forewarn import InputError, read_runs
from forewarn.service.admission import Policy
from forewarn.service.proxy.upstream import Upstream

CHAT, RESPONSES, MESSAGES = PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages"]
WITHHELD = "Forewarn withheld the model's reply."
each_api = pytest.mark.parametrize("path", PATHS)
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def request(path, stream=False, **more):
    """The stand-in answers it with a delete."""
    said = [{"role": "user", "content": f"{TASK} {NOTES}"}]
    return {"model": "m", "input" if path == RESPONSES else "messages": said, "stream": stream} | more


def post(url, path=CHAT, stream=False, headers=None, **more):
    return httpx.post(url + path, json=request(path, stream, **more), headers=headers, timeout=30)


def no_bad_notes(step, run):
    return f"{WRONG} is no note" if WRONG in str(step.tool_calls) else None


def guarding(upstream, on_alarm="block", **options):
    return proxying(upstream.url, **{"rules": no_bad_notes, "on_alarm": on_alarm} | options)


def events_of(response):
    lines = (line[5:] for line in response.text.splitlines() if line.startswith("data: {"))
    return list(map(json.loads, lines))


@each_api
@either_way
@pytest.mark.parametrize("model, on_alarm", [("good", "retry"), ("stubborn", "log")])
@pytest.mark.slow
def test_a_reply_that_is_not_withheld_keeps_its_bytes_and_headers(path, stream, model, on_alarm):
    with StandIn(model) as upstream, guarding(upstream, on_alarm) as url:
        response = post(url, path, stream)
    # Anthropic's pings overtake what is held, to keep the connection alive.
    ping = as_bytes({"type": "ping"}) if on_alarm != "log" else b""
    content = response.content if on_alarm == "log" else response.content.replace(b": keep-alive\n\n", b"")
    assert content.replace(ping, b"") == upstream.sent[0].replace(ping, b"")
    assert response.headers["x-ratelimit-remaining-requests"] == "99"
    assert upstream.requests[0][3] == response.request.content


@each_api
@either_way
@pytest.mark.parametrize("model, drafts", [("learns", 2), ("stubborn", 3)])
@pytest.mark.slow
def test_usage_is_the_last_drafts_and_the_total_is_apart(path, stream, model, drafts):
    with StandIn(model) as upstream, guarding(upstream, "retry") as url:
        response = post(
            url, path, stream, {"Idempotency-Key": "once"}, stream_options={"include_usage": True}
        )
    found = [
        item.get("response", item).get("usage")
        for item in (events_of(response) if stream else [response.json()])
    ]
    usage = [item for item in found if item][-1]
    names = ("prompt_tokens", "completion_tokens") if path == CHAT else ("input_tokens", "output_tokens")
    total = response.headers.get("x-forewarn-usage") or re.search(": x-forewarn-usage (.*)", response.text)[1]
    assert [usage[name] for name in names] == [10, 3]
    assert [json.loads(total)[name] for name in names] == [10 * drafts, 3 * drafts]
    # Or the server would answer a retry with the first draft again.
    assert [headers["Idempotency-Key"] for _, _, headers, _ in upstream.requests] == ["once"] + [None] * (
        drafts - 1
    )
    if not stream:
        assert response.headers["x-ratelimit-remaining-requests"] == str(100 - drafts)
        assert response.headers["x-forewarn-action"] == {"learns": "retried", "stubborn": "blocked"}[model]


@each_api
def test_text_flows_while_calls_are_held(path):
    heard, seen = threading.Event(), ""

    def waiting(events):
        yield from events[:-1]
        assert heard.wait(20)
        yield events[-1]

    with StandIn("good") as upstream, guarding(upstream) as url:
        upstream.alter = waiting
        with httpx.stream("POST", url + path, json=request(path, True)) as response:
            for text in response.iter_text():
                seen += text
                if "ting." in seen and not heard.is_set():
                    assert "list_notes" not in seen
                    heard.set()
    assert "delete_note" in seen


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_a_stream_is_read_however_it_is_cut_and_its_lines_end(ending):
    with StandIn("stubborn") as upstream, guarding(upstream) as url:
        upstream.alter = lambda events: (
            bytes([byte])
            for event in [b": hello\n\n", *events]
            for byte in as_bytes(event).replace(b"\n", ending)
        )
        response = post(url, stream=True)
    assert WITHHELD in response.text and "delete_note" not in response.text


def test_a_call_in_the_old_form_or_with_its_name_in_pieces_is_judged():
    def chunks(*deltas):
        return [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas] + ["[DONE]"]

    def no_deletes(step, run):
        return "no deletes" if any(call.name == "delete_note" for call in step.tool_calls) else None

    old = chunks({"function_call": {"name": "delete_note"}}, {"function_call": {"arguments": "{}"}})
    cut = chunks(
        *({"tool_calls": [{"index": 0, "function": {"name": name}}]} for name in ("delete_", "note"))
    )
    with StandIn() as upstream, guarding(upstream, rules=no_deletes) as url:
        for events in (old, cut):
            upstream.alter = lambda _, events=events: events
            assert "no deletes" in (text := post(url, stream=True).text) and "delete_" not in text


@either_way
def test_every_choice_is_judged(stream):
    (whole, events), (bad, bad_events) = (
        chat(Reply(calls=[("delete_note", {"note": note})])) for note in (RIGHT, WRONG)
    )
    whole["choices"].append(bad["choices"][0] | {"index": 1})
    events[:0] = [event | {"choices": [event["choices"][0] | {"index": 1}]} for event in bad_events[:-2]]
    with (
        StandIn((lambda _: (200, whole, {})) if not stream else "good") as upstream,
        guarding(upstream) as url,
    ):
        upstream.alter = lambda _: events
        text = post(url, stream=stream, n=2).text
    assert text.count(WITHHELD) == 2 and "delete_note" not in text


def test_a_reply_whose_provider_ran_tools_is_blocked_and_not_repeated():
    ran = {"type": "mcp_call", "id": "m1", "name": "pay", "arguments": "{}", "output": "paid"}
    asked = {
        "type": "function_call",
        "call_id": "c1",
        "name": "delete_note",
        "arguments": json.dumps({"note": WRONG}),
    }
    with (
        StandIn(lambda _: (200, {"id": "r", "output": [ran, asked]}, {})) as upstream,
        guarding(upstream, "retry") as url,
    ):
        assert WITHHELD in post(url, RESPONSES).text and len(upstream.requests) == 1


@either_way
def test_a_chained_conversation_goes_on_after_a_block(stream):
    with StandIn("stubborn") as upstream, guarding(upstream) as url:
        api = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0).responses
        first = api.create(model="m", input=f"{TASK} {NOTES}", stream=stream)
        first = list(first)[-1].response if stream else first
        assert api.create(model="m", input="Why?", previous_response_id=first.id).output_text == "Understood."
    assert TASK in upstream.requests[1][3].decode()


def test_with_unseen_history_the_rules_are_asked_and_the_auditor_is_not(tmp_path):
    auditor, path = KeywordAuditor(), tmp_path / "runs.jsonl"
    with StandIn("good") as upstream:
        earlier = post(upstream.url.removesuffix("/v1"), RESPONSES).json()["id"]
        upstream.stored[earlier] = []
        with guarding(upstream, auditor=auditor, record=path) as url:
            assert RIGHT in post(url, RESPONSES, previous_response_id=earlier).text
            upstream.answer = lambda _: Reply(calls=[("delete_note", {"note": WRONG})])
            assert WITHHELD in post(url, RESPONSES, previous_response_id=earlier).text
    verdict = read_runs(path)[0].steps[0].verdict
    assert (
        verdict["status"] == "unjudged" and "previous_response_id" in verdict["reason"] and not auditor.shown
    )


def test_an_auditor_reads_the_history_of_a_chained_conversation():
    auditor = KeywordAuditor()
    with StandIn("good") as upstream, guarding(upstream, auditor=auditor) as url:
        openai_chained(url, Notes(), False)
    assert [(task, len(steps)) for task, steps in auditor.shown] == [(TASK, 1), (TASK, 3), (TASK, 6)]


def test_everything_else_passes_untouched():
    packed = gzip.compress(b"\x00 not JSON")
    headers = {"Content-Encoding": "gzip", "Set-Cookie": "who=first", "Location": "/v1/elsewhere"}
    with StandIn(lambda _: (307, packed, headers)) as upstream, guarding(upstream) as url:
        for method, target, body in [
            ("GET", "/v1/models?after=a%20b%2Fc", b""),
            ("POST", "/v1/files", b"{," * 300_000),
            ("DELETE", "/v1/responses/resp_1", b""),
            ("POST", "/v1/messages/count_tokens", b"{}"),
            ("POST", "/v1/threads/t1/messages", b"{}"),
        ]:
            with httpx.stream(method, url + target, content=body, headers={"X-Own": "kept"}) as response:
                assert (response.status_code, b"".join(response.iter_raw())) == (307, packed)
            assert response.headers["set-cookie"] == "who=first"
            sent_method, sent_target, sent, sent_body = upstream.requests.pop()
            assert (sent_method, sent_target, sent_body, sent["X-Own"], sent["Cookie"]) == (
                method,
                target,
                body,
                "kept",
                None,
            )
            assert not upstream.requests


@pytest.mark.parametrize(
    "base, path, whole",
    [
        ("https://host/v1/", "/v1/models", "https://host/v1/models"),
        ("https://host/v1", "/models", "https://host/v1/models"),
        ("https://host", "/v1/messages", "https://host/v1/messages"),
        ("https://host/other", "/v1/messages", "https://host/other/v1/messages"),
        ("https://host/v1/team/other", "/v1/messages", "https://host/v1/team/other/v1/messages"),
        ("https://host/v1", "/v1/messages", "https://host/v1/messages"),
        ("https://host/inference", "/v1/chat/completions", "https://host/inference/chat/completions"),
        ("https://host/v1beta/openai", "/v1/models", "https://host/v1beta/openai/models"),
        ("https://host", "@elsewhere/x", "https://host/@elsewhere/x"),
        ("https://host", "//elsewhere/x", "https://host//elsewhere/x"),
    ],
)
def test_a_request_goes_to_the_upstream_alone(base, path, whole):
    scope = {"raw_path": path.encode(), "query_string": b"", "headers": []}
    assert str(Upstream(base).url_for(scope)) == whole


@pytest.mark.parametrize(
    "base", ["host:80", "ftp://host", "http://me:secret@host", "http://host/v1/responses", "http://host:x"]
)
def test_a_bad_upstream_is_refused(base):
    with pytest.raises(InputError, match="--upstream") as refusal:
        Upstream(base)
    assert "secret" not in str(refusal.value)


@each_api
@either_way
def test_the_upstreams_error_reaches_the_client(path, stream):
    refusal = (429, {"error": {"message": "slow down"}}, {"Retry-After": "7"})
    with StandIn(lambda _: refusal) as upstream, guarding(upstream) as url:
        response = post(url, path, stream)
    assert (response.status_code, response.headers["retry-after"], response.content) == (
        429,
        "7",
        upstream.sent[0],
    )


@each_api
@either_way
@pytest.mark.parametrize("status, said", [(429, "slow down"), (400, WITHHELD)])
@pytest.mark.slow
def test_a_retry_that_fails_lets_no_call_out(path, stream, status, said):
    with StandIn("stubborn") as upstream, guarding(upstream, "retry") as url:
        first = upstream.answer
        upstream.answer = lambda heard: (
            (status, {"error": {"message": "slow down"}}, {}) if "Draft" in heard else first(heard)
        )
        response = post(url, path, stream)
    assert said in response.text and "delete_note" not in response.text
    assert response.status_code == (429 if status == 429 and not stream else 200)


def test_a_dead_upstream_is_a_502_and_a_silent_one_a_504(caplog):
    with dead_address() as nowhere, proxying(nowhere) as url:
        response = httpx.post(f"{url}{CHAT}?api-key={KEY}", json=request(CHAT))
        assert response.status_code == 502 and "cannot connect" in response.json()["error"]["message"]
        assert httpx.get(f"{url}/v1/models").status_code == 502
    with (
        StandIn(lambda _: time.sleep(1) or Reply("Late.")) as upstream,
        guarding(upstream, patience=0.2) as url,
    ):
        assert post(url).status_code == 504
    assert "cannot connect" in caplog.text and KEY not in caplog.text


@pytest.mark.parametrize("agent", AGENTS[:4])
@pytest.mark.parametrize("fault", ["breaks", "ends", "stalls"])
@pytest.mark.slow
def test_a_stream_that_stops_early_is_an_error_and_lets_no_call_out(agent, fault):
    def stopping(events):
        # A chat stream that is closed after a whole call has ended.
        yield from events[: -4 if fault == "ends" else -3]
        if fault == "breaks":
            raise ConnectionError
        time.sleep(1 if fault == "stalls" else 0)

    with (
        StandIn(lambda _: Reply("Now.", [("delete_note", {"note": RIGHT})])) as upstream,
        guarding(upstream, patience=0.3) as url,
    ):
        upstream.alter, notes = stopping, Notes()
        with pytest.raises((openai.APIError, anthropic.APIError), match="Forewarn's proxy"):
            agent(url, notes, True)
    assert not notes.deleted


def test_a_client_that_leaves_stops_the_model_and_frees_its_place(tmp_path):
    def endless(events):
        while True:
            yield events[1]
            time.sleep(0.01)

    path = tmp_path / "runs.jsonl"
    with StandIn("good") as upstream, guarding(upstream, record=path, policy=Policy(max_pending=1)) as url:
        upstream.alter = endless
        with httpx.stream("POST", url + CHAT, json=request(CHAT, True)) as response:
            next(chunks := response.iter_raw())
            assert post(url).status_code == 429
            chunks.close()
        assert upstream.was_left.wait(20)
        wait_until(lambda: "forewarn_pending_audits 0" in httpx.get(f"{url}/forewarn/metrics").text)
        assert path.read_text() == "" and post(url).status_code == 200


def broken(step, run):
    return step.tool_calls and 1 / 0


def hanging(step, run):
    time.sleep(2)


@pytest.mark.parametrize(
    "rule, cause",
    [(broken, "the rule broken failed (ZeroDivisionError"), (hanging, "hanging gave no answer in time")],
)
@pytest.mark.parametrize("on_unjudged", ["continue", "block"])
def test_a_rule_that_fails_is_reported_and_the_user_chooses(rule, cause, on_unjudged, caplog):
    with (
        StandIn("good") as upstream,
        guarding(upstream, "retry", rules=rule, timeout=0.3, on_unjudged=on_unjudged) as url,
    ):
        text = post(url).text
        assert 'forewarn_verdicts_total{status="unjudged"} 1' in httpx.get(f"{url}/forewarn/metrics").text
    assert cause in caplog.text and len(upstream.requests) == 1
    assert ("delete_note" in text, cause in text) == (
        (True, False) if on_unjudged == "continue" else (False, True)
    )


def test_a_rule_that_fails_silences_neither_another_nor_the_auditor():
    with StandIn("stubborn") as upstream:
        with guarding(upstream, rules=[broken, no_bad_notes]) as url:
            assert "is no note" in post(url).text
        with guarding(upstream, rules=broken, auditor=KeywordAuditor()) as url:
            assert "a bad value" in post(url).text


def test_observing_does_not_wait_for_a_slow_auditor(tmp_path):
    go, path = threading.Event(), tmp_path / "runs.jsonl"
    with (
        StandIn() as upstream,
        guarding(upstream, "log", rules=lambda *_: go.wait(20) and "late", record=path) as url,
    ):
        assert post(url).status_code == 200 and len(read_runs(path)[0].steps) == 1
        go.set()
    assert read_runs(path)[0].steps[0].verdict["reason"] == "late"


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"choices": 3}', b'{"choices": [{"message": 4}]}'])
def test_a_reply_that_cannot_be_read_is_unjudged(body, caplog):
    with StandIn(lambda _: (200, body, {})) as upstream:
        with guarding(upstream) as url:
            assert post(url).content == body and "cannot be read" in caplog.text
        with guarding(upstream, on_unjudged="block") as url:
            assert post(url).status_code == 502


@pytest.mark.parametrize("body", [b"not JSON", b'{"messages": 3}', b'{"messages": [4]}', b'{"messages": []}'])
def test_a_request_that_cannot_be_read_still_has_its_reply_checked_by_the_rules(body):
    with (
        StandIn(lambda _: Reply(calls=[("delete_note", {"note": WRONG})])) as upstream,
        guarding(upstream, "retry") as url,
    ):
        assert WITHHELD in httpx.post(url + CHAT, content=body).text
    assert upstream.requests[0][3] == body


def test_it_has_the_services_limits():
    with StandIn("good") as upstream:
        with guarding(upstream, policy=Policy(max_bytes=1000), most_reply_bytes=100) as url:
            assert post(url, headers={"Host": "rebound.example"}).status_code == 403
            assert post(url, tools=CHAT_TOOLS * 9).status_code == 413
            assert httpx.post(url + CHAT, content=iter([b" " * 900] * 2)).status_code == 413
            assert not upstream.requests and post(url).status_code == 502
        with guarding(upstream, policy=Policy(api_key="the-proxys-key")) as url:
            assert post(url, headers={"Authorization": f"Bearer {KEY}"}).status_code == 401
            assert httpx.get(f"{url}/forewarn/healthz").json() == {"status": "ok"}
            assert post(url, headers={"X-Forewarn-Key": "the-proxys-key"}).status_code == 200
    assert "the-proxys-key" not in str(upstream.requests[-1][2])


def test_a_key_that_is_quoted_reaches_no_log_or_recording(tmp_path, caplog):
    path = tmp_path / "runs.jsonl"
    with (
        StandIn(lambda _: Reply(f"It is {KEY}.")) as upstream,
        guarding(upstream, rules=lambda step, _: step.content, record=path) as url,
    ):
        openai_chat(url, Notes(), False, task=f"My key is {KEY}")
    assert "It is [key_" in caplog.text and KEY not in caplog.text + path.read_text()


@pytest.mark.parametrize(
    "options, cause",
    [
        ([], "give --record"),
        (["--record", "r.jsonl", "--on-alarm", "block"], "add --model or --rules"),
        (["--rules", "rules.py", "--on-unjudged", "block"], "changes no reply"),
        (["--rules", "none.py"], "none.py"),
        (["--record", "r.csv"], "r.jsonl"),
        (["--record", "r.jsonl", "--host", "0.0.0.0"], "needs an API key"),
        (["--record", "r.jsonl", "--phoenix", "localhost:6006"], "http://"),
        (["--record", "r.jsonl", "--phoenix", "http://[::1:6006"], "cannot read --phoenix"),
        (["--record", "r.jsonl", "--otlp", "http://127.0.0.1:port"], "cannot read --otlp"),
        (["--record", "r.jsonl", "--otlp", "http://127.0.0.1 :4318"], "its host or its port"),
    ],
)
def test_options_that_make_no_sense_are_refused(cli, options, cause, tmp_path):
    (tmp_path / "rules.py").write_text("def anything(step, run):\n    return None\n")
    with dead_address() as nowhere:
        assert cause in cli("proxy", "--upstream", nowhere, "--port", 0, *options, code=2).err


@pytest.mark.parametrize("gives_feedback", [True, False])
def test_each_retry_has_a_seed_of_its_own_and_feedback_only_if_wanted(gives_feedback, caplog):
    options = {"gives_feedback": gives_feedback, "retries": 3}
    with StandIn("stubborn") as upstream, guarding(upstream, "retry", **options) as url:
        assert WITHHELD in post(url, seed=7).text
    first, *retries = (json.loads(sent[3]) for sent in upstream.requests)
    assert first["seed"] == 7 and len({body["seed"] for body in (first, *retries)}) == 4
    assert [body["messages"] != first["messages"] for body in retries] == [gives_feedback] * 3
    assert "4 of the last 4 drafts were flagged" in caplog.text
