"""The system prompt and the tools, from the monitor and the gate to their auditor."""

import pytest
from helpers import KeywordAuditor

from forewarn import InputError, Step, read_runs
from forewarn.adapters import Monitor, TeamStopped
from forewarn.live.attempts import Finding
from forewarn.rectifier import Check, Gate
from forewarn.rectifier.inspectors import ByAuditor, ByFunction, Cascade

PAY = {"type": "function", "function": {"name": "pay"}}
TOLD = {"system": "Be brief.", "tools": [PAY]}
GOOD, BAD = Step(agent="a", content="fine"), Step(agent="a", content="BAD")


class Listening(KeywordAuditor):
    told = None

    def judge(self, task, steps, source=None, **told):
        self.told = told
        return super().judge(task, steps)


def plain_inspector(task, steps, draft):
    return Finding(checks=[Check(indicator="own", status="clear")])


def test_they_reach_the_auditor_the_alarm_the_stop_and_the_file(tmp_path):
    alarms, file = [], tmp_path / "runs.jsonl"
    monitor = Monitor(Listening(), on_alarm=lambda alarm: alarms.append(alarm) or "stop", record=file)
    with (
        pytest.raises(TeamStopped) as stop,
        monitor.begin("t", system="Be brief.", tools=["pay"]) as recording,
    ):
        recording.review(BAD)
    assert monitor.auditor.told == alarms[0].run.meta == stop.value.run.meta == TOLD
    assert read_runs(file)[0].meta == TOLD | {"ended": "stopped", "auditor": None}


def test_a_judge_gets_only_the_keywords_that_it_takes():
    class OnlySystem(KeywordAuditor):
        def judge(self, task, steps, source=None, system=None):
            return super().judge(system, steps)

    for auditor, task in ((KeywordAuditor(), "t"), (OnlySystem(), "Be brief.")):
        assert Monitor(auditor, **TOLD).begin("t").review(BAD).alarm
        assert Gate("auditor", auditor=auditor).review("t", [], BAD, **TOLD).outcome == "retry"
        assert [shown for shown, _ in auditor.shown] == [task, task]


def test_a_stated_prompt_stands_and_stated_tools_are_completed(caplog):
    monitor = Monitor(Listening(), system="Be brief.", tools=[{"name": "pay", "writes": True}])
    with monitor.begin("t") as recording:
        recording.brief("Found.", [{"name": "pay", "description": "Pay."}, 7, "look"], agent="a")
        recording.review(GOOD)
    paying = {"function": {"name": "pay", "description": "Pay."}, "annotations": {"readOnlyHint": False}}
    tools = [PAY | paying, {"type": "function", "function": {"name": "look"}}]
    assert monitor.auditor.told == {"system": "Be brief.", "tools": tools}
    assert "1 tool definitions cannot be read" in caplog.text


def test_a_cascade_tells_its_auditor_and_spares_a_plain_inspector():
    gate = Gate(Cascade(ByAuditor(auditor := Listening()), ByFunction(plain_inspector)))
    assert gate.review("t", [], BAD, **TOLD).outcome == "pass" and auditor.told == TOLD
    auditor.told, monitor = None, Monitor(gate=gate)
    with monitor.begin("t", **TOLD) as recording:
        recording.review(recording.rectify(lambda feedback: BAD))
    meta = monitor.runs[0].meta
    assert (
        auditor.told == TOLD == {key: meta[key] for key in TOLD} and meta["attempts"][0]["outcome"] == "pass"
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"system": 7}, "must be text"), ({"tools": 7}, "a list"), ({"tools": [{}]}, "no name")],
)
def test_bad_ones_are_named(given, cause):
    for misuse in (
        lambda: Monitor(KeywordAuditor(), **given),
        lambda: Monitor(KeywordAuditor()).begin("t", **given),
        lambda: Gate(plain_inspector).review("t", [], GOOD, **given),
    ):
        with pytest.raises(InputError, match=cause):
            misuse()
