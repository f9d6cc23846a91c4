import re
from collections import Counter
from statistics import median

import pytest
from helpers import shared, write_lines
from tool_runs import counted_tools

from forewarn import InputError
from forewarn.evaluation.metrics import summarise
from forewarn.evaluation.rivals import rival_predictions, tfidf
from forewarn.labelling.simulate import gsm8k_tasks, practice_tasks, simulate
from forewarn.scorers.rivals import NewValue
from forewarn.teams import Snapshot, Team
from forewarn.teams.practice import DOMAINS, Fault, gsm8k_team, practice_team
from forewarn.teams.practice.maths import calculator
from forewarn.teams.practice.wording import phrasebook


@pytest.fixture(scope="module")
def runs():
    return simulate(practice_tasks(seed=5), 600)


def test_every_task_gives_a_success_and_a_twin_that_departs_at_the_label(runs):
    assert len(runs) == 1200
    for safe, twin in zip(runs[::2], runs[1::2], strict=True):
        step = twin.fault_step
        assert (safe.outcome, twin.outcome, safe.group) == ("success", "failure", twin.group)
        assert twin.steps[:step] == safe.steps[:step]
        assert twin.steps[step] != safe.steps[step]
        assert twin.label_problem() is None


def test_the_data_is_varied(runs):
    failed = runs[1::2]
    assert {run.domain for run in runs} == set(DOMAINS)
    assert median(len(run.steps) for run in runs) >= 6
    assert len({run.label.fault for run in failed}) >= 6
    positions = Counter(run.fault_step for run in failed)
    assert positions[0] and len(positions) >= 10 and max(positions.values()) < len(failed) / 4


def test_a_third_of_the_faults_misuse_a_value_already_in_the_run(runs):
    def reuses(run):
        earlier = " ".join([run.task, *(step.as_text() for step in run.steps[: run.fault_step])])
        return str(run.meta["wrong"]) in re.findall(r"\w+", earlier)

    assert sum(map(reuses, runs[1::2])) >= 600 / 3


def test_successful_runs_hold_detours_retries_and_new_values(runs):
    texts = [step.content for run in runs[::2] for step in run.steps]
    assert any(text in phrasebook("seen")["detour"] for text in texts)
    assert any(text in phrasebook("seen")["tool.retry"] for text in texts)
    assert summarise(rival_predictions(NewValue(), runs))["far"] > 10


def test_a_faulty_step_looks_ordinary_by_itself(runs):
    assert summarise(tfidf(runs[:700], runs[700:900], runs[900:], 0.05))["exact_f1"] < 20


def test_unseen_wording_shares_nothing():
    seen, unseen = (
        {line for lines in phrasebook(name).values() for line in lines} for name in ("seen", "unseen")
    )
    assert not seen & unseen
    assert len(simulate(practice_tasks(1, wording="unseen"), 20)) == 40


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_snapshot_resumes_in_another_team_without_repeating_tools(domain):
    team = practice_team(domain)
    assert isinstance(team, Team)
    run = team.run("any")
    for step in range(len(run.steps)):
        other = practice_team(domain)
        with counted_tools() as tools:
            assert other.resume(Snapshot.model_validate_json(team.snapshot(step).model_dump_json())) == run
        assert tools.call_count == sum(bool(earlier.tool_calls) for earlier in run.steps[max(0, step - 1) :])
    with pytest.raises(InputError, match="not from"):
        practice_team(domain, "unseen").resume(team.snapshot(1))


def test_the_calculator_executes_nothing():
    assert calculator("(1 + 2) * 7 / 2").text == "10.5"
    assert calculator("100").text == "100"
    assert all(calculator(text).text.startswith("Error") for text in ("__import__('os')", "1/0", "9**9**9"))


def test_a_gsm8k_fault_spreads_through_later_calls(tmp_path):
    solution = "He has 12 pears because 3*4=<<3*4=12>>12.\nThat leaves 12-5=<<12-5=7>>7 pears.\n#### 7"
    records = [
        {"question": "3 bags of 4 pears, 5 eaten?", "answer": solution},
        {"question": "q", "answer": "#### 1"},
    ]
    team, (task,), unusable = gsm8k_team(write_lines(tmp_path / "train.jsonl", records))
    run = team.run(task)
    first = next(index for index, step in enumerate(run.steps) if step.tool_calls)
    assert (run.outcome, unusable, run.steps[first].content) == ("success", 1, "He has _ pears because _.")
    twin = team.resume(team.snapshot(first), Fault(first, "term0", "wrong_operand", "3", "6"))
    assert twin.outcome == "failure"
    assert "19" in twin.steps[-1].content


def test_real_gsm8k_problems_get_all_three_faults():
    runs = simulate(gsm8k_tasks(shared("gsm8k") / "test.jsonl", 0, Counter()), 300)
    kinds = Counter(run.label.fault for run in runs if not run.succeeded)
    assert kinds.keys() == {"wrong_operand", "wrong_operator", "misreported_result"}
    assert min(kinds.values()) > 75
