import asyncio
import threading

import pytest
from helpers import KeywordAuditor

from forewarn import InputError, Step
from forewarn.adapters import Monitor, TeamStopped
from forewarn.base.deadlines import Deadline, current_deadline, seconds_left
from forewarn.live.door import Door, Question
from forewarn.live.enforcement import Enforcement
from forewarn.rectifier import Finding, Gate


@pytest.fixture
def held():
    release = threading.Event()
    yield Question(lambda: release.wait(60) and "done", str)
    release.set()


@pytest.mark.parametrize("way", ["ask", "aask"])
def test_every_failure_is_an_answer_that_names_its_cause(way, held):
    def ask(door, question):
        answer = getattr(door, way)(question)
        return asyncio.run(answer) if way == "aask" else answer

    assert 0 < ask(Door(30), Question(seconds_left, str)) <= 30
    assert "ZeroDivisionError" in ask(Door(), Question(lambda: 1 / 0, str))
    door = Door(0.05, most_calls=1)
    assert ask(door, held) == "there was no verdict in 0.05 seconds"
    assert "overloaded" in ask(door, held), "work that was given up still holds its place"


def test_a_question_that_is_late_for_its_turn_is_never_worked_on(held):
    door, asked = Door(0.05, at_once=1), []
    door.ask(held)
    assert "no verdict" in door.in_turn(Question(lambda: asked.append(1), str), Deadline(0.05)) and not asked


def test_quick_work_is_dropped_once_a_stated_time_has_ended():
    def ask(deadline):
        return asyncio.run(Door().on_loop(Question(current_deadline, str), deadline))

    assert ask(Deadline(0)) == "there was no verdict in 0 seconds"
    assert ask(Deadline(0, stated=False)) is ask(Deadline(30)) is ask(None) is None


def test_a_caller_who_hangs_up_ends_the_deadline(held):
    async def has_left():
        return True

    deadline = Deadline(30, stated=False)
    assert "no verdict" in asyncio.run(Door().aask(held, deadline, has_left)) and deadline.left <= 0


def test_an_alarm_is_retried_and_then_blocked_and_an_unjudged_step_never_retried():
    strict = Enforcement(True, True, retries=1)
    assert [strict.action("alarm", retries) for retries in (0, 1)] == ["retry", "block"]
    assert strict.action("alarm", last=True) == strict.action("unjudged") == "block"
    assert {Enforcement().action(status) for status in ("continue", "alarm", "unjudged")} == {"pass"}


@pytest.mark.parametrize("on_alarm", ["stop", "block", lambda alarm: "stop", lambda alarm: "block"])
def test_block_is_understood_by_the_monitor(on_alarm):
    with pytest.raises(TeamStopped):
        Monitor(KeywordAuditor(), on_alarm=on_alarm).begin("t").review(Step(agent="a", content="BAD"))


def test_block_is_understood_by_the_gate():
    for word in ("reject", "block"):
        gate = Gate(lambda step, run: 1 / 0, on_unjudged=word)
        assert not gate.review("t", [], {"agent": "a", "content": "x"}).delivered
    with pytest.raises(InputError, match="give 'continue' or 'reject'"):
        Gate(lambda step, run: None, on_unjudged="halt")


def test_a_finding_with_no_check_is_unjudged():
    gate = Gate(lambda task, steps, draft: Finding(checks=[]), on_unjudged="reject")
    attempt = gate.review("t", [], {"agent": "a", "content": "x"})
    assert (attempt.outcome, attempt.delivered) == ("unjudged", False)
