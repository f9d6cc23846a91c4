"""The queue, on a clock that only the tests move."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from servers import wait_until

from forewarn.base.background import in_thread
from forewarn.base.deadlines import Deadline, until
from forewarn.scorers import turns as module
from forewarn.scorers.turns import Overloaded, Turns


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(module, "time", clock)
    return clock


def run_of(name, steps):
    return [(name, 0), *((number, 1) for number in range(steps))]


def ask(turns, steps, seconds):
    with until(Deadline(seconds)), turns.take(steps):
        return "served"


def queued(turns, steps, seconds):
    before = len(turns._waiting)
    future = in_thread(ask, turns, steps, seconds)
    wait_until(lambda: future.done() or len(turns._waiting) > before)
    return future


@pytest.fixture
def turns(clock):
    """A step takes 100 seconds."""
    with (turns := Turns(1)).take(run_of("first", 1)):
        clock.now += 100
    return turns


def test_what_cannot_be_served_in_time_is_refused_before_it_waits(turns):
    with turns.take(run_of("busy", 1)):
        patient = queued(turns, run_of("a", 1), 480)
        with pytest.raises(Overloaded, match="2 steps are ahead of this one, about 300"):
            ask(turns, run_of("b", 1), 480)
    assert patient.result() == "served"
    assert ask(turns, run_of("alone", 50), 1) == "served"


def test_under_overload_a_run_that_is_followed_goes_before_one_that_fell_behind(turns, clock):
    with turns.take(run_of("busy", 1)):
        behind = queued(turns, run_of("behind", 3), 1600)
        assert not behind.done()
        with pytest.raises(Overloaded):
            ask(turns, run_of("impatient", 1), 10)
        with pytest.raises(Overloaded):
            ask(turns, run_of("also behind", 3), 1600)
        followed = queued(turns, run_of("first", 2), 1600)
        clock.now += 6
        later = queued(turns, run_of("also behind", 3), 1760)
        clock.now += 94
    assert [future.result() for future in (behind, followed, later)] == ["served"] * 3


def test_a_queue_that_proves_slower_than_expected_is_shed_at_once(clock):
    with (turns := Turns(1)).take(run_of("first", 1)):
        waiting = [queued(turns, run_of(name, 1), 250) for name in "abcd"]
        clock.now += 100
    assert [type(future.exception()) for future in waiting] == [type(None)] * 2 + [Overloaded] * 2


def test_a_caller_who_has_left_is_not_served(turns):
    deadline = Deadline(1000)

    def leaving():
        with until(deadline), turns.take(run_of("a", 1)):
            raise AssertionError

    with turns.take(run_of("busy", 1)):
        left = in_thread(leaving)
        wait_until(lambda: turns._waiting)
        deadline.cancel()
        assert isinstance(left.exception(), Overloaded)
    assert not turns.is_busy


def test_a_hosted_models_calls_do_not_wait_for_each_other(clock):
    with (turns := Turns(8, independent=True)).take([], 1):
        clock.now += 100
    with ExitStack() as calls, until(Deadline(120)):
        for _ in range(8):
            calls.enter_context(turns.take([], 1))
        with pytest.raises(Overloaded):
            calls.enter_context(turns.take([], 1))
