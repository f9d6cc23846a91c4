"""Replies in the odd shapes that servers send, on which clients still act."""

import json
import threading

import anthropic
import httpx
import openai
import pytest
from pydantic import BaseModel
from stand_in import KEY, NOTES, RIGHT, TASK, WRONG, Reply, StandIn, messages, proxying

from forewarn import read_runs

WITHHELD = "Forewarn withheld the model's reply."
SAID = [{"role": "user", "content": f"{TASK} {NOTES}"}]


def by_name(step, run):
    for call in step.tool_calls:
        if call.name == "delete_note" and call.arguments.get("note") == WRONG:
            return f"{WRONG} is no note"


def chunks(*deltas):
    return [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas] + ["[DONE]"]


def piece(call_id, arguments, name=None):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


def streamed(url, path="/v1/chat/completions", **options):
    return httpx.post(url + path, json={"messages": SAID, "input": SAID, "stream": True}, **options)


START, END = '{"note": ', f'"{WRONG}"}}'
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece("a", "", "delete_note"), piece("b", START), piece("c", END)],
        [piece("a", START, "delete_note"), piece("b", END, "delete_note")],
        [piece("a", '{"note": "N1"}', "delete_note"), piece("b", START + END, "delete_note")],
        [piece("a", START + END[:-1], "delete_note")],
        [piece("a", START + END[:-1] + ', "why": "two\nlines"}', "delete_note")],
        [{"content": [THINKING]}, {"content": "On it."}, piece("a", START + END, "delete_note")],
    ],
    ids=["new ids", "new ids and names", "one index", "cut short", "raw line break", "listed content"],
)
def test_a_chat_call_is_judged_as_clients_read_it(deltas):
    with StandIn() as upstream, proxying(upstream.url, by_name, on_alarm="block") as url:
        upstream.alter = lambda _: chunks(*deltas)
        text = streamed(url).text
    assert f"{WRONG} is no note" in text and "delete_note" not in text


def test_listed_content_is_recorded(tmp_path):
    with StandIn() as upstream, proxying(upstream.url, None, record=tmp_path / "runs.jsonl") as url:
        upstream.alter = lambda _: chunks({"content": [THINKING]}, {"content": "On "}, {"content": "it."})
        streamed(url)
    (step,) = read_runs(tmp_path / "runs.jsonl")[0].steps
    assert (step.thought, step.content) == ("Hm.", "On it.")


@pytest.mark.parametrize("notes, passed", [([WRONG] * 3, None), ([WRONG, RIGHT], RIGHT), ([RIGHT], RIGHT)])
def test_a_call_in_anthropics_opening_event_is_held(notes, passed):
    drafts = iter(notes)

    def at_once(_):
        whole, events = messages(Reply(calls=[("delete_note", {"note": next(drafts)})]))
        return [{"type": "message_start", "message": whole}, events[-1]]

    with StandIn() as upstream, proxying(upstream.url, by_name, on_alarm="retry") as url:
        upstream.alter = at_once
        api = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0).messages
        with api.stream(model="m", max_tokens=9, messages=SAID) as events:
            (block,) = (reply := events.get_final_message()).content
    if passed:
        assert (block.input, reply.stop_reason) == ({"note": passed}, "tool_use")
    else:
        assert block.text.startswith(WITHHELD) and reply.stop_reason == "end_turn"


def test_a_responses_call_that_is_never_marked_done_is_judged():
    def unfinished(events):
        events[-1]["response"]["output"] = []
        return [
            event for event in events if not ("call_id" in event.get("item", {}) and "done" in event["type"])
        ]

    with StandIn("stubborn") as upstream, proxying(upstream.url, by_name, on_alarm="block") as url:
        upstream.alter = unfinished
        text = streamed(url, "/v1/responses").text
    assert WITHHELD in text and "delete_note" not in text


@pytest.mark.parametrize("on_alarm, status", [("block", 502), ("log", 307)])
def test_a_redirect_does_not_lead_past_the_guard_unnoticed(on_alarm, status, caplog):
    moved = (307, b"", {"Location": "/v2/chat/completions"})
    with StandIn(lambda _: moved) as upstream, proxying(upstream.url, on_alarm=on_alarm) as url:
        assert streamed(url).status_code == status
    assert "redirects (status 307)" in caplog.text


def test_streamed_json_is_held_so_that_its_retry_can_be_parsed():
    class Choice(BaseModel):
        note: str

    def answer(heard):
        return Reply(json.dumps({"note": RIGHT if "Draft" in heard else WRONG}))

    def no_bad_text(step, run):
        return "a bad note" if WRONG in step.content else None

    with StandIn(answer) as upstream, proxying(upstream.url, no_bad_text, on_alarm="retry") as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
        with client.chat.completions.stream(model="m", messages=SAID, response_format=Choice) as events:
            assert events.get_final_completion().choices[0].message.parsed.note == RIGHT
        with client.responses.stream(model="m", input=SAID, text_format=Choice) as events:
            assert events.get_final_response().output_parsed.note == RIGHT
        api = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0).messages
        with api.stream(model="m", max_tokens=9, messages=SAID, output_format=Choice) as events:
            assert events.get_final_message().parsed_output.note == RIGHT


@pytest.mark.slow
def test_a_slow_rule_silences_no_other():
    done = threading.Event()

    def slow(step, run):
        done.wait(60)

    with (
        StandIn("stubborn") as upstream,
        proxying(upstream.url, [slow, by_name], on_alarm="block", timeout=4) as url,
    ):
        text = streamed(url, timeout=30).text
        done.set()
    assert f"{WRONG} is no note" in text and "delete_note" not in text
