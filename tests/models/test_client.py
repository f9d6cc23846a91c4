import asyncio
import threading
import time

import pytest
from servers import ScriptedServer, chat_reply, dead_address, wait_until

from forewarn import InputError
from forewarn.base.background import wait_for
from forewarn.models import ContextOverflow, ModelFailure
from forewarn.models.client import Client, api_root

HELLO = [{"role": "user", "content": "hello"}]


def chat(url, **options):
    return wait_for(Client(url, **{"backoff": 0.001} | options).chat("m", HELLO, 5))


@pytest.mark.parametrize(
    ("status", "attempts"), [(429, 4), (500, 4), (503, 4), (400, 1), (401, 1), (408, 1), (409, 1)]
)
def test_only_429_and_5xx_are_retried(status, attempts):
    with ScriptedServer(lambda body: (status, {"error": {"message": "no luck"}})) as server:
        with pytest.raises(ModelFailure, match=f"{status}: no luck"):
            chat(server.url)
        assert len(server.bodies) == attempts


def test_pauses_double_and_obey_retry_after(monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr("random.uniform", lambda low, high: low)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: (seconds and pauses.append(seconds), sleep(0))[1])
    replies = iter([(500, {}), (502, {}), (429, {}, {"Retry-After": "7"}), chat_reply("hi")])
    with ScriptedServer(lambda body: next(replies)) as server:
        assert chat(server.url, backoff=1).text == "hi"
    assert pauses == [1, 2, 7]


@pytest.mark.slow
def test_a_timeout_is_not_retried():
    release = threading.Event()
    with ScriptedServer(lambda body: release.wait(30) and {}) as server:
        with pytest.raises(ModelFailure, match="no reply in 2 seconds"):
            chat(server.url, timeout=2)
        release.set()
        assert len(server.bodies) == 1


def test_a_dead_server_is_named():
    with dead_address() as url, pytest.raises(ModelFailure, match=f"cannot reach {url}"):
        chat(url)


@pytest.mark.parametrize(
    "error",
    [{"message": "This model's maximum context length is 8 tokens"}, {"code": "context_length_exceeded"}],
)
def test_overflow_has_its_own_type(error):
    with ScriptedServer(lambda body: (400, {"error": error})) as server, pytest.raises(ContextOverflow):
        chat(server.url)


@pytest.mark.parametrize(
    "reply", [b"<html>", b"", [], {}, {"choices": []}, {"choices": [{}]}, {"choices": [1]}]
)
def test_a_garbled_reply_is_a_model_failure(reply):
    with ScriptedServer(lambda body: reply) as server, pytest.raises(ModelFailure):
        chat(server.url)


def test_concurrency_is_bounded_across_event_loops_and_tokens_add_up():
    release = threading.Event()
    with ScriptedServer(
        lambda body: release.wait(30) and chat_reply(body["messages"][0]["content"])
    ) as server:
        client, texts = Client(server.url, concurrency=3), {}

        async def ask(name):
            calls = (client.chat("m", [{"role": "user", "content": f"{name}{n}"}], 5) for n in range(4))
            texts[name] = [reply.text for reply in await asyncio.gather(*calls)]

        threads = [threading.Thread(target=asyncio.run, args=(ask(name),)) for name in "ab"]
        for thread in threads:
            thread.start()
        wait_until(lambda: len(server.bodies) >= 3)
        time.sleep(0.3)
        assert len(server.bodies) == 3
        release.set()
        for thread in threads:
            thread.join()
    assert texts == {name: [f"{name}{n}" for n in range(4)] for name in "ab"}
    usage = client.usage
    assert (usage.calls, usage.uncached_tokens, usage.cached_tokens, usage.generated_tokens) == (
        8,
        48,
        32,
        24,
    )


def test_a_setting_that_the_model_lacks_is_dropped_once():
    causes = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature'",
    }

    def answer(body):
        unknown = sorted(body.keys() & causes)
        return (400, {"error": {"message": causes[unknown[0]]}}) if unknown else chat_reply("hi")

    with ScriptedServer(answer) as server:
        client = Client(server.url)
        assert [wait_for(client.chat("m", HELLO, 5)).text for _ in range(2)] == ["hi", "hi"]
        assert len(server.bodies) == 4 and server.bodies[-1]["max_completion_tokens"] == 5


def test_the_cap_goes_by_its_older_name_even_after_one_was_too_large():
    def answer(body):
        refusal = {"error": {"message": "max_tokens is too large. This model supports at most 8 tokens"}}
        return (400, refusal) if body.get("max_tokens", 0) > 8 else chat_reply("hi")

    with ScriptedServer(answer) as server:
        client = Client(server.url)
        with pytest.raises(ModelFailure, match="too large"):
            wait_for(client.chat("m", HELLO, 9))
        wait_for(client.chat("m", HELLO, 5))
        assert [body.get("max_tokens") for body in server.bodies] == [9, 5]


def test_keys_go_only_where_they_belong(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with ScriptedServer(lambda body: (401, {"error": {"message": "bad key s3cret"}})) as server:
        with pytest.raises(ModelFailure):
            chat(server.url)
        monkeypatch.setenv("FOREWARN_MODEL_API_KEY", "s3cret\n")
        with pytest.raises(ModelFailure, match=r"bad key \[key\]"):
            chat(server.url)
        assert server.keys == ["Bearer none", "Bearer s3cret"]


@pytest.mark.parametrize(
    "url", ["localhost:8000", "ftp://x", "http://", "http://x:port", "http://a:b@x", "http://x?k=1"]
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(InputError, match="address"):
        api_root(url)
