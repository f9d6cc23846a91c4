"""A person is asked about an alarm, a rule names its own action, and a customer reads no reason."""

import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote

import httpx
import pytest
from fastapi.testclient import TestClient
from helpers import KeywordAuditor
from note_agents import openai_chat
from proxy_calls import ASKED, CHAT, PATHS, WITHHELD, deleting, items_from, no_bad_calls, post, retrying
from servers import ScriptedServer, dead_address
from stand_in import KEY, RIGHT, WRONG, Notes, Reply, StandIn, listed_first, proxying

from forewarn import InputError, read_runs
from forewarn.checks.rules import Rules, as_rules
from forewarn.live.asking import Webhook
from forewarn.live.handling import NOTICE, Handling
from forewarn.runs.reports import reviewed_runs
from forewarn.service.app import create_app


@contextmanager
def person(answer, seconds=30):
    with ScriptedServer(answer if callable(answer) else lambda _: {"answer": answer}) as server:
        yield Webhook(server.url, seconds), server.bodies


def naming(action, rule=no_bad_calls):
    def named(step, run):
        return rule(step, run)

    named.on_alarm = action
    return named


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("answer, deleted, step", [("approve", [WRONG], -1), ("refuse", [], 2)])
def test_the_answer_decides_and_is_recorded_as_a_label(tmp_path, caplog, stream, answer, deleted, step):
    notes, path = Notes(), tmp_path / "recorded.jsonl"

    def answering(_):
        assert not notes.deleted
        return {"answer": answer}

    with (
        StandIn("stubborn") as upstream,
        person(answering) as (webhook, asked),
        proxying(upstream.url, listed_first, record=path, on_alarm="ask", webhook=webhook) as url,
    ):
        openai_chat(url, notes, stream)
    (run,), (question,) = read_runs(path), asked
    assert notes.deleted == deleted and f"on a person's {answer[:5]}" in caplog.text
    assert (question["id"], question["step"], len(question["steps"])) == (run.id, 2, 2)
    assert question["evidence"] == [{"kind": "rule listed_first", "text": question["reason"]}]
    assert question["reply"][0]["tool_calls"][1]["arguments"] == {"note": WRONG}
    (lesson,) = reviewed_runs(run)
    assert lesson.label.step == step and WRONG in lesson.steps[2].as_text() and len(lesson.steps) == 3


@pytest.mark.parametrize("on_unjudged", ["continue", "block"])
@pytest.mark.parametrize("fault", ["late", "down", (500, {"answer": "approve"}), {"answer": "yes?"}, b"ok"])
def test_anything_but_an_answer_follows_on_unjudged(tmp_path, on_unjudged, fault):
    over, path = threading.Event(), tmp_path / "recorded.jsonl"
    answer = (lambda _: over.wait() and {"answer": "approve"}) if fault == "late" else lambda _: fault
    with StandIn(lambda _: deleting(WRONG)) as upstream, person(answer, 0.3) as (webhook, _):
        with dead_address() as dead:
            options = {
                "webhook": Webhook(dead, 5) if fault == "down" else webhook,
                "on_unjudged": on_unjudged,
            }
            with retrying(upstream, on_alarm="ask", record=path, **options) as url:
                assert (WITHHELD in post(url).text) == (on_unjudged == "block")
        over.set()
    assert not list(reviewed_runs(*read_runs(path)))


def test_the_webhook_and_the_header_get_no_key():
    with (
        StandIn(lambda _: deleting(f"{WRONG} {KEY}")) as upstream,
        person("refuse") as (webhook, asked),
        retrying(upstream, lambda step, run: step.as_text(), on_alarm="ask", webhook=webhook) as url,
    ):
        response = httpx.post(url + CHAT, json={"messages": [ASKED]}, headers={"x-api-key": KEY})
    for text in (json.dumps(asked), response.headers["x-forewarn-reason"]):
        assert WRONG in text and KEY not in text


@pytest.mark.parametrize(
    "on_alarm, actions, has_auditor, questions, is_blocked",
    [
        ("log", ["block"], False, 0, True),
        ("block", ["log"], False, 0, False),
        ("block", ["ask"], False, 1, False),
        ("log", ["ask", None], False, 1, False),
        ("ask", ["ask", "block"], False, 0, True),
        ("block", ["ask", None], False, 0, True),
        ("block", ["log"], True, 0, True),
        ("log", ["ask"], True, 1, False),
    ],
)
def test_the_strictest_action_of_an_alarms_causes_is_taken(
    on_alarm, actions, has_auditor, questions, is_blocked
):
    options = {"on_alarm": on_alarm, "auditor": KeywordAuditor() if has_auditor else None}
    with (
        StandIn(lambda _: deleting(WRONG)) as upstream,
        person("approve") as (webhook, asked),
        retrying(upstream, list(map(naming, actions)), webhook=webhook, **options) as url,
    ):
        assert ("delete_note" not in post(url, stream=True).text, len(asked)) == (is_blocked, questions)


def test_a_rule_that_only_logs_does_not_hide_one_that_failed():
    rules = [naming("log"), lambda step, run: 1 / 0]
    with (
        StandIn(lambda _: deleting(WRONG)) as upstream,
        retrying(upstream, rules, on_unjudged="block") as url,
    ):
        assert WITHHELD in post(url).text


@pytest.mark.parametrize(
    "params, rule, answer, action",
    [
        ({"on_alarm": "ask"}, None, "approve", "NONE"),
        ({"on_alarm": "ask"}, None, "refuse", "BLOCKED"),
        ({"on_alarm": "ask"}, None, "hm", "NONE"),
        ({"on_alarm": "ask", "on_unjudged": "block"}, None, "hm", "BLOCKED"),
        ({"on_alarm": "log"}, "ask", "refuse", "BLOCKED"),
    ],
)
def test_the_guardrail_asks_too(params, rule, answer, action):
    with person(answer) as (webhook, asked):
        handling = Handling(webhook=webhook, notice="One moment.")
        app = create_app(None, rules=as_rules(naming(rule)), handling=handling)
        client = TestClient(app, base_url="http://localhost")
        call = {"id": "1", "function": {"name": "delete_note", "arguments": {"note": WRONG}}}
        body = {"litellm_call_id": "a", "structured_messages": [ASKED], "tool_calls": [call]}
        for kind in ("request", "response"):
            fields = {"input_type": kind, "additional_provider_specific_params": params}
            reply = client.post("/beta/litellm_basic_guardrail_api", json=body | fields).json()
    assert (reply["action"], reply.get("blocked_reason", "One moment.")) == (action, "One moment.")
    assert [question["id"] for question in asked] == ["a"]


def test_the_customer_gets_the_notice_and_the_operator_the_reason(tmp_path, caplog):
    reason = "50% off\u00e9 \ud83d" + "x" * 5000
    options = {"on_alarm": "block", "notice": NOTICE, "record": tmp_path / "recorded.jsonl"}
    with (
        StandIn(lambda _: deleting(WRONG)) as upstream,
        retrying(upstream, lambda *_: reason, **options) as url,
    ):
        whole, stream = post(url), post(url, stream=True)
    assert whole.json()["choices"][0]["message"]["content"] == NOTICE
    header = whole.headers["x-forewarn-reason"]
    assert unquote(header).startswith("It looks wrong: 50% off\u00e9 ?x") and len(header) < 1500
    assert ": x-forewarn-action blocked" in stream.text and "50%" not in stream.text
    assert re.search(
        rf"\d\d:\d\d:\d\d\S* {whole.headers['x-forewarn-run']}: alarm at step 0 .*50% off", caplog.text
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "texts, last, heard",
    [
        (["Let me see."] * 3, RIGHT, ["Let me see."]),
        (["Let me see.", "Hm.", "Hm."], WRONG, ["Let me see.", "Sorry."]),
        (
            ["Let me see. It is 5.", "Hm.", "Let me see. It is 50."],
            RIGHT,
            ["Let me see. It is 5.", "It is 50."],
        ),
        (["", "Let me see.", "Let me see."], RIGHT, ["Let me see."]),
    ],
)
def test_a_stream_says_its_opening_once(path, texts, last, heard):
    notes = [WRONG, WRONG, last]
    drafts = (Reply(text, [("delete_note", {"note": note})]) for text, note in zip(texts, notes, strict=True))
    with StandIn(lambda _: next(drafts)) as upstream, retrying(upstream, notice="Sorry.") as url:
        items = items_from(url, path, True)
    parts = [own for item in items for own in ([item] if path == CHAT else item.get("content", ()))]
    said = [text for part in parts if (text := part.get("text", part.get("content"))) is not None]
    assert "\n\n".join(filter(None, said)) == "\n\n".join(heard) and (all(said) or "responses" in path)
    assert (RIGHT in json.dumps(items)) == (last == RIGHT) and WRONG not in json.dumps(items)
    assert b"do not say that again" in upstream.requests[-1][-1]


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--on-alarm", "ask"], "--webhook URL"),
        (["--rules", "asks.py"], "--webhook URL"),
        (["--on-alarm", "ask", "--webhook", "example.com"], "must be a URL"),
        (["--on-alarm", "ask", "--webhook", "http://127.0.0.1:99999"], "must be a URL"),
        (["--webhook", "http://127.0.0.1:1"], "add --on-alarm ask"),
        (["--notice", " "], "notice is empty"),
        (["--rules", "policy.md"], "policy.md is not Python"),
    ],
)
def test_options_that_cannot_work_are_refused(cli, tmp_path, options, cause):
    (tmp_path / "rules.py").write_text(source := "def big(step, run):\n    pass\n")
    (tmp_path / "asks.py").write_text(source + "big.on_alarm = 'ask'")
    (tmp_path / "policy.md").write_text("# Refunds\n\nNever refund over $50.\n")
    given = ["--upstream", "http://127.0.0.1:1/v1", "--port", 0, "--rules", "rules.py", *options]
    assert cause in cli("proxy", *given, code=2).err


def test_a_rule_cannot_name_an_unknown_action():
    with pytest.raises(InputError, match=r"big\.on_alarm is 'stop'; give one of log, ask"):
        Rules("def big(step, run):\n    pass\nbig.on_alarm = 'stop'")
