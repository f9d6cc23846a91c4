"""An outcome lands on the conversation that it is about or is refused, with one proxy or several."""

import csv
import random
from contextlib import ExitStack

import httpx
import pytest
from helpers import make_run
from library import call
from stand_in import Reply, StandIn, proxying

from forewarn import read_runs, write_runs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recorded.jsonl"


@pytest.fixture(scope="module")
def client():
    with httpx.Client() as client:
        yield client


@pytest.fixture
def start(path):
    with StandIn(lambda _: Reply("Go on.")) as upstream:
        yield lambda: proxying(upstream.url, rules=None, record=path)


class Chat:
    def __init__(self, client):
        self._client, self.said, self.ids = client, [], []

    def say(self, url, text):
        self.said.append({"role": "user", "content": text})
        response = self._client.post(f"{url}/v1/chat/completions", json={"messages": self.said})
        self.said.append(response.json()["choices"][0]["message"])
        self.ids += [response.headers["x-forewarn-run"], response.json()["id"]]
        return self

    def post(self, url, index, outcome):
        given = {"id": self.ids[index], "outcome": outcome}
        return self._client.post(f"{url}/forewarn/outcomes", json=given).status_code


def outcomes(path):
    return sorted(
        (" ".join(step.content for step in run.steps[1::2]), run.outcome or "") for run in read_runs(path)
    )


@pytest.mark.parametrize("asked", ["the same", "a later one", "one beside it"])
def test_chats_that_open_alike_never_get_each_others_outcome(start, path, client, asked):
    with ExitStack() as stack:
        url = stack.enter_context(start())
        ann, bo, silent = (Chat(client).say(url, "Hi") for _ in range(3))
        ann.say(url, "Ann"), bo.say(url, "Bo"), ann.say(url, "here")
        if asked == "a later one":
            stack.close()
        url = url if asked == "the same" else stack.enter_context(start())
        assert {chat.post(url, index, "pass") for chat in (ann, bo, silent) for index in (0, 1)} == {409}
        assert [ann.post(url, 3, "pass"), bo.post(url, 2, "fail")] == [200, 200]
        live = outcomes(path)
    assert live == outcomes(path) == [("", ""), ("Ann here", "success"), ("Bo", "failure")]
    assert len(path.read_text().splitlines()) == 3 and path.stat().st_mode & 0o777 == 0o600


def test_a_chat_that_is_alone_at_its_opening_keeps_every_id(start, path, client):
    with start() as url:
        for name, outcome in (("Ann", "pass"), ("Bo", "fail")):
            assert Chat(client).say(url, "Hi").say(url, name).post(url, 1, outcome) == 200
    assert outcomes(path) == [("Ann", "success"), ("Bo", "failure")]


def test_a_branch_does_not_take_over_a_chat_that_has_only_opened(start, path, client):
    with start() as url:
        ann = Chat(client).say(url, "Hi").say(url, "Ann").say(url, "here")
        bo, ann.said = Chat(client).say(url, "Hi"), ann.said[:4]
        ann.say(url, "again"), bo.say(url, "Bo").post(url, 1, "fail")
    assert outcomes(path) == [("Ann again", ""), ("Ann here", ""), ("Bo", "failure")]


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_and_across_restarts_an_outcome_is_right_or_refused(start, path, client, seed):
    draw, chats, expected = random.Random(seed), {}, []
    scripts = {f"c{n}": [*["Hi"] * draw.randint(1, 2), *[f"c{n}"] * draw.randint(0, 2)] for n in range(10)}
    left = {name: list(script) for name, script in scripts.items()}
    with ExitStack() as stack:
        url = stack.enter_context(start())
        while left:
            if draw.random() < 0.08:
                stack.close()
                url = stack.enter_context(start())
            if left[name := draw.choice(list(left))]:
                chats.setdefault(name, Chat(client)).say(url, left[name].pop(0))
                continue
            del left[name]
            chat, outcome = chats[name], draw.choice(["success", "failure"])
            statuses = {chat.post(url, index, outcome) for index in range(len(chat.ids))}
            assert statuses <= {200, 409} and (200 in statuses or name not in scripts[name])
            expected += [(" ".join(scripts[name][1:]), outcome)] * (200 in statuses)
    assert [found for found in outcomes(path) if found[1]] == sorted(expected)


def test_a_request_that_names_the_reply_before_leaves_no_doubt(start, path, client):
    with start() as url:

        def say(text, **more):
            return client.post(f"{url}/v1/responses", json={"input": text} | more).json()["id"]

        first = {name: say("Hi") for name in ("pass", "fail")}
        for name, reply in first.items():
            say(name, previous_response_id=reply)
            client.post(f"{url}/forewarn/outcomes", json={"id": reply, "outcome": name}).raise_for_status()
    assert outcomes(path) == [("fail", "failure"), ("pass", "success")]


def test_a_sheet_refuses_such_a_reply_too(cli, start, path, client):
    with start() as url:
        ann, _ = (Chat(client).say(url, "Hi") for _ in range(2))
        ann.say(url, "Ann")
    path.with_name("sheet.csv").write_text(f"id,outcome\n{ann.ids[1]},pass\n")
    assert "several runs" in cli("data", "import", path, "--labels", "sheet.csv", code=2).err


def test_two_proxies_share_a_file_whichever_stops_first(start, path, client):
    with ExitStack() as first:
        one = first.enter_context(start())
        ann = Chat(client).say(one, "Hello").say(one, "Ann")
        with start() as two:
            bo = Chat(client).say(two, "Hey").say(two, "Bo")
            moved = Chat(client)
            moved.said = list(ann.said)
            moved.say(two, "again"), ann.say(one, "here")
            first.close()
            bo.say(two, "here")
            assert [ann.post(two, 1, "pass"), bo.post(two, 1, "fail")] == [200, 200]
    assert outcomes(path) == [("Ann again", ""), ("Ann here", "success"), ("Bo here", "failure")]
    assert len(path.read_text().splitlines()) == 3 and not list(path.parent.glob(".*.writer"))


@pytest.mark.parametrize("reads, size", [(30, 100), (3, 50_000), (3000, 100)])
def test_a_sheet_shows_every_write_and_marks_what_it_cuts(cli, tmp_path, reads, size):
    steps = [*[call("get_order", query="x" * size)] * reads, call("cancel_order", order="A17")]
    write_runs("runs.jsonl", [make_run(steps=steps)])
    cli("data", "sheet", "runs.jsonl")
    (row,) = csv.DictReader((tmp_path / "outcomes.csv").read_text("utf-8-sig").splitlines())
    assert row["writes"] == 'cancel_order(order="A17")' and len(row["calls"]) < 32_767
    assert ("more characters]" in row["calls"]) == (reads * size > 32_000)
    assert row["calls"].endswith(row["writes"]) == (reads < 3000)
