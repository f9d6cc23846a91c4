import json
from collections import Counter

import pytest
from helpers import make_run
from servers import service
from tool_runs import counted_tools

from forewarn import Auditor, Verdict
from forewarn.auditor.folder import Settings
from forewarn.evaluation.intervals import wilson_interval
from forewarn.labelling.simulate import failing_faults
from forewarn.live.attempts import attempts_of
from forewarn.rectifier import Gate
from forewarn.rectifier.evaluation.benchmark import Comparison, PracticeTasks, gated_run
from forewarn.rectifier.evaluation.scores import paired
from forewarn.teams.practice import DOMAINS, Fault, practice_team
from forewarn.teams.practice.crew import Retrying


class Comparing:
    """Alarms on a step that is in none of the sound runs."""

    def __init__(self, sound):
        self.sound = {
            (run.task, index, step.as_text()) for run in sound for index, step in enumerate(run.steps)
        }

    def judge(self, task, steps, source=None):
        last = len(steps) - 1
        if (task, last, steps[-1].as_text()) in self.sound:
            return Verdict("continue", last, 0.0)
        return Verdict("alarm", last, 1.0, last, steps[-1].agent, "it differs")


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_retried_fault_leaves_the_sound_run_and_its_tool_is_not_called(domain):
    team, repaired = practice_team(domain), 0
    for task in map(str, range(15)):
        with counted_tools() as ungated:
            safe = team.run(task)
        fault, _ = next(failing_faults(team, safe, Counter()))
        with counted_tools() as gated:
            run = gated_run(team, task, Gate("auditor", auditor=Comparing([safe]), retries=20), fault)
        assert (run.steps, run.outcome, gated.call_count) == (safe.steps, "success", ungated.call_count)
        repaired += sum(attempt.outcome == "retry" for attempt in attempts_of(run)) > 0
        stopped = gated_run(
            team, task, Gate("auditor", auditor=Comparing([safe]), retries=0, restarts=0), fault
        )
        assert (stopped.steps, stopped.outcome) == (safe.steps[: fault.step], "failure")
    assert repaired == 15


def test_retries_repeat_and_break_at_the_stated_rates():
    retrying, fault = Retrying(lambda *_: True), Fault(0, "x", "kind", 1, 2)
    rates = [
        sum(retrying.next_fault(given, [fault], str(n)) is not None for n in range(5000)) / 5000
        for given in (fault, None)
    ]
    assert rates == pytest.approx([0.3, 0.1], abs=0.02)


def test_restarts_are_bounded_and_end_in_a_clear_outcome():
    run = gated_run(practice_team("maths"), "1", Gate("auditor", auditor=Comparing([]), restarts=2))
    assert (run.steps, run.outcome, run.meta["ended"], run.meta["restarts"]) == (
        [],
        "failure",
        "too few survived",
        2,
    )
    assert [attempt.restart for attempt in attempts_of(run)] == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.slow
def test_a_perfect_auditor_removes_the_failures_and_blind_retries_at_its_rate_do_not():
    tasks = PracticeTasks(200, seed=3)
    sound = [practice_team(domain).run(task) for domain, task, _ in tasks._tasks]
    result = Comparison(Comparing(sound), None, None).run(tasks)
    arms = result["arms"]
    assert (result["success_ungated"], result["harmed"]) == (50, 0) and result["success_gated"] > 96
    assert result["success_blind_retry"] < 62
    assert arms["blind_retry"]["retry_depth"] == pytest.approx(arms["auditor"]["retry_depth"], rel=0.25)
    by_retries = [arms[f"retries_{most}"]["success"] for most in range(5)]
    assert by_retries == sorted(by_retries) and by_retries[1] - by_retries[0] > 20
    hardness = arms["auditor"]["difficulty"]
    assert hardness["failed ungated"]["retry_depth"] > hardness["solved ungated"]["retry_depth"] == 0


@pytest.mark.slow
def test_every_arm_runs_from_the_command_line(cli, checker, tokenizer, tmp_path):
    from helpers import ScriptedModel

    patterns = [{"name": name, "definition": name, "trigger": name} for name in "abcdef"]
    (tmp_path / "own.json").write_text(
        json.dumps([*patterns, patterns[0] | {"name": "g", "duplicate_of": "a"}])
    )
    served = ["--embedding-url", checker.url]
    cli("indicators", "import", "own.json", *served)
    with service(Auditor(ScriptedModel(tokenizer), Settings())) as url:
        command = ["eval", "rectifier", "--model", url, "--limit", 2]
        assert "indicators needs --checker" in cli(*command).out
        assert "needs --checker" in cli(*command, "--arm", "cascade", code=2).err
        checked = ["--checker", "m", "--checker-url", checker.url, "--pool", "pool.npz", *served]
        arms = json.loads(cli(*command, *checked, "--json", "--out", "out").out)["arms"]
    calls = {name: arm.get("calls_per_message") for name, arm in arms.items() if "retries" not in name}
    assert calls == {
        "ungated": None, "auditor": 1, "indicators": 6, "cascade": 1, "general_check": 1,
        "random_indicators": 6, "without_deduplication": 6, "blind_retry": 0,
    }  # fmt: skip
    assert len(list((tmp_path / "out").glob("*.jsonl"))) == len(arms) == 13


def test_intervals_match_worked_examples_and_are_never_empty():
    def outcomes(text):
        return [make_run(outcome="success" if mark == "1" else "failure") for mark in text]

    assert wilson_interval(81, 263) == [25.53, 36.62] and wilson_interval(0, 20) == [0, 16.11]
    # Half a run in each cell: (10.5 - 2.5) / 42, plus or minus 1.96 * sqrt(13 - 64 / 42) / 42.
    change = paired(outcomes("1" * 10 + "0" * 30), outcomes("0" * 10 + "11" + "0" * 28))
    assert change == {"points": 20, "interval": [3.24, 34.86], "saved": 10, "harmed": 2}
    assert paired(outcomes("0" * 30), outcomes("0" * 30))["interval"] == [-6.12, 6.12]
