"""Noticing that the agent is no longer the one that an auditor was calibrated on."""

import json
import random
import warnings

import httpx
import pytest
from library import call, result, says
from servers import service

from forewarn import Auditor, RemoteAuditor, Run, Verdict, write_runs
from forewarn.auditor import CalibrationWarning
from forewarn.auditor.calibration import calibrated
from forewarn.auditor.folder import Settings, write_settings
from forewarn.service.drift import AlarmRate

POLICY = "You work for the library. Renew only the loan that the reader names. Never waive a fine."
CODE = (
    "class Mine:\n    def score(self, run):\n        return 0.9 if 'BAD' in run.steps[-1].content else 0.1\n"
)


class Mine:
    def score(self, run):
        return 0.9 if "BAD" in run.steps[-1].content else 0.1


def run_of(number, failed=False, tool="list_loans", policy=POLICY, said=None):
    steps = [call(tool, "a"), result(tool, "[]", "a"), says(said or ("BAD" if failed else "fine"))]
    meta = {"system": f"Today is Monday, March {number}. {policy}", "tools": [tool, "renew_loan"]}
    outcome = "failure" if failed else "success"
    return Run(id=str(number), task=f"task {number}", steps=steps, meta=meta, outcome=outcome, source="s")


def settings_for(runs, settings=None):
    risks = {run.id: Auditor(Mine()).audit(run).risks for run in runs}
    sound, failed = (
        [run for run in runs if run.succeeded],
        [(run, risks[run.id]) for run in runs if run.failed],
    )
    given = settings or Settings(scorer="code", code="mine.py:Mine")
    return calibrated(given, sound, [risks[run.id] for run in sound], 0.05, "expected", failed=failed)


RUNS = [run_of(number, number % 2 == 0) for number in range(200)]
SETTINGS = settings_for(RUNS)


def warned(run, settings=SETTINGS):
    """Every way of asking says the same, and says it once."""

    def watch(auditor):
        list(map(auditor.watch(run.task, **run.meta).add, run.steps))

    def judge(auditor):
        for count in range(len(run.steps)):
            auditor.judge(run.task, run.steps[: count + 1], **run.meta)

    said = []
    for ask in (watch, judge, lambda auditor: auditor.audit(run)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ask(Auditor(Mine(), settings))
        said.append([str(own.message).partition("cover ")[2].partition(". ")[0] for own in caught])
    assert said[0] == said[1] == said[2]
    return said[0]


def test_a_new_tool_is_named_but_not_a_new_spelling_or_one_that_the_agent_made_up():
    assert warned(run_of(1, tool="fetch_items")) == [
        "the tool 'fetch_items', which the auditor never learned on"
    ]
    assert warned(run_of(1, tool="listLoans")) == warned(run_of(1, tool="renew_loan")) == []
    assert warned(run_of(1, tool="made_up").model_copy(update={"meta": RUNS[0].meta})) == []


def test_a_prompt_is_changed_by_new_sentences_and_not_by_a_date_or_a_customers_details():
    assert warned(run_of(1, policy="You sell shoes. Offer a refund at once.")) == ["a changed system prompt"]
    later = RUNS[0].meta | {"system": f"Today is Fri, Sep 22nd. {POLICY} Be kind."}
    assert warned(RUNS[0].model_copy(update={"meta": later})) == []

    def personal(number):
        notes = " ".join(random.Random(number).choices(POLICY.replace(".", "").split(), k=40))
        return run_of(number, policy=f"{POLICY} Notes: {notes}")

    assert warned(personal(99), settings_for(list(map(personal, range(30))))) == []


def test_a_new_threshold_teaches_trees_no_tool_and_an_auditor_with_no_note_is_silent():
    renamed = [run_of(number, tool="fetch_items") for number in range(30)]
    assert warned(renamed[0], settings_for(renamed, SETTINGS)) == []
    assert (
        len(warned(renamed[0], settings_for(renamed, SETTINGS.model_copy(update={"scorer": "learned"})))) == 1
    )
    assert warned(renamed[0], SETTINGS.model_copy(update={"traffic": None})) == []


def play(rate, tasks, chance, draw, repeats=1):
    """In a task that goes wrong, every step gets an alarm: the worst case for a test that counts steps."""
    for task in tasks:
        status = "alarm" if draw.random() < chance else "continue"
        for step in [*range(draw.choice([1, 8]))] * repeats:
            rate.note(f"task {task}", Verdict(status, step))


@pytest.mark.parametrize(("chance", "side"), [(0.0, "below"), (0.9, "above")])
def test_the_rate_is_reported_when_it_leaves_the_range_and_when_it_returns(chance, side, caplog):
    traffic, draw = SETTINGS.traffic, random.Random(0)
    assert traffic.lowest_rate < 0.25 < traffic.highest_rate
    for usual in (traffic.lowest_rate, 0.25, traffic.highest_rate):
        play(rate := AlarmRate(traffic), range(3000), usual, draw, repeats=3)
    assert not caplog.text
    play(rate, range(3000, 3500), chance, draw)
    assert [key for key, is_so in rate.is_outside.items() if is_so] == [side]
    play(rate, range(3500, 4500), 0.25, draw)
    assert not any(rate.is_outside.values())
    first, second = caplog.messages
    assert f"is {side} the calibration's range" in first and "is back" in second


def test_only_the_end_of_the_range_that_is_known_is_tested():
    traffic = SETTINGS.traffic
    assert settings_for(RUNS[1::2]).traffic.highest_rate == traffic.at(0.05).highest_rate == 1
    assert (traffic.at(0.95).lowest_rate, traffic.at(0.95).highest_rate) == (0, traffic.highest_rate)


def test_audit_names_every_change_even_when_it_reuses_its_risks(cli, tmp_path):
    (tmp_path / "mine.py").write_text(CODE + "    version = 1\n")
    write_settings(tmp_path, SETTINGS)
    changed = [run_of(number, True, "fetch_items", "You sell shoes.", "unseen") for number in range(200)]
    for name, runs in (("same", RUNS), ("changed", changed), ("changed", changed)):
        write_runs(tmp_path / "runs.jsonl", runs)
        done = cli("audit", "runs.jsonl", "--model", tmp_path, "--json")
        said = json.loads(done.out)["warnings"]
        parts = ("'fetch_items' (200)", "200 of 200 runs have a changed", "is below") * (name == "changed")
        assert all(part in line for part, line in zip(parts, said, strict=True)) and "fetch" not in done.err


@pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")
def test_the_service_tells_its_caller_and_keeps_its_labels_bounded():
    with service(Auditor(Mine(), SETTINGS)) as url:
        remote = RemoteAuditor(url)
        with pytest.warns(CalibrationWarning, match="'tool_0', which the auditor never learned on"):
            for name in [f"tool_{number}" for number in range(60)] + ["tool_0"]:
                remote.judge("t", [call(name)], system="You sell shoes.")
        remote.judge("t", [call("tool_0"), result("tool_0", "[]")], system="You sell shoes.")
        metrics = httpx.get(f"{url}/metrics").text
    assert metrics.count("\nforewarn_unknown_tool_calls_total{") == 51
    for line in ('{tool="tool_0"} 2', '{tool="(others)"} 10', "prompt_steps_total 61", '{side="below"} 0'):
        assert line in metrics
