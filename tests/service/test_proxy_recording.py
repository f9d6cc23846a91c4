"""The proxy's recording: one run for a conversation, outcomes later, and nothing lost."""

import csv
import errno
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from library import library_runs
from note_agents import openai_chat
from replaying import turns_of
from servers import wait_until
from stand_in import FINAL, NOTES, RIGHT, RULES, TASK, Notes, Reply, StandIn, chat, proxying

from forewarn import InputError, read_runs, write_runs
from forewarn.runs.additions import consolidate
from forewarn.service.proxy import backlog, recorder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recorded.jsonl"


@pytest.fixture
def upstream():
    with StandIn("good") as server:
        yield server


def recording(upstream, path):
    return proxying(upstream.url, rules=None, record=path)


class Talk:
    def __init__(self, task=TASK):
        self.said = [{"role": "user", "content": task}]

    def turn(self, url, **more):
        response = httpx.post(f"{url}/v1/chat/completions", json={"messages": self.said} | more)
        self.run, self.reply_id = response.headers["x-forewarn-run"], response.json()["id"]
        self.said = [*self.said, reply := response.json()["choices"][0]["message"]]
        for call in reply.get("tool_calls", ()):
            result = Notes().run(**call["function"])
            self.said.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return self


def outcome(url, name, value):
    return httpx.post(f"{url}/forewarn/outcomes", json={"id": name, "outcome": value})


def sizes(path):
    return [len(run.steps) for run in read_runs(path)]


@contextmanager
def process(*options):
    command = [sys.executable, "-m", "forewarn", "proxy", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            yield next(line for line in proxy.stderr if "is listening on" in line).split()[-1], proxy
        finally:
            proxy.kill()


def test_identical_conversations_at_once_stay_apart_and_end_as_a_line_each(upstream, path):
    with recording(upstream, path) as url, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda number: openai_chat(url, Notes(), number % 2), range(8))) == {FINAL}
        live = read_runs(path)
    assert read_runs(path) == live and sizes(path) == [6] * 8 and len(path.read_text().splitlines()) == 8
    assert all(run.steps[0].tool_calls[0].id == run.steps[1].tool_call_id for run in live)


def test_conversations_that_differ_only_in_their_prompts_keep_their_runs(upstream, path):
    talks = [Talk(), Talk()]
    upstream.answer = lambda _: Reply("How can I help?")
    with recording(upstream, path) as url:
        for talk, name in zip(talks, ("Ann", "Bo"), strict=True):
            talk.said.insert(0, {"role": "system", "content": f"The customer is {name}."})
        runs = [talk.turn(url).run for talk in talks]
        for talk in talks:
            talk.said.append({"role": "user", "content": "Go on."})
        assert [talk.turn(url).run for talk in talks] == runs
    assert [run.meta["system"] for run in read_runs(path)] == ["The customer is Ann.", "The customer is Bo."]


def test_a_window_that_moves_on_after_an_answer_keeps_its_run(upstream, path):
    with recording(upstream, path) as url:
        talk = Talk().turn(url).turn(url).turn(url)
        talk.said = [*talk.said[3:], {"role": "user", "content": "Thanks."}]
        talk.turn(url)
    assert sizes(path) == [8]


def test_a_key_in_any_providers_header_is_masked(upstream, path):
    key = "an-unusual-providers-key"
    with recording(upstream, path) as url:
        body = {"messages": [{"role": "user", "content": f"Mine is {key}."}]}
        httpx.post(f"{url}/v1/chat/completions", json=body, headers={"X-Other-Api-Key": key})
    assert "Mine is" in path.read_text() and key not in path.read_text()


def test_a_branch_is_a_run_and_a_failed_request_is_not(upstream, path):
    with recording(upstream, path) as url:
        (branch := Talk()).said = (talk := Talk().turn(url)).said
        answer, upstream.answer = upstream.answer, lambda _: (500, {}, {})
        assert httpx.post(f"{url}/v1/chat/completions", json={"messages": talk.said}).status_code == 500
        upstream.answer = answer
        assert talk.turn(url).turn(url).run != branch.turn(url).run
    assert sizes(path) == [6, 3]


def test_a_client_that_trims_its_history_and_changes_its_prompt_keeps_its_run(upstream, path):
    with proxying(upstream.url, record=path) as url:
        talk = Talk().turn(url, system="Be brief.").turn(url, system="Be brief.\nIt is Monday.")
        talk.said = [{"role": "user", "content": "A summary."}, *talk.said[3:]]
        talk.turn(url, tools=[{"name": "undo"}])
    (run,) = read_runs(path)
    assert (run.task, run.meta["system"], len(run.meta["tools"])) == (TASK, "Be brief.\nIt is Monday.", 1)
    assert (run.steps[5].content, run.steps[5].verdict["judged_step"]) == (FINAL, 5)


def test_an_outcome_is_added_by_the_runs_id_or_a_replys(upstream, path, monkeypatch):
    monkeypatch.setattr(recorder, "_NAMES_KEPT", 2)
    with recording(upstream, path) as url:
        talks = [Talk().turn(url).turn(url) for _ in range(3)]
        assert outcome(url, talks[0].reply_id, "pass").json() == {"id": talks[0].run, "outcome": "success"}
        assert outcome(url, talks[1].run, True).is_success and outcome(url, talks[1].run, "FAIL").is_success
        assert [outcome(url, *given).status_code for given in [(RIGHT, 1), (talks[2].run, "maybe")]] == [
            404,
            422,
        ]
        assert [run.outcome for run in read_runs(path)] == ["success", "failure", None]


def test_a_reply_id_that_several_runs_share_is_refused(cli, path):
    with (
        StandIn(lambda _: (200, chat(Reply("Hi."))[0] | {"id": "same"}, {})) as upstream,
        recording(upstream, path) as url,
    ):
        Talk().turn(url), Talk().turn(url)
        assert outcome(url, "same", "pass").status_code == 409
    path.with_name("sheet.csv").write_text("id,outcome\nsame,pass\n")
    assert "several runs" in cli("data", "import", path, "--labels", "sheet.csv", code=2).err


def test_a_spreadsheet_lists_the_runs_as_text_and_takes_their_outcomes(cli, upstream, path):
    with recording(upstream, path) as url:
        talks = [Talk(task).turn(url) for task in ('=HYPERLINK("x")', "Caf\u00e9; a,\nb")]
    cli("data", "sheet", path)
    assert "new file" in cli("data", "sheet", path, code=2).err
    rows = list(csv.reader((sheet := path.with_name("outcomes.csv")).read_text("utf-8-sig").splitlines()))
    assert [row[3] for row in rows] == ["task", '\'=HYPERLINK("x")', "Caf\u00e9; a, b"]
    rows[1][1], rows[2][:2] = "pass", (talks[1].reply_id, "fail")
    with sheet.open("w", encoding="cp1252") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    assert "not read" not in cli("data", "import", path, "--labels", sheet).err
    assert [run.outcome for run in read_runs("runs.jsonl")] == ["success", "failure"]


@pytest.mark.slow
def test_a_killed_proxy_loses_no_reply_and_the_next_goes_on(upstream, path, tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    options = [
        "--upstream",
        upstream.url,
        "--record",
        path,
        "--rules",
        tmp_path / "rules.py",
        "--on-alarm",
        "retry",
    ]
    with process(*options) as (url, proxy):
        openai_chat(url, Notes(), True)
        talk = Talk().turn(url).turn(url)
        proxy.kill()
    assert sizes(path) == [6, 3]
    with path.open("a") as file:
        file.write('{"format": 1, "adds_to": "run-')
    with process(*options) as (url, proxy):
        assert outcome(url, talk.reply_id, "pass").is_success
        talk.turn(url)
        proxy.terminate()
        assert "Traceback" not in proxy.communicate()[1]
    assert [
        (len(run["steps"]), run.get("outcome")) for run in map(json.loads, path.read_text().splitlines())
    ] == [
        (6, None),
        (6, "success"),
    ]


@pytest.fixture
def full_disk(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(backlog, "append_line", refuse)


@pytest.mark.slow
def test_on_a_full_disk_agents_go_on_and_their_runs_wait(upstream, path, tmp_path):
    resource = pytest.importorskip("resource")
    with process("--upstream", upstream.url, "--record", path) as (url, proxy):
        first = Talk().turn(url)
        room = resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 50, room[1]))
        assert openai_chat(url, Notes(), True) == FINAL
        assert outcome(url, first.turn(url).run, "pass").status_code == 507
        assert httpx.get(f"{url}/forewarn/healthz").json()["status"] == "degraded" and sizes(path) == [1]
        resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE, room)
        wait_until(lambda: httpx.get(f"{url}/forewarn/healthz").json()["status"] == "ok")
        assert sizes(path) == [3, 6]


def test_what_still_waits_at_the_end_goes_to_a_spare_file(upstream, path, full_disk, caplog, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(path.parent))
    with recording(upstream, path) as url:
        openai_chat(url, Notes(), False)
    assert sizes(re.search(r"3 lines are in (\S+);", caplog.text)[1]) == [6]


def test_a_reply_with_no_room_to_wait_is_recorded_with_the_next(upstream, path, monkeypatch):
    with recording(upstream, path) as url:
        talk = Talk().turn(url)
        with monkeypatch.context() as patch:
            patch.setattr(backlog, "MOST_CHARACTERS", 0)
            talk.turn(url)
        talk.turn(url)
        assert "forewarn_dropped_lines 1" in httpx.get(f"{url}/forewarn/metrics").text
    assert sizes(path) == [6]


def test_a_conversation_is_written_whole_after_its_file_is_moved_away(upstream, path):
    with recording(upstream, path) as url:
        talk = Talk().turn(url)
        path.rename(path.with_name("old.jsonl"))
        talk.turn(url)
    assert sizes(path) == [3] and read_runs(path)[0].steps[1].content == NOTES


def test_lines_that_do_not_fit_are_reported_and_kept(upstream, path):
    with recording(upstream, path) as url:
        Talk().turn(url).turn(url).turn(url)
        first, second, third = path.read_text().splitlines(keepends=True)
    path.write_text(text := first + third + "my own note\n")
    consolidate(path)
    assert path.read_text() == text
    with pytest.raises(InputError, match=r"line 2: .*an earlier line is missing"):
        path.write_text(first + third), read_runs(path)
    with pytest.warns(UserWarning, match="1 lines are skipped"):
        path.write_text(second + first), read_runs(path)


@pytest.mark.slow
def test_record_learn_and_enforce(cli, path):
    runs, replies = library_runs(), []
    with StandIn(lambda _: (200, {"choices": [{"message": replies.pop()}]}, {})) as upstream:
        with recording(upstream, path) as url, httpx.Client(base_url=url) as client:
            for run in runs:
                for turn in turns_of([run]):
                    replies.append(turn.reply)
                    name = client.post("/v1/chat/completions", json=turn.request).headers["x-forewarn-run"]
                client.post(
                    "/forewarn/outcomes", json={"id": name, "outcome": run.outcome}
                ).raise_for_status()
            cli("learn", path, "--out", "learned")
        with process("--upstream", upstream.url, "--model", "learned/auditor", "--on-alarm", "block") as (
            url,
            _,
        ):
            for fault, is_blocked in ((0, False), (1, True)):
                turn = list(turns_of([runs[30 * fault]]))[1]
                replies.append(turn.reply)
                headers = httpx.post(f"{url}/v1/chat/completions", json=turn.request).headers
                assert (
                    "which is in no message or result" in headers.get("x-forewarn-reason", "")
                ) == is_blocked
    write_runs("few.jsonl", runs[::10])
    options = ["--model", "learned/auditor", "--runs", "few.jsonl", "--streams", 3, "--seconds", 1, "--json"]
    result = json.loads(cli("eval/proxy_speed.py", *options).out)
    assert result["verdicts"]["same_first_alarm_and_reason"] == result["verdicts"]["recorded_runs"] == 12
    assert result["verdicts"]["alarms"] and result["verdicts"]["largest_risk_difference"] == 0
    assert result["streams"]["at_once"] == 3
