"""A retry is a request that the provider accepts, and it leaves a conversation that can go on."""

import json
import random
import re
import time

import httpx
import httpx2
import pytest
from proxy_calls import (
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    WITHHELD,
    drafts,
    items_from,
    no_bad_calls,
    retrying,
)
from stand_in import (
    NOTES,
    RIGHT,
    TASK,
    WRONG,
    Reply,
    StandIn,
    as_bytes,
    chat,
    messages,
    responses,
)

from forewarn import read_runs
from forewarn.service.proxy.apis.base import with_note

SAID = [{"role": "user", "content": f"{TASK} {NOTES}"}]
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def post(url, path, stream=True, timeout=30):
    return httpx.post(url + path, json={"messages": SAID, "input": SAID, "stream": stream}, timeout=timeout)


@pytest.mark.parametrize(
    "given, expected",
    [
        ("system user", "system user+"),
        ("system", "system user+"),
        ("user system", "user+ system"),
        ("user developer system", "user+ developer system"),
        ("user system assistant", "user+ system assistant"),
        ("user assistant system", "user assistant user+ system"),
        ("user assistant tool", "user assistant tool assistant user+"),
        ("user assistant tool system", "user assistant tool assistant user+ system"),
        ("user assistant tool assistant", "user assistant tool assistant user+ assistant"),
        ("user compaction_trigger", "user+ compaction_trigger"),
    ],
)
def test_the_note_keeps_the_order_of_roles(given, expected):
    noted = with_note([{"role": role, "content": "Words."} for role in given.split()], "NOTE")
    assert [item["role"] + "+" * ("NOTE" in item["content"]) for item in noted] == expected.split()


def test_the_note_parts_no_stored_item_from_its_reasoning():
    stored = responses(Reply("Now.", thought="Hm."))[0]["output"]
    assert with_note([*SAID, *stored], "NOTE") == [*SAID, *stored, {"role": "user", "content": "NOTE"}]


@either_way
@pytest.mark.parametrize("text", ["", "Now."])
@pytest.mark.parametrize("gives_feedback", [True, False])
def test_thinking_that_was_signed_after_the_note_does_not_reach_the_client(stream, text, gives_feedback):
    with StandIn(drafts(text)) as upstream, retrying(upstream, gives_feedback=gives_feedback) as url:
        blocks = items_from(url, MESSAGES, stream)[0]["content"]
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    assert thoughts == [f"Is it {WRONG}?"] * bool(stream and text) + [f"Is it {RIGHT}?"] * (
        not gives_feedback
    )
    assert blocks[-1]["input"] == {"note": RIGHT}


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("text, kept", [("", RIGHT), ("Now.", WRONG)])
def test_two_drafts_reasoning_is_never_joined(field, text, kept):
    notes = iter([WRONG, RIGHT])

    def reasoning(events):
        delta = {field: (note := next(notes)), "reasoning_details": [{"index": 0, "signature": note}]}
        return [events[0], events[0] | {"choices": [{"index": 0, "delta": delta}]}, *events[1:]]

    with StandIn(drafts(text)) as upstream, retrying(upstream) as url:
        upstream.alter = reasoning
        (reply,) = items_from(url, CHAT, True)
    assert (reply[field], reply["reasoning_details"][0]["signature"]) == (kept, kept)
    assert RIGHT in str(reply["tool_calls"])


@pytest.mark.parametrize("kind", ["server_tool_use", "mcp_tool_use", "web_search_call", "mcp_call"])
def test_a_withheld_drafts_server_call_does_not_leak(kind):
    call = {"type": kind, "id": "LEAK", "name": "search", "input": {}}
    path = RESPONSES if kind.endswith("call") else MESSAGES
    event = {"type": "content_block_start", "index": 7, "content_block": call}
    event = {"type": "response.output_item.done", "item": call} if path == RESPONSES else event
    with StandIn(drafts("Now.")) as upstream, retrying(upstream) as url:
        upstream.alter = lambda events: [events[0], *[event] * (len(upstream.requests) == 1), *events[1:]]
        text = post(url, path).text
    # A Responses item holds its result, so that tool has run and must not run again.
    assert "LEAK" not in text and (WITHHELD if path == RESPONSES else "delete_note") in text


@pytest.mark.parametrize(
    "path, api, key", [(MESSAGES, messages, "content"), (RESPONSES, responses, "output")]
)
@pytest.mark.parametrize("caller, requests", [("direct", 3), ("program", 1)])
def test_a_call_by_the_models_own_code_is_not_retried(path, api, key, caller, requests):
    reply = api(drafts()(""))[0]
    reply[key][-1]["caller"] = {"type": caller}
    with StandIn(lambda _: (200, reply, {})) as upstream, retrying(upstream) as url:
        assert WITHHELD in post(url, path, False).text and len(upstream.requests) == requests


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.slow
def test_a_stream_is_kept_alive_while_a_call_is_written_judged_and_retried(path):
    def pause(value):
        time.sleep(1.5)
        return value

    def slowly(events):
        yield from events[:-1]
        yield pause(events[-1]) if len(upstream.requests) == 1 else events[-1]

    answer = drafts()
    with (
        StandIn(lambda heard: pause(answer(heard)) if "Draft" in heard else answer(heard)) as upstream,
        retrying(upstream, lambda *given: (found := no_bad_calls(*given)) and pause(found)) as url,
    ):
        upstream.alter = slowly
        text = post(url, path, timeout=1.2).text
    assert "delete_note" in text and WRONG not in text


def test_a_responses_stream_with_no_output_index_is_retried():
    with StandIn(drafts("Now.")) as upstream, retrying(upstream) as url:
        upstream.alter = lambda events: [
            {key: event[key] for key in event.keys() - {"output_index"}} for event in events
        ]
        items = items_from(url, RESPONSES, True)
    assert [json.loads(item["arguments"]) for item in items if "call_id" in item] == [{"note": RIGHT}]


def test_a_chat_stream_with_no_finish_reason_is_judged_and_delivered():
    with StandIn(drafts()) as upstream, retrying(upstream) as url:
        upstream.alter = lambda events: [*events[:-3], events[-2]]
        assert RIGHT in str(items_from(url, CHAT, True)[0]["tool_calls"])


@either_way
@pytest.mark.parametrize("status", [400, 429])
def test_a_refused_retry_is_logged_and_counted_as_blocked(stream, status, caplog):
    answer = drafts()
    with (
        StandIn(lambda heard: (status, {}, {}) if "Draft" in heard else answer(heard)) as upstream,
        retrying(upstream) as url,
    ):
        post(url, CHAT, stream)
        metrics = httpx.get(f"{url}/forewarn/metrics").text
    assert 'total{action="blocked"} 1' in metrics and 'total{action="retried"} 0' in metrics
    assert "the reply is blocked" in caplog.text and "retried" not in caplog.text


def results_for(path, ids):
    if path == MESSAGES:
        blocks = [{"type": "tool_result", "tool_use_id": key, "content": "done"} for key in ids]
        return [{"role": "user", "content": blocks}]
    if path == RESPONSES:
        return [{"type": "function_call_output", "call_id": key, "output": "done"} for key in ids]
    return [{"role": "tool", "tool_call_id": key, "content": "done"} for key in ids]


@either_way
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("on_alarm", ["log", "retry", "block"])
@pytest.mark.slow
def test_each_call_that_reaches_the_client_has_a_verdict_and_is_recorded(path, stream, on_alarm, tmp_path):
    chance, made, received = random.Random(f"{path} {stream} {on_alarm}"), {}, set()

    def answer(heard):
        if "Draft" in heard and chance.random() < 0.15:
            return 400, {}, {}
        notes = chance.choices([RIGHT, "N2", WRONG], [3, 3, 2], k=chance.choice([0, 1, 1, 2, 3]))
        text = chance.choice(["Now.", "Caf\u00e9\n\ndata: {}", *[""] * len(notes)])
        reply = Reply(text, [("delete_note", {"note": note}) for note in notes], chance.choice(["", "Hm."]))
        made.update((key, given["note"]) for key, _, given in reply.calls)
        if stream or chance.random() < 0.5:
            return reply
        return (
            chance.choice([201, 203]),
            {CHAT: chat, RESPONSES: responses, MESSAGES: messages}[path](reply)[0],
            {},
        )

    def oddly(events):
        if path == CHAT:
            events = chance.choice(
                [events, events[:-1], [*events[:-3], events[-2]], [*events[:-3], "[DONE]"]]
            )
        elif path == RESPONSES:
            gone = {chance.choice(["output_index", "item_id", "sequence_number", ""])}
            events = [{key: event[key] for key in event if key not in gone} for event in events]
            events[-1]["response"] = events[-1]["response"] | chance.choice([{}, {"output": []}])
        data = b"".join(as_bytes(event) + b": ping\n\n" * (chance.random() < 0.1) for event in events)
        cuts = sorted(chance.sample(range(1, len(data)), 5))
        return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    recording = tmp_path / "runs.jsonl"
    with (
        StandIn(answer) as upstream,
        retrying(upstream, record=recording, on_alarm=on_alarm) as url,
        httpx2.Client() as client,
    ):
        upstream.alter = oddly
        for number in range(3):
            said = [{"role": "user", "content": f"{TASK} {number}"}]
            for _ in range(5):
                items = items_from(url, path, stream, said, client)
                ids = list(dict.fromkeys(re.findall(r"call_\d{17}", json.dumps(items))))
                received.update(ids)
                said += items + (results_for(path, ids) if ids else [{"role": "user", "content": "Go on."}])
    runs = read_runs(recording)
    steps = [step for run in runs for step in run.steps]
    verdicts = {call.id: step.verdict["status"] for step in steps for call in step.tool_calls}
    assert received == verdicts.keys() and received and len(runs) == 3
    wrong = {verdicts[key] for key in received if made[key] == WRONG}
    assert WRONG in made.values() and wrong == ({"alarm"} if on_alarm == "log" else set())
    assert "unjudged" not in verdicts.values()
