import asyncio
import pickle
import threading

import pytest
from helpers import KeywordAuditor, run_script, transcript
from servers import dead_address, service

from forewarn import InputError, Step, read_runs
from forewarn.adapters import Monitor, TeamStopped


def step(text):
    return Step(agent="a", content=text)


@pytest.fixture(params=["sync", "async"])
def review(request):
    if request.param == "sync":
        return lambda recording, text: recording.review(step(text))
    return lambda recording, text: asyncio.run(recording.areview(step(text)))


class HeldAuditor(KeywordAuditor):
    def __init__(self):
        super().__init__()
        self.release = threading.Event()

    def judge(self, task, steps, source=None):
        self.release.wait(60)
        return super().judge(task, steps)


def test_an_alarm_is_logged_and_the_run_is_recorded_with_its_outcome(review, tmp_path, caplog):
    file = tmp_path / "new" / "runs.jsonl"
    monitor = Monitor(KeywordAuditor(), record=file, outcome=lambda run: run.steps[-1].content == "done")
    for last in ("done", "lost \ud83d"):
        with monitor.begin("the task") as recording:
            assert review(recording, "BAD").alarm and not review(recording, last).alarm
    first, second = read_runs(file)
    assert (first.task, first.outcome, second.outcome) == ("the task", "success", "failure")
    assert [step.verdict["status"] for step in first.steps] == ["alarm", "continue"]
    assert "step 0 by 'a' looks wrong" in caplog.text


def test_a_stop_holds_even_if_the_framework_swallows_it(review, stopping):
    with pytest.raises(TeamStopped, match="a bad value") as stop, stopping.begin("t") as recording:
        for text in ("BAD", "fine"):
            with pytest.raises(TeamStopped):
                review(recording, text)
    (run,) = stopping.runs
    assert (transcript(run), run.steps[0].delivered, run.meta["ended"]) == ([("a", "BAD")], False, "stopped")
    assert pickle.loads(pickle.dumps(stop.value)).verdict.step == 0


def decide(alarm):
    return "stop" if alarm.run.steps[-1].content == "very BAD" else None


async def decide_later(alarm):
    return decide(alarm)


@pytest.mark.parametrize("handler", [decide, decide_later])
def test_a_handler_decides(review, handler):
    recording = Monitor(KeywordAuditor(), on_alarm=handler).begin("t")
    assert review(recording, "BAD").alarm
    with pytest.raises(TeamStopped):
        review(recording, "very BAD")


def test_a_dead_slow_or_crashing_auditor_leaves_steps_unjudged(review):
    slow, crashing = HeldAuditor(), KeywordAuditor()
    crashing.shown = None
    with dead_address() as url:
        for auditor, seconds, cause in (
            (url, 30, "cannot reach"),
            (slow, 0.1, "no verdict"),
            (crashing, 30, "failed"),
        ):
            verdict = review(Monitor(auditor, timeout=seconds).begin("t"), "fine")
            assert verdict.status == "unjudged" and cause in verdict.reason
            with pytest.raises(TeamStopped, match="unjudged"):
                review(Monitor(auditor, timeout=seconds, on_unjudged="stop").begin("t"), "fine")
    slow.release.set()


def test_shadow_mode_never_waits_and_bounds_its_backlog(review):
    auditor, alarms = HeldAuditor(), []
    monitor = Monitor(auditor, shadow=True, on_alarm=alarms.append, backlog=3)
    with monitor.begin("t") as recording:
        assert [review(recording, text) for text in ("one", "BAD", "three", "four")] == [None] * 4
    assert not auditor.shown and not monitor.runs and not monitor.flush(0.05)
    auditor.release.set()
    assert monitor.flush()
    assert [step.verdict["status"] for step in monitor.runs[0].steps] == [
        "continue",
        "alarm",
        "continue",
        "unjudged",
    ]
    assert [len(steps) for _, steps in auditor.shown] == [1, 2, 3] and len(alarms[0].run.steps) == 2


def test_exit_waits_for_shadow_verdicts_and_keeps_open_runs(scripted_auditor, tmp_path):
    with service(scripted_auditor) as url:
        script = f"""
import sys
from forewarn import Step
from forewarn.adapters import Monitor
Monitor({url!r}, shadow=True, record="runs.jsonl").begin("t").review(Step(agent="a", content="BAD"))
assert "torch" not in sys.modules
"""
        run_script("-c", script, cwd=tmp_path)
    (run,) = read_runs(tmp_path / "runs.jsonl")
    assert run.steps[0].verdict["status"] == "alarm"
    assert run.meta == {"ended": "interrupted", "auditor": scripted_auditor.version}


def test_a_failing_disk_or_checker_does_not_break_the_team(tmp_path, caplog):
    monitor = Monitor(KeywordAuditor(), record=tmp_path / "runs.jsonl", outcome=lambda run: 1 / 0)
    (tmp_path / "runs.jsonl").unlink()
    (tmp_path / "runs.jsonl").mkdir()
    monitor.begin("t").end()
    assert monitor.runs[0].outcome is None and "only in monitor.runs" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"on_alarm": "halt"},
        {"on_unjudged": "log"},
        {"shadow": True, "on_alarm": "stop"},
        {"record": "."},
        {"timeout": 0},
        {"outcome": decide_later},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Monitor(KeywordAuditor(), **options)


def test_a_failing_handler_holds_the_step_back(review):
    monitor = Monitor(KeywordAuditor(), on_alarm=lambda alarm: 1 / 0)
    with pytest.raises(ZeroDivisionError), monitor.begin("t") as recording:
        review(recording, "BAD")
    assert (monitor.runs[0].steps[0].delivered, monitor.runs[0].meta["ended"]) == (False, "error")


def test_a_team_that_outlives_the_main_thread_is_still_audited(scripted_auditor, tmp_path):
    with service(scripted_auditor) as url:
        script = f"""
import threading
from forewarn import Step
from forewarn.adapters import Monitor
monitor = Monitor({url.replace("127.0.0.1", "localhost")!r})
def team():
    threading.main_thread().join()
    print(monitor.begin("t").review(Step(agent="a", content="BAD")).status)
threading.Thread(target=team).start()
"""
        assert run_script("-c", script, cwd=tmp_path).stdout == "alarm\n"


def test_a_step_that_was_held_back_is_not_read_again(review):
    def refuse(alarm):
        raise ValueError("try again")

    auditor = KeywordAuditor()
    with Monitor(auditor, on_alarm=refuse).begin("t") as recording:
        for text in ("BAD", "still BAD"):
            with pytest.raises(ValueError, match="try again"):
                review(recording, text)
        assert review(recording, "good").judged_step == 2
    assert auditor.shown[-1] == ("t", [("a", "good")])


def test_a_step_cancelled_before_its_verdict_is_not_recorded_as_delivered():
    monitor = Monitor(slow := HeldAuditor())
    with monitor.begin("t") as recording, pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(recording.areview(step("late")), 0.05))
    slow.release.set()
    (late,) = monitor.runs[0].steps
    assert (late.delivered, late.verdict["status"]) == (False, "unjudged")
