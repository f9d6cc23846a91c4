"""The ways in which hosted services differ, each against a stand-in."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest
from helpers import make_run
from servers import ScriptedServer, chat_reply

from forewarn import Auditor, InputError, read_runs, write_runs
from forewarn.base.background import wait_for
from forewarn.models import ModelFailure
from forewarn.models.chat import ChatModel
from forewarn.models.client import Client
from forewarn.models.forms import choice_form

SAFE = '{"answer": "SAFE"}'
YES = "Steps: 1\nReal: yes\nSubstantial: yes\nDecisive: yes\nEarliest: yes\nReason: wrong.\nVerdict: yes"


def chat(server, **options):
    return wait_for(
        Client(server.url, backoff=0.001).chat("m", [{"role": "user", "content": "hi"}], 5, **options)
    )


@pytest.fixture
def pauses(monkeypatch):
    seen, sleep = [], asyncio.sleep
    monkeypatch.setattr("random.uniform", lambda low, high: low)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: (seconds and seen.append(seconds), sleep(0))[1])
    return seen


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_is_obeyed(pauses, as_date):
    wait = formatdate(time.time() + 60, usegmt=True) if as_date else "60"
    replies = iter([(429, {}, {"Retry-After": wait}), chat_reply("hi")])
    with ScriptedServer(lambda body: next(replies)) as server:
        assert chat(server).text == "hi"
    assert pauses == [pytest.approx(60, abs=20 if as_date else 0)]


def test_a_pause_of_hours_is_reported_and_not_waited_for(pauses):
    spent = (429, {"error": {"message": "daily quota"}}, {"Retry-After": "7200"})
    with (
        ScriptedServer(lambda body: spent) as server,
        pytest.raises(ModelFailure, match=r"quota.*7200 seconds"),
    ):
        chat(server)
    assert not pauses


@pytest.mark.parametrize(
    ("setting", "status", "body"),
    [
        ("seed", 400, [{"error": {"message": 'Unknown name "seed": no such field'}}]),
        ("seed", 422, {"detail": [{"loc": ["body", "seed"], "msg": "extra input"}, {}]}),
        ("response_format", 400, {"error": {"message": "this model has no response format of that type"}}),
        ("logprobs", 403, {"error": {"message": "You may not ask this model for logprobs"}}),
        ("temperature", 400, {"error": {"message": "only the default is allowed", "param": "temperature"}}),
    ],
)
def test_a_refused_setting_is_left_out(setting, status, body):
    with ScriptedServer(lambda sent: (status, body) if setting in sent else chat_reply("hi")) as server:
        assert chat(server, seed=1, logprobs=True, response_format={}).text == "hi"
    assert server.bodies[0].keys() - server.bodies[1].keys() == {setting}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (chat_reply(None, refusal="I will not read this."), "refused: I will not read this."),
        (chat_reply([{"type": "refusal", "refusal": "No."}]), "refused: No."),
        (chat_reply("", finish="content_filter"), "content filter"),
        ({"error": {"message": "no credit left", "code": 402}}, "402: no credit left"),
        ({"error": "the runner stopped"}, "the runner stopped"),
        (
            {"choices": [{"error": {"message": "upstream broke"}, "message": {"content": SAFE}}]},
            "upstream broke",
        ),
    ],
)
def test_a_failure_under_a_200_keeps_its_cause(reply, cause):
    with ScriptedServer(lambda body: reply) as server:
        verdict = Auditor.load("chat", base_url=server.url).watch("t").step("a", "x")
    assert verdict.status == "unjudged" and cause in verdict.reason


def test_a_rate_limit_under_a_200_is_retried():
    replies = iter([{"error": {"message": "slow down", "code": 429}}, chat_reply("hi")])
    with ScriptedServer(lambda body: next(replies)) as server:
        assert chat(server).text == "hi"


@pytest.mark.parametrize(
    "listing",
    [
        (200, [{"id": "chat"}]),
        (403, {"error": "no"}),
        (401, {"error": {"message": "Missing scopes: model.read"}}),
    ],
)
def test_an_auditor_needs_no_list_of_models(listing):
    with ScriptedServer(lambda body: chat_reply(SAFE)) as server:
        server.get = lambda path: listing
        auditor = Auditor.load("chat", base_url=server.url)
        auditor.scorer.check_health()
        assert auditor.watch("t").step("a", "x").status == "continue"
        server.get = lambda path: (401, {"error": "wrong key"})
        with pytest.raises(InputError, match="wrong key"):
            Auditor.load("chat", base_url=server.url)


def words(body):
    return sum(len(message["content"].split()) for message in body["messages"])


@pytest.mark.parametrize(
    ("counted", "status"),
    [
        (lambda body, first: min(words(body), 700), "unjudged"),
        (lambda body, first: min(2 * words(body), 2048), "unjudged"),
        (lambda body, first: 2048 + words(body) - first, "continue"),
        (lambda body, first: 300 if words(body) == first else words(body), "continue"),
    ],
    ids=["far too few", "a context's size", "round by chance", "cached tokens left out"],
)
def test_a_prompt_that_the_server_cut_is_not_judged(counted, status):
    def answer(body):
        return chat_reply(SAFE) | {"usage": {"prompt_tokens": counted(body, words(server.bodies[0]))}}

    with ScriptedServer(answer) as server:
        verdict = Auditor.load("chat", base_url=server.url).watch("t").step("a", "word " * 1500)
    assert verdict.status == status
    assert ("read only" in (verdict.reason or "")) == (status == "unjudged")


def logs(tmp_path, outcome):
    runs = [
        make_run(name, texts=["one", f"two {name}", "three"]).model_copy(
            update={"label": None, "outcome": outcome}
        )
        for name in ("mild", "RUDE", "calm")
    ]
    write_runs(tmp_path / "runs.jsonl", runs)


@pytest.mark.parametrize(
    "stop",
    [
        (400, {"error": {"message": "Content Exists Risk"}}),
        (400, {"error": {"message": "Content Exists Risk, and the context length is passed"}}),
        chat_reply(None, refusal="Content Exists Risk"),
    ],
)
def test_a_run_that_is_refused_is_skipped_and_counted(cli, tmp_path, stop):
    with ScriptedServer(lambda body: stop if "RUDE" in str(body) else chat_reply(YES)) as server:
        model = ["--model", "m", "--base-url", server.url]
        logs(tmp_path, "failure")
        printed = cli("data", "label", "runs.jsonl", *model)
        assert [json.loads(printed.out)[key] for key in ("labelled", "skipped")] == [2, 1]
        assert "Content Exists Risk" in printed.err
        assert [run.fault_step for run in read_runs(tmp_path / "labelled.jsonl")] == [1, None, 1]
        logs(tmp_path, "success")
        cli("data", "filter", "runs.jsonl", *model)
        (skipped,) = read_runs(tmp_path / "safe.unknown.jsonl")
        assert skipped.id == "RUDE" and "Content Exists Risk" in skipped.meta["filter"]
        cli("data", "filter", "runs.jsonl")
        assert (
            "Content Exists Risk"
            in cli("data", "inject", "safe.jsonl", *model, "--kind", "model_written").err
        )


def test_a_400_that_any_prompt_gets_ends_the_job(cli, tmp_path):
    logs(tmp_path, "failure")
    with ScriptedServer(lambda body: (400, {"error": "no such model"})) as server:
        printed = cli("data", "label", "runs.jsonl", "--model", "m", "--base-url", server.url, code=2)
    assert "no such model" in printed.err and not (tmp_path / "labelled.jsonl").exists()


@pytest.mark.parametrize(("command", "outcome"), [("label", "failure"), ("filter", "success")])
def test_a_model_that_only_thinks_is_reported(cli, tmp_path, command, outcome):
    def answer(body):
        return chat_reply(YES) if body["max_tokens"] > 2000 else chat_reply(None, "length", reasoning="Hm")

    logs(tmp_path, outcome)
    with ScriptedServer(answer) as server:
        arguments = [
            "data",
            command,
            "runs.jsonl",
            "--model",
            "m",
            "--base-url",
            server.url,
            "-o",
            "out.jsonl",
        ]
        assert "--max-answer-tokens" in cli(*arguments, code=2).err
        cli(*arguments, "--max-answer-tokens", 4000)
        assert all(run.label for run in read_runs(tmp_path / "out.jsonl"))
        if command == "filter":
            cli("data", "inject", "out.jsonl", *arguments[3:7], "--max-answer-tokens", 3000)
            assert server.bodies[-1]["max_tokens"] == 3000


def test_an_unreadable_reply_is_asked_for_again(tmp_path):
    replies = iter([chat_reply("Well"), chat_reply('{"pick"', "length"), chat_reply('{"pick": "a"}')])
    with ScriptedServer(lambda body: next(replies)) as server:
        model = ChatModel("m", server.url, tmp_path / "replies.sqlite")
        picks = [model.fill("Pick.", choice_form("pick", ["a", "b"]), 8)[0] for _ in range(4)]
    assert [pick and pick.pick for pick in picks] == [None, None, "a", "a"]
    assert (model.calls, model.unread, model.cut) == (3, 2, 1)
