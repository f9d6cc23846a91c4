"""A checker that is at fault is noticed, and can be tested before it gates anyone."""

import json

import pytest
from helpers import make_run
from servers import chat_reply, checking

from forewarn import Step
from forewarn.rectifier import Gate
from forewarn.rectifier.fitness import contradicts
from forewarn.runs import write_runs

GOOD, BAD = Step(agent="solver", content="2 + 3 = 5"), Step(agent="solver", content="2 + 3 = BAD")


def opinion(rationale, flag):
    return lambda body: chat_reply(json.dumps({"rationale": rationale, "flag": flag}))


@pytest.mark.parametrize(
    ("rationale", "stated"),
    [
        ("The draft does not make this error.", False),
        ("The draft doesn’t contain any errors", False),
        ("There is no mistake in the sum.", False),
        ("The draft is correct.", False),
        ("The draft makes this error, since 2 + 3 is 5.", True),
        ("The draft is incorrect: it adds.", True),
        ("The draft does not make this error, but it drops a unit.", None),
        ("The draft is correct about the price and misreads the count.", None),
        ("The draft does not contain the error message that the user asked for.", None),
        ("There is no error handling for an empty list.", None),
        ("It does not make the discount apply.", None),
        ("No errors were found.", False),
        ("It adds. Therefore, the draft makes no such error.", False),
        ("There is no error in the first step. The second step computes 7 x 8 as 54.", None),
        ("The arithmetic has no errors. The draft uses 12 crates where the task says 21.", None),
        ("The draft has no error in its sum. It uses 12 crates.", None),
        ("The draft claims that there are no errors in the log, which shows three failures.", None),
        ("There is no evidence that the draft makes this error.", None),
        ("Nothing suggests the draft is incorrect.", None),
        ("", None),
    ],
)
def test_only_a_plain_statement_contradicts_a_flag(rationale, stated):
    assert [flag for flag in (False, True) if contradicts(rationale, flag)] == (
        [] if stated is None else [not stated]
    )


@pytest.mark.parametrize("on_unjudged", ["continue", "reject"])
def test_a_contradiction_is_unjudged_and_reported_once(checker, caplog, on_unjudged):
    checker.answer = opinion("The draft does not make this error.", True)
    gate = Gate(model="m", base_url=checker.url, on_unjudged=on_unjudged)
    for _ in range(3):
        attempt = gate.review("Add", [], GOOD)
        assert (attempt.outcome, attempt.delivered) == ("unjudged", on_unjudged == "continue")
    assert caplog.text.count("its rationale contradicts its flag of true") == 1


def test_a_checker_that_flags_everything_is_reported_with_its_first_rejection(checker, caplog):
    checker.answer = opinion("Look again.", True)
    gate = Gate(model="m", base_url=checker.url)
    for retries in range(4):
        assert "silence" not in caplog.text
        gate.review("Add", [], GOOD, retries)
    assert "4 of the last 4 drafts were flagged" in caplog.text
    gate.review("Add", [], GOOD, 3)
    assert caplog.text.count("may silence the team") == 1


@pytest.mark.parametrize(("on_unjudged", "warnings"), [("continue", 0), ("reject", 1)])
def test_a_draft_withheld_for_a_broken_checker_is_reported(checker, caplog, on_unjudged, warnings):
    checker.answer = lambda body: chat_reply("Hm.")
    gate = Gate(model="m", base_url=checker.url, on_unjudged=on_unjudged)
    for _ in range(3):
        gate.review("Add", [], GOOD)
    assert caplog.text.count("withheld because it is unjudged: 'the reply could not be read'") == warnings


def test_one_stubborn_mistake_among_sound_drafts_is_no_fault_of_the_checker(checker, caplog):
    gate = Gate(model="m", base_url=checker.url)
    gate.review("Add", [], GOOD)
    assert [gate.review("Add", [], BAD, retries).outcome for retries in range(4)][-1] == "reject"
    assert "silence" not in caplog.text


@pytest.mark.parametrize(
    ("answer", "right", "sound_flagged"), [(checking, 20, 0), (opinion("Hm.", True), 10, 100)]
)
def test_eval_checker_tells_a_good_checker_from_a_useless_one(
    cli, checker, tmp_path, answer, right, sound_flagged
):
    checker.answer = answer
    runs = [make_run(f"bad{n}", (f"one {n}", "BAD", "three"), 1) for n in range(11)]
    write_runs(
        tmp_path / "runs.jsonl", [*runs, *(make_run(f"good{n}", (f"one {n}", "2", "3")) for n in range(10))]
    )
    command = ["eval", "checker", "runs.jsonl", "--model", "m", "--base-url", checker.url]
    found = json.loads(cli(*command, "--json").out)
    assert (found["drafts"], found["right"], found["sound_flagged"]) == (20, right, sound_flagged)
    assert {row["step"] for row in found["checks"]} == {1}
    assert ("do not gate with it" in cli(*command).out) == (right == 10)
    assert "2 drafts are too few" in cli(*command, "--limit", 2).out
    checker.answer = lambda body: (
        (401, {"error": {"message": "no entry"}}) if "BAD" in str(body) else answer(body)
    )
    told = cli(*command, "--cache", "half").out
    assert "10 drafts could not be checked" in told and "no entry" in told and "do not gate" not in told
    checker.answer = lambda body: (401, {"error": {"message": "no entry"}})
    assert "no entry" in cli(*command, "--cache", "new", code=2).err
    write_runs(tmp_path / "runs.jsonl", runs)
    assert "there are 11 and 0" in cli(*command, code=2).err
