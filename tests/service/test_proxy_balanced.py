"""Behind a load balancer, the proxies' recordings import as whole runs, with what was reported of them."""

import csv
import itertools
import random
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from proxy_calls import deleting, no_bad_calls, retrying
from stand_in import NOTES, RIGHT, TASK, WRONG, Notes, Reply, StandIn, listed_first, proxying

from forewarn import read_runs
from forewarn.runs.reports import reviewed_runs


@pytest.fixture(scope="module")
def client():
    with httpx.Client() as client:
        yield client


@contextmanager
def proxies(answer, paths, **options):
    with StandIn(answer) as upstream, ExitStack() as stack:
        yield [stack.enter_context(proxying(upstream.url, record=path, **options)) for path in paths]


@pytest.fixture
def paths(tmp_path):
    return [tmp_path / f"{name}.jsonl" for name in "abc"]


class Talk:
    def __init__(self, client, task=TASK, **headers):
        self._client, self._headers, self.ids = client, headers, []
        self.said = [{"role": "user", "content": task}]

    def turn(self, url, answer="Go on.", window=None):
        sent = {"messages": self.said[-window:] if window else self.said}
        response = self._client.post(f"{url}/v1/chat/completions", json=sent, headers=self._headers)
        self.ids += [response.headers["x-forewarn-run"], response.json()["id"]]
        self.said.append(reply := response.json()["choices"][0]["message"])
        self.said += [
            {"role": "tool", "tool_call_id": call["id"], "content": Notes().run(**call["function"])}
            for call in reply.get("tool_calls", ())
        ] or [{"role": "user", "content": answer}]
        return self

    def report(self, url, index=-1, **fields):
        return self._client.post(
            f"{url}/forewarn/outcomes", json={"id": self.ids[index]} | fields
        ).status_code


@pytest.mark.parametrize("files", ["ab", "abc", "aa"])
@pytest.mark.parametrize("answer", ["good", lambda _: Reply("Tell me more.")], ids=["calls", "words"])
def test_conversations_that_go_to_any_proxy_are_whole_with_their_outcomes(tmp_path, client, files, answer):
    paths, draw = [tmp_path / f"{name}.jsonl" for name in files], random.Random(files)
    talks = {f"Task {number}": Talk(client, f"Task {number}") for number in range(10)}
    with proxies(answer, paths) as urls:
        for talk in draw.sample([*talks.values()] * 4, 40):
            talk.turn(draw.choice(urls))
        for number, talk in enumerate(talks.values()):
            for outcome in (number % 2 == 0, number % 2):
                assert talk.report(draw.choice(urls), draw.randrange(8), outcome=outcome) in (200, 202)
        live = read_runs(*dict.fromkeys(paths))
    runs = read_runs(*dict.fromkeys(reversed(paths)))
    assert sorted(live, key=lambda run: run.id) == sorted(runs, key=lambda run: run.id)
    assert {run.task: run.outcome for run in runs} == dict(
        zip(talks, ["failure", "success"] * 5, strict=True)
    )
    assert len(runs) == 10
    for run in runs:
        own = [(at, step) for at, step in enumerate(run.steps) if step.agent == "assistant"]
        assert [step.reply_id for _, step in own] == talks[run.task].ids[1::2]
        assert all(step.verdict["judged_step"] == at for at, step in own)


@pytest.mark.filterwarnings("ignore:.*reports are skipped")
@pytest.mark.parametrize("seed", range(3))
def test_chats_that_open_alike_keep_their_own_outcomes(paths, client, seed):
    draw, talks = random.Random(seed), {f"I am {number}": Talk(client, "Hi") for number in range(8)}
    with proxies(lambda _: Reply("Hello."), paths[:2], rules=None) as urls:
        for name in draw.sample([*talks] * 3, 24):
            talks[name].turn(draw.choice(urls), name)
        for name, talk in talks.items():
            talk.report(draw.choice(urls), draw.choice([-1, -2]), outcome="pass", group=name)
    runs = read_runs(*paths[:2])
    assert sorted((run.steps[1].content, run.group, len(run.steps)) for run in runs) == [
        (name, name, 5) for name in talks
    ]


def test_runs_of_one_task_are_told_apart_by_their_calls_ids(paths, client):
    draw, talks = random.Random(0), [Talk(client) for _ in range(8)]
    with proxies("good", paths[:2], rules=None) as urls:
        for talk in draw.sample(talks * 3, 24):
            talk.turn(draw.choice(urls))
    replies = [
        [step.reply_id for step in run.steps if step.agent == "assistant"] for run in read_runs(*paths[:2])
    ]
    assert sorted(replies) == sorted(talk.ids[1::2] for talk in talks)


def test_a_client_that_trims_its_history_has_one_run(paths, client):
    with proxies(lambda _: Reply(calls=[("list_notes", {})]), paths[:2], rules=None) as urls:
        talk = Talk(client)
        for url in itertools.islice(itertools.cycle(urls), 6):
            talk.turn(url, window=2)
    (run,) = read_runs(*paths[:2])
    assert run.task == TASK and [step.reply_id for step in run.steps[::2]] == talk.ids[1::2]


def test_a_history_that_the_models_server_keeps_is_joined_by_its_ids(paths, client):
    replies = iter([Reply(calls=[("list_notes", {})]), Reply("Which?"), Reply("Done.")])
    with proxies(lambda _: next(replies), paths[:2], rules=None) as (one, two):

        def say(url, given, before=None):
            sent = {"input": given, "previous_response_id": before and before["id"]}
            return client.post(f"{url}/v1/responses", json=sent).json()

        call = (first := say(one, TASK))["output"][0]["call_id"]
        say(one, RIGHT, say(two, [{"type": "function_call_output", "call_id": call, "output": NOTES}], first))
    (run,) = read_runs(*paths[:2])
    assert [(step.agent, step.content) for step in run.steps[1:]] == [
        ("list_notes", NOTES),
        ("assistant", "Which?"),
        ("user", RIGHT),
        ("assistant", "Done."),
    ]
    assert run.task == TASK and "incomplete" not in run.meta


def test_a_report_whose_run_is_in_no_file_is_kept_and_named(paths, client):
    with proxies("good", paths[:2]) as (one, two):
        Talk(client, "Another").turn(two)
        assert Talk(client).turn(one).report(two, outcome="fail") == 202
    with pytest.warns(UserWarning, match="1 reports are skipped.*all the proxies"):
        assert [run.outcome for run in read_runs(paths[1])] == [None]
    assert [run.outcome for run in read_runs(*paths[:2])] == ["failure", None]


def test_a_sheet_takes_any_pieces_id_a_group_and_a_false_alarm(cli, paths, client):
    with proxies("stubborn", paths[:2]) as (one, two):
        talk = Talk(client).turn(one).turn(two).turn(one)
    cli("data", "sheet", *paths[:2])
    (row,) = csv.DictReader((sheet := paths[0].with_name("outcomes.csv")).read_text("utf-8-sig").splitlines())
    assert row["alarms"].startswith(f"step 2: {WRONG} is no note")
    sheet.write_text(f"id,outcome,group\n{talk.ids[2]},False alarm,007\n")
    cli("data", "import", *paths[:2], "--labels", sheet)
    (run,) = read_runs("runs.jsonl")
    assert (run.group, run.outcome, [len(own.steps) for own in reviewed_runs(run)]) == ("007", None, [3])


def test_a_header_sets_the_group_and_stays_here(paths, client):
    with StandIn("good") as upstream, proxying(upstream.url, record=paths[0]) as url:
        talks = [Talk(client, **{"X-Forewarn-Group": "caf\u00e9".encode()}).turn(url) for _ in range(2)]
        talks[1].report(url, group=12), talks[1].turn(url)
    assert [run.group for run in read_runs(paths[0])] == ["caf\u00e9", "12"]
    assert "x-forewarn-group" not in upstream.requests[0][2]


@pytest.mark.parametrize(
    "fields",
    [
        {"outcome": "pass", "stpe": 1},
        {},
        {"reason": "No."},
        {"step": True},
        {"step": 1.5},
        {"step": -2},
        {"step": 3},
        {"step": 2, "outcome": "pass"},
        {"step": "safe", "outcome": "fail"},
    ],
)
def test_a_report_that_cannot_be_used_is_refused(paths, client, fields):
    with proxies("good", paths[:1]) as (url,):
        assert Talk(client).turn(url).turn(url).report(url, **fields) == 422
    assert "reports" not in paths[0].read_text()


def test_a_later_report_replaces_what_it_contradicts(paths, client):
    with proxies("good", paths[:1]) as (url,):
        talk, seen = Talk(client).turn(url).turn(url), []
        for fields in ({"outcome": "pass"}, {"step": 2, "reason": "Too soon."}, {"outcome": "pass"}):
            assert talk.report(url, **fields) == 200
            seen += [(run.outcome, run.label and run.label.reason) for run in read_runs(paths[0])]
    assert seen == [("success", None), (None, "Too soon."), ("success", None)]


@pytest.mark.parametrize(
    "index, fields, lessons",
    [
        (0, {"outcome": "false alarm"}, [(1, -1), (3, -1)]),
        (3, {"outcome": "false alarm"}, [(3, -1)]),
        (0, {"outcome": "false alarm", "step": 0}, [(1, -1)]),
        (0, {"step": 2}, [(3, 2)]),
    ],
)
def test_a_report_on_a_blocked_reply_is_about_its_draft_and_no_later_one(
    paths, client, index, fields, lessons
):
    with (
        StandIn(lambda _: deleting(WRONG)) as upstream,
        retrying(upstream, listed_first, on_alarm="block", record=paths[0]) as url,
    ):
        talk = Talk(client).turn(url).turn(url)
        assert talk.report(url, index, **fields) == 200
        talk.turn(url)
    (run,) = read_runs(paths[0])
    assert [(len(own.steps), own.label.step) for own in reviewed_runs(run)] == lessons and not run.label
    assert all(WRONG in own.steps[-1].as_text() for own in reviewed_runs(run))


@pytest.mark.parametrize(
    "on_alarm, fields, reviews",
    [("log", {"outcome": "false alarm"}, {2: "sound"}), ("block", {"step": 2}, {2: "wrong"})],
)
@pytest.mark.parametrize("second", [0, 1], ids=["one proxy", "two"])
def test_a_report_means_the_same_if_another_proxy_had_the_alarm(
    paths, client, second, on_alarm, fields, reviews
):
    replies = iter([Reply(calls=[("list_notes", {})]), deleting(WRONG), deleting(RIGHT)])
    with proxies(lambda _: next(replies), paths[:2], rules=no_bad_calls, on_alarm=on_alarm) as urls:
        assert Talk(client).turn(urls[0]).turn(urls[second]).turn(urls[0]).report(urls[0], **fields) == 200
    (run,) = read_runs(*paths[: second + 1])
    (lesson,) = reviewed_runs(run)
    assert {at: step.review for at, step in enumerate(lesson.steps) if hasattr(step, "review")} == reviews
    assert not run.label


@pytest.mark.parametrize(
    "fields, outcome",
    [
        ({"outcome": "fail", "step": 3}, "failure"),
        ({"outcome": "false alarm", "step": 3}, None),
        ({"outcome": "false alarm", "step": 1}, None),
    ],
)
def test_a_step_that_the_run_lacks_is_left_out_of_its_report(paths, client, fields, outcome):
    with proxies("stubborn", paths[:2]) as (one, two):
        Talk(client, "Another").turn(two)
        assert Talk(client).turn(one).turn(one).report(two, group="g", **fields) == 202
    with pytest.warns(UserWarning, match="1 reports have their step left out"):
        run, _ = read_runs(*paths[:2])
    assert (run.outcome, run.group, run.label, list(reviewed_runs(run))) == (outcome, "g", None, [])


@pytest.mark.parametrize("step", [1, 3])
def test_a_sheet_refuses_a_false_alarm_at_a_step_that_no_agent_took(cli, paths, client, step):
    with proxies("stubborn", paths[:1]) as (url,):
        talk = Talk(client).turn(url).turn(url)
    paths[0].with_name("sheet.csv").write_text(f"id,outcome,step\n{talk.ids[0]},false alarm,{step}\n")
    assert "no agent took that step" in cli("data", "import", paths[0], "--labels", "sheet.csv", code=2).err
