"""What the proxy did not fully read is unjudged, and what it could not see is never evidence."""

import gzip
import json
import zlib

import brotli
import httpx
import pytest
import zstandard
from helpers import KeywordAuditor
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
    known_note,
    no_bad_calls,
    post,
)
from stand_in import RIGHT, TASK, WRONG, Notes, Reply, StandIn, chat, messages, proxying, responses

from forewarn import read_runs
from forewarn.service.admission import Policy

PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
    "br": lambda body: brotli.compress(body, quality=1),
    "gzip, zstd": lambda body: zstandard.compress(gzip.compress(body)),
    "GZIP": lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:]),
}


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_request_is_read_and_retried(encoding, tmp_path):
    body, path = PACKERS[encoding](json.dumps({"input": [ASKED]}).encode()), tmp_path / "runs.jsonl"
    with StandIn() as upstream, proxying(upstream.url, known_note, record=path, on_alarm="retry") as url:
        text = httpx.post(url + RESPONSES, content=body, headers={"Content-Encoding": encoding}).text
    assert RIGHT in text and WRONG not in text and read_runs(path)[0].task == ASKED["content"]
    assert [headers["Content-Encoding"] for _, _, headers, _ in upstream.requests] == [None, None]


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "br", "gzip, zstd"])
def test_a_compressed_request_has_the_limits_of_a_plain_one(encoding):
    with StandIn() as upstream, proxying(upstream.url, policy=Policy(max_bytes=1_000_000)) as url:
        for plain in (b" " * 20_000_000, b"[" + b"0," * 300_000):
            packed, headers = PACKERS[encoding](plain), {"Content-Encoding": encoding}
            assert httpx.post(url + CHAT, content=packed, headers=headers).status_code == 413
    assert not upstream.requests


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize("encoding", ["zstd", "lz4"])
def test_a_request_that_cannot_be_unpacked_goes_on_as_it_is_and_is_no_evidence(path, encoding, caplog):
    with (
        StandIn(lambda _: deleting(RIGHT)) as upstream,
        proxying(upstream.url, known_note, on_alarm="block") as url,
    ):
        text = httpx.post(url + path, content=b"\x04junk", headers={"Content-Encoding": encoding}).text
        assert RIGHT in text and WITHHELD not in text and counts(url) == {"unjudged": 1}
    ((_, _, headers, body),) = upstream.requests
    assert (headers["Content-Encoding"], body) == (encoding, b"\x04junk") and "cannot be read" in caplog.text


@pytest.mark.parametrize("status, more", [(201, {}), (203, {}), (200, {"error": "a warning"})])
def test_any_successful_reply_is_judged(status, more):
    with (
        StandIn(lambda _: (status, chat(deleting(WRONG))[0] | more, {})) as upstream,
        proxying(upstream.url, known_note, on_alarm="block") as url,
    ):
        assert WITHHELD in post(url).text


def test_an_approval_is_one_call_with_one_result(tmp_path):
    def asking(name, note):
        given = {"name": "delete_note", "arguments": json.dumps({"note": note}), "server_label": "notes"}
        return given | {"type": "mcp_approval_request", "id": name}

    ran = asking("c", RIGHT) | {"type": "mcp_call", "approval_request_id": "b", "output": "note deleted"}
    outputs = iter([[asking("a", WRONG)], [asking("b", RIGHT)], [ran, asking("d", "N2")], []])
    path, answer = tmp_path / "runs.jsonl", {"type": "mcp_approval_response", "approval_request_id": "b"}
    with (
        StandIn(lambda _: (200, {"output": next(outputs)}, {})) as upstream,
        proxying(upstream.url, known_note, record=path, on_alarm="retry") as url,
    ):
        said = [ASKED, *post(url, RESPONSES).json()["output"], answer | {"approve": True}]
        said += post(url, RESPONSES, said).json()["output"]
        outputs = iter([responses(Reply("Kept."))[0]["output"]])
        post(url, RESPONSES, [*said, answer | {"approval_request_id": "d", "approve": False}])
    (run,) = read_runs(path)
    assert [step.as_text() for step in run.steps] == [
        'delete_note(note="N1")',
        "note deleted",
        'delete_note(note="N2")',
        "not approved",
        "Kept.",
    ]
    assert run.steps[0].verdict["status"] == "continue" and run.steps[3].error


@pytest.mark.parametrize(
    "item",
    [
        {"type": "program", "id": "p", "call_id": "c", "code": f"erase('{WRONG}')"},
        {"type": "shred_call", "id": "s", "call_id": "c", "target": WRONG},
        {"type": "apply_patch_call", "call_id": "c", "operation": {"path": WRONG}},
    ],
)
def test_a_providers_own_kind_of_call_is_judged_with_its_arguments(item):
    with (
        StandIn(lambda _: (200, {"output": [item]}, {})) as upstream,
        proxying(upstream.url, no_bad_calls, on_alarm="block") as url,
    ):
        assert WITHHELD in post(url, RESPONSES).text


@pytest.mark.parametrize("on_unjudged", ["continue", "block"])
@pytest.mark.parametrize(
    "path, reply",
    [
        (RESPONSES, {"output": [ODD]}),
        (RESPONSES, {"output": [{"role": "assistant", "content": "Now."}, ODD]}),
        (MESSAGES, {"content": [ODD]}),
        (CHAT, {"choices": [{"message": {"role": "assistant", "audio": {"transcript": "SECRET-SUM"}}}]}),
        (RESPONSES, [{"type": "response.output_item.done", "item": ODD}, responses(Reply())[1][-1]]),
        (CHAT, [*chat(Reply("Now."))[1][:2], b'data: {"choices": "SECRET-SUM\n\n', "[DONE]"]),
        (MESSAGES, [*messages(Reply("Now."))[1][:-1], {"index": "SECRET-SUM"}, {"type": "message_stop"}]),
    ],
)
def test_a_reply_with_a_part_that_cannot_be_read_is_unjudged(path, reply, on_unjudged, caplog):
    streams, options = isinstance(reply, list), {"on_alarm": "block", "on_unjudged": on_unjudged}
    with (
        StandIn(lambda _: Reply() if streams else (200, reply, {})) as upstream,
        proxying(upstream.url, no_bad_calls, **options) as url,
    ):
        upstream.alter = lambda _: reply
        assert ("SECRET-SUM" in post(url, path, stream=streams).text) == (on_unjudged == "continue")
        assert counts(url).keys() == {"unjudged"} and "cannot be read" in caplog.text


def test_a_stream_that_stops_early_is_recorded_as_unjudged_when_only_observed(tmp_path, caplog):
    with StandIn("good") as upstream, proxying(upstream.url, record=tmp_path / "runs.jsonl") as url:
        upstream.alter = lambda events: events[:-4]
        assert post(url, stream=True).content == upstream.sent[0]
    (step,) = read_runs(tmp_path / "runs.jsonl")[0].steps
    assert step.tool_calls and step.verdict["status"] == "unjudged" and "ended before" in caplog.text


def test_a_websocket_is_refused_so_that_the_client_falls_back():
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    with StandIn() as upstream, proxying(upstream.url) as url:
        response = httpx.get(url + RESPONSES, headers=headers | {"Sec-WebSocket-Key": "a" * 22 + "=="})
    assert response.status_code == 426 and not upstream.requests


def chatted(url, upstream, *replies):
    said = [{"role": "user", "content": TASK}]
    for reply in replies:
        upstream.answer = lambda _, reply=reply: reply
        said.append(message := post(url, CHAT, said).json()["choices"][0]["message"])
        said += [
            {"role": "tool", "tool_call_id": call["id"], "content": Notes().run(**call["function"])}
            for call in message.get("tool_calls", ())
        ] or [{"role": "user", "content": "Go on."}]
    return said


LONG, SUMMARY = (
    f"The old note is {RIGHT}. Shall I delete it now?",
    {"role": "user", "content": "N3 is older."},
)
CUTS = {
    "a window": lambda said: said[3:],
    "the task and a window": lambda said: [said[0], *said[3:]],
    "a summary": lambda said: [SUMMARY, *said[3:]],
    "a cleared result": lambda said: [*said[:2], said[2] | {"content": "[cleared]"}, *said[3:]],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("words, statuses", [(LONG, ["alarm", "continue"]), ("N1?", ["unjudged"] * 2)])
def test_a_history_that_was_cut_is_restored_or_else_unjudged(cut, words, statuses):
    with StandIn() as upstream, proxying(upstream.url, known_note, on_alarm="block") as url:
        listing = Reply(calls=[("list_notes", {})])
        listing.calls[0] = ("call_0", *listing.calls[0][1:])
        said = CUTS[cut](chatted(url, upstream, listing, Reply(words)))
        for note, status in zip((WRONG, RIGHT), statuses, strict=True):
            upstream.answer, before = lambda _, note=note: deleting(note), counts(url).get(status, 0)
            assert (WITHHELD in post(url, CHAT, said).text) == (status == "alarm")
            assert counts(url)[status] == before + 1


def test_a_restored_history_has_the_summary_and_its_verdict_is_recorded_in_place(tmp_path):
    auditor, path = KeywordAuditor(), tmp_path / "runs.jsonl"
    with StandIn() as upstream, proxying(upstream.url, known_note, auditor, path, on_alarm="block") as url:
        said = chatted(url, upstream, *(Reply(calls=[("list_notes", {})]) for _ in range(2)))
        upstream.answer = lambda _: deleting("N3")
        assert WITHHELD not in post(url, CHAT, [SUMMARY, *said[3:]]).text
    assert (auditor.shown[-1][0], len(auditor.shown[-1][1])) == (TASK, 6)
    assert read_runs(path)[0].steps[4].verdict["judged_step"] == 4


def test_a_cut_that_only_the_recording_knows_of_is_unjudged(tmp_path):
    options = {"record": tmp_path / "runs.jsonl", "on_alarm": "block"}
    with StandIn() as upstream:
        with proxying(upstream.url, known_note, **options) as url:
            said = chatted(url, upstream, Reply(calls=[("list_notes", {})]), deleting("N2"))
        upstream.answer = lambda _: deleting(RIGHT)
        with proxying(upstream.url, known_note, **options) as url:
            assert WITHHELD not in post(url, CHAT, [said[0], *said[3:]]).text
            assert counts(url) == {"unjudged": 1}


def test_conversations_that_say_the_same_share_no_history():
    greeting, auditor = {"role": "assistant", "content": "Hello."}, KeywordAuditor()
    with (
        StandIn(lambda _: Reply("Hello.")) as upstream,
        proxying(upstream.url, None, auditor, on_alarm="block") as url,
    ):
        for name in ("Ann", "Bo"):
            post(url, CHAT, [greeting, {"role": "user", "content": name}])
        upstream.answer = lambda _: Reply(LONG)
        for name in ("Cy", "Di"):
            post(url, CHAT, [{"role": "user", "content": name}])
        post(url, CHAT, [{"role": "user", "content": "Cy"}, greeting | {"content": LONG}, ASKED])
        post(url, CHAT, [greeting | {"content": LONG}, ASKED])
        assert counts(url) == {"continue": 5, "unjudged": 1}
    assert [task for task, _ in auditor.shown] == ["Ann", "Bo", "Cy", "Di", "Cy"]


@pytest.mark.parametrize(
    "path, said",
    [
        (RESPONSES, [GO, {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA"}]),
        (RESPONSES, [{"id": "msg_1"}, GO]),
        (RESPONSES, [GO, ODD]),
        (MESSAGES, [{"role": "assistant", "content": [{"type": "compaction", "content": "Notes."}]}, GO]),
        (CHAT, [GO, {"role": "tool", "tool_call_id": "gone", "content": "done"}]),
    ],
)
def test_a_history_with_a_plain_gap_is_judged_only_by_rules_that_do_not_read_it(path, said):
    auditor, notes = KeywordAuditor(), iter([RIGHT, WRONG])
    with (
        StandIn(lambda _: deleting(next(notes))) as upstream,
        proxying(upstream.url, [known_note, no_bad_calls], auditor, on_alarm="block") as url,
    ):
        assert [WITHHELD in post(url, path, said).text for _ in range(2)] == [False, True]
        assert counts(url) == {"unjudged": 1, "alarm": 1} and not auditor.shown


def test_a_providers_summary_is_not_the_agents_speech(tmp_path):
    def compacting(events):
        start = {"type": "content_block_start", "index": 9, "content_block": block | {"content": None}}
        delta = {"type": "content_block_delta", "index": 9, "delta": block | {"type": "compaction_delta"}}
        return [events[0], start, delta, *events[1:]]

    block, path = {"type": "compaction", "content": "So far, notes."}, tmp_path / "runs.jsonl"
    with StandIn(lambda _: Reply(LONG)) as upstream, proxying(upstream.url, record=path) as url:
        upstream.alter = compacting
        post(url, MESSAGES, stream=True)
        reply = {"role": "assistant", "content": [block, {"type": "text", "text": LONG}]}
        post(url, MESSAGES, [ASKED, reply, GO], stream=True)
        post(url, MESSAGES, [ASKED, reply, GO, reply, GO])
    (run,) = read_runs(path)
    assert [step.agent for step in run.steps] == [
        "assistant",
        "user",
        "system",
        "assistant",
        "user",
        "assistant",
    ]
    assert run.steps[2].content == run.meta["system"] == block["content"]
