"""Less usual servers and clients: none lets a wrong call pass, blocks a right one or moves an outcome."""

import json

import httpx
import pytest
from proxy_calls import (
    ASKED,
    CHAT,
    GO,
    MESSAGES,
    ODD,
    RESPONSES,
    WITHHELD,
    counts,
    deleting,
    drafts,
    items_from,
    known_note,
    post,
    retrying,
)
from stand_in import RIGHT, TASK, WRONG, Reply, StandIn, chat, messages, proxying, responses

from forewarn import Run, Step, ToolCall, read_runs
from forewarn.runs.keys import keys_after
from forewarn.service import memory
from forewarn.service.histories import History


@pytest.mark.parametrize(
    "path, api, key", [(MESSAGES, messages, "content"), (RESPONSES, responses, "output")]
)
@pytest.mark.parametrize("note, status", [(WRONG, "alarm"), (RIGHT, "unjudged")])
def test_a_call_beside_an_unknown_part_is_still_held_to_the_history(path, api, key, note, status):
    reply = api(deleting(note))[0]
    reply[key].insert(0, ODD)
    with (
        StandIn(lambda _: (200, reply, {})) as upstream,
        proxying(upstream.url, known_note, on_alarm="block") as url,
    ):
        assert (WITHHELD in post(url, path).text) == (note == WRONG) and counts(url) == {status: 1}


def test_unknown_items_are_recorded_and_what_they_give_is_known(tmp_path):
    path, given = tmp_path / "runs.jsonl", {"type": "wire_money_result", "id": "w", "receipt": "N77"}
    replies = iter([(200, {"output": [ODD]}, {}), deleting("N77")])
    with (
        StandIn(lambda _: next(replies)) as upstream,
        proxying(upstream.url, known_note, record=path, on_alarm="block") as url,
    ):
        post(url, RESPONSES)
        assert WITHHELD not in post(url, RESPONSES, [ASKED, ODD, given]).text
    ((odd, result, call),) = (run.steps for run in read_runs(path))
    assert (json.loads(odd.content), json.loads(result.content)) == (ODD, given)
    assert (odd.verdict["status"], call.verdict["status"]) == ("unjudged", "continue")


def test_streamed_audio_is_unjudged():
    with StandIn(lambda _: Reply("Now.")) as upstream, proxying(upstream.url, on_alarm="block") as url:
        heard = {"choices": [{"delta": {"audio": {"transcript": "Sold."}}}]}
        upstream.alter = lambda events: [heard, *events]
        assert "Sold." in post(url, stream=True).text and counts(url) == {"unjudged": 1}


def test_a_chat_stream_that_simply_stops_after_a_whole_call_is_judged_and_delivered():
    with StandIn(drafts("Now.")) as upstream, retrying(upstream) as url:
        upstream.alter = lambda events: events[:-3]
        (call,) = items_from(url, CHAT, True)[0]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"note": RIGHT}


@pytest.mark.parametrize("field", ["output_index", "sequence_number"])
def test_a_responses_stream_with_null_numbers_is_retried(field):
    with StandIn(drafts("Now.")) as upstream, retrying(upstream) as url:
        upstream.alter = lambda events: [event | {field: None} for event in events]
        items = items_from(url, RESPONSES, True)
    assert [json.loads(item["arguments"]) for item in items if "call_id" in item] == [{"note": RIGHT}]


def test_a_retry_that_cannot_be_joined_to_the_stream_ends_it_with_an_error():
    with StandIn(drafts("Now.")) as upstream, retrying(upstream) as url:
        upstream.alter = lambda events: [{"type": "message_start"}] * (len(upstream.requests) - 1) + events
        text = post(url, MESSAGES, stream=True).text
    assert "event: error" in text and "delete_note" not in text


def test_an_approval_that_the_final_list_leaves_out_is_judged():
    item = {"type": "mcp_approval_request", "id": "a", "name": "delete_note", "arguments": {"note": WRONG}}
    final = responses(Reply("Now.", thought="Hm."))[1][-1]
    with StandIn() as upstream, proxying(upstream.url, known_note, on_alarm="block") as url:
        upstream.alter = lambda _: [{"type": "response.output_item.done", "item": item}, final]
        text = post(url, RESPONSES, stream=True).text
    assert WITHHELD in text and "mcp_approval_request" not in text


def history(run):
    size = sum(700 + len(step.as_text()) for step in run.steps)
    return History([], [], run, "", keys_after(run.task, run.steps), "", size)


def calling(call_id, note):
    return Step(agent="assistant", tool_calls=[ToolCall(id=call_id, name="get", arguments={"note": note})])


@pytest.mark.parametrize("call_id", ["call_0", "functions.get:0000"])
def test_a_counted_call_id_makes_no_other_history_look_cut(call_id):
    known = memory.Memory()
    known.keep(history(run := Run(id="a", task="Ann's", steps=[])), run, [calling(call_id, "A")], "")
    steps = [calling(call_id, "B"), Step(agent="get", content="found", tool_call_id=call_id)]
    assert known.recall(history(sent := Run(id="b", task="Bo's", steps=steps)), "") == (sent, "")


def grown(known, name, turns, size):
    run = Run(id=name, task=name, steps=[])
    for turn in range(turns):
        known.keep(history(run), run, [step := calling(f"{name}{turn:020}", "x" * size)], "")
        run.steps += [step, Step(agent="user", content="Go on.")]
    return history(run.model_copy(update={"task": "", "steps": run.steps[-2:]}))


def test_a_long_conversation_does_not_crowd_out_the_others_and_arguments_count(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_BYTES", 1_000_000)
    short = grown(known := memory.Memory(), "short", 2, 10)
    long = grown(known, "long", 100, 10)
    assert [known.recall(sent, "")[0].task for sent in (short, long)] == ["short", "long"]
    assert known.recall(grown(known, "wordy", 2, 600_000), "")[1] == memory.CUT


@pytest.mark.parametrize("by", ["words", "previous_response_id", "a counted call id"])
def test_asking_again_does_not_take_over_a_chat_that_opened_alike(by, tmp_path):
    path, is_call = tmp_path / "runs.jsonl", by == "a counted call id"

    def answer(heard):
        reply = Reply(calls=[("list_notes", {})]) if is_call and "Ann" not in heard else Reply("Hello.")
        reply.calls = [("functions.list_notes:0", *call[1:]) for call in reply.calls]
        return reply

    with StandIn(answer) as upstream, proxying(upstream.url, None, record=path) as url:
        first = post(url, RESPONSES, [hi := {"role": "user", "content": "Hi"}]).json()
        result = {"type": "function_call_output", "call_id": "functions.list_notes:0", "output": "Ann"}
        said, more = [hi, *first["output"], result if is_call else hi | {"content": "Ann"}], {}
        if by == "previous_response_id":
            said, more = said[-1:], {by: first["id"]}
        post(url, RESPONSES, said, **more)
        lone = post(url, RESPONSES, [hi | {"content": TASK} if is_call else hi]).json()["id"]
        post(url, RESPONSES, said, **more)
        status = httpx.post(f"{url}/forewarn/outcomes", json={"id": lone, "outcome": "fail"}).status_code
    failed = [len(run.steps) for run in read_runs(path) if run.outcome]
    assert (status, failed) == ((409, []) if by == "words" else (200, [1]))


def test_an_id_that_two_proxies_have_each_seen_once_is_refused(tmp_path):
    path, reply = tmp_path / "runs.jsonl", chat(Reply("Hello."))[0] | {"id": "chatcmpl-123"}
    with (
        StandIn(lambda _: (200, reply, {})) as upstream,
        proxying(upstream.url, None, record=path) as one,
        proxying(upstream.url, None, record=path) as two,
    ):
        post(one), post(two, CHAT, [GO])
        given = {"id": reply["id"], "outcome": "fail"}
        assert httpx.post(f"{one}/forewarn/outcomes", json=given).status_code == 409
