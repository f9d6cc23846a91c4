import json
import random
import runpy

import pytest
from helpers import ROOT, KeywordAuditor, make_run, run_script, write_lines

from forewarn import Auditor, InputError, read_runs
from forewarn.debugger import Debugger
from forewarn.debugger.job import load_team
from forewarn.pipelines.loop import recommendation
from forewarn.pipelines.team_runs import Task, gated, read_tasks, recorded
from forewarn.rectifier import Gate
from forewarn.rectifier.evaluation.scores import summary
from forewarn.training.bppo.packing import _differs_by_its_fault

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/freight.py"
freight = runpy.run_path(EXAMPLE)
PAYING = ROOT / "tests/debugger/framework_teams.py"


def freight_tasks(count):
    return [Task(**task) for task in freight["tasks"](count)]


class Rejecting(KeywordAuditor):
    def judge(self, task, steps, source=None):
        marked = steps[-1].model_copy(update={"content": steps[-1].content.replace("Pay 7", "BAD")})
        return super().judge(task, [*steps[:-1], marked])


def test_two_rounds_train_on_their_own_tasks_and_resume_for_nothing(cli, talking_model, tmp_path):
    write_lines(tmp_path / "tasks.jsonl", freight["tasks"](40))
    command = ["loop", "--team", f"{EXAMPLE}:team", "--tasks", "tasks.jsonl", "--model", talking_model]
    command += [
        "--top",
        7,
        "--at-once",
        1,
        "far=0.6",
        "data.shares={calibration: 0.3, test: 0.15}",
        "lora=null",
    ]
    command += ["grpo.max_steps=1", "grpo.batch_size=2", "grpo.samples=2", "limits.answer=8"]
    random.seed(0)
    results = json.loads(cli(*command, "--json").out)
    out = tmp_path / "runs/loop"
    assert results == json.loads((out / "loop.json").read_text()) and results["finished"]
    labels = [row["labels"] for row in results["rounds"]]
    assert 0 == labels[0] < labels[1] < labels[2]
    tasks = {
        name: {run.task for run in read_runs(out / f"round-2/data/{name}.jsonl")}
        for name in ("train", "calibration", "test")
    }
    assert sum(map(len, tasks.values())) == len(set().union(*tasks.values()))
    assert {run.task for run in read_runs(out / "round-2/gated.jsonl")} == tasks["test"]
    assert "--resume" in cli(*command, code=2).err
    assert "rounds was 2, now 1" in cli(*command, "--resume", "--rounds", 1, code=2).err
    (out / "loop.json").unlink()
    assert "Round 2" in cli(*command, "--resume", "--top", 2).out
    # The agents sample, so any run that was played again would show.
    assert json.loads((out / "loop.json").read_text()) == results
    changed = tmp_path / "changed.py"
    changed.write_text(EXAMPLE.read_text().replace("0.1, 0.3", "0, 0"))
    assert "code changed" in cli(*command, "--resume", "--team", f"{changed}:team").out


def test_too_few_tasks_are_refused_before_the_team_runs(cli, talking_model, tmp_path):
    write_lines(tmp_path / "tasks.jsonl", freight["tasks"](20))
    command = ["loop", "--team", f"{EXAMPLE}:team", "--tasks", "tasks.jsonl", "--model", talking_model]
    assert "of which 59 must succeed" in cli(*command, code=2).err
    assert not (tmp_path / "runs").exists()


def test_a_repair_shares_the_failures_steps_up_to_the_fault_and_succeeds(scripted_auditor, tmp_path):
    random.seed(1)
    team, labelled = freight["team"](), 0
    for found in recorded(team, freight_tasks(12), tmp_path, 1, "recording"):
        if found.run.succeeded:
            continue
        result = Debugger(scripted_auditor, top=7, at_once=1).debug(team, found)
        if twin := result.repaired_run():
            step, labelled = result.label.step, labelled + 1
            assert twin.steps[:step] == found.run.steps[:step] and freight["check"](twin)
            assert twin.steps[step].as_text() != found.run.steps[step].as_text()
    assert labelled >= 2


@pytest.mark.parametrize(
    ("repair", "evidence"), [("Take Vega at 15", True), ("I would take Vega, priced at 15", False)]
)
def test_a_reworded_repair_does_not_show_where_the_fault_is(repair, evidence):
    failed = make_run(texts=["Take Vega at 19"], fault=0)
    failed.label.origin = "replay"
    assert _differs_by_its_fault(failed, make_run(texts=[repair]), 0) == evidence


@pytest.mark.parametrize("framework", ["langgraph", "autogen", "ag2"])
def test_each_framework_runs_behind_the_gate(framework, tmp_path, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(calls := tmp_path / "calls"))
    team, tasks = load_team(f"{PAYING}:{framework}"), [Task(task="Buy a lamp.", answer="7")]
    (passed,) = gated(team, tasks, Gate("auditor", auditor=KeywordAuditor()), tmp_path / "a.jsonl", 1)
    assert passed.outcome == "success" and calls.read_text().split().count("planner") == 1
    (held,) = gated(team, tasks, Gate("auditor", auditor=Rejecting()), tmp_path / "b.jsonl", 1)
    assert held.outcome == "failure" and calls.read_text().split().count("planner") > 2


def test_a_team_that_is_down_stops_the_job_and_its_runs_are_repeated(tmp_path, monkeypatch):
    team, tasks = load_team(f"{PAYING}:langgraph"), [Task(task=f"Buy {n}", answer="7") for n in range(6)]
    gate = Gate("auditor", auditor=KeywordAuditor())
    jobs = (
        lambda: [found.run for found in recorded(team, tasks, tmp_path / "checkpoints", 1, "recording")],
        lambda: gated(team, tasks, gate, tmp_path / "gated.jsonl", 1),
    )
    for job in jobs:
        monkeypatch.setenv("CALL_LOG", str(tmp_path / "absent/calls"))
        with pytest.raises(InputError, match="raised 5 times in a row"):
            job()
        monkeypatch.setenv("CALL_LOG", str(tmp_path / "calls"))
        assert [run.outcome for run in job()] == ["success"] * 6


def test_scattered_errors_are_failures_that_no_resume_plays_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(tmp_path / "calls"))
    team, tasks = load_team(f"{PAYING}:langgraph"), [Task(task=f"Buy {n}", answer="7") for n in range(12)]
    make, gate, made = team.make, Gate("auditor", auditor=KeywordAuditor()), []

    def flaky():
        made.append(None)
        if len(made) % 2 == 0:
            raise ConnectionError("refused")
        return make()

    team.make = flaky
    for _ in range(2):
        ungated = [found.run for found in recorded(team, tasks, tmp_path / "checkpoints", 1, "recording")]
        for runs in (ungated, gated(team, tasks, gate, tmp_path / "gated.jsonl", 1)):
            assert (summary(runs)["success"], summary(runs)["errors"]) == (50, 6)
    assert len(made) == 24


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Request,Answer\nAdd,1", "only request, answer"), ("task,answer\n ,1", "line 2: task: it is empty")],
)
def test_a_bad_task_is_named(tmp_path, text, cause):
    (tmp_path / "tasks.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_tasks(tmp_path / "tasks.csv")


@pytest.mark.parametrize("blank", [" \n", None, {}])
def test_a_task_built_in_python_cannot_be_blank(blank):
    with pytest.raises(ValueError, match="it is empty"):
        Task(task=blank)


@pytest.mark.parametrize("title", ["", "Tasks for March,\r\n,\r\n", "Exported\r\nBy,the,depot\r\n"])
def test_tasks_are_read_from_a_spreadsheet_and_a_repeat_counts_once(tmp_path, title):
    (tmp_path / "tasks.csv").write_text(
        title + 'Task,Answer\r\n"Add 1, 2",3\r\n"Add 1, 2",3\r\nAdd 0,0\r\n', "utf-8-sig"
    )
    lines = write_lines(
        tmp_path / "t.jsonl", [{"question": "Add 1, 2", "answer": 3}, {"task": "Add 0", "answer": 0}]
    )
    assert read_tasks(tmp_path / "tasks.csv") == read_tasks(lines)
    assert [task.answer for task in read_tasks(lines)] == ["3", "0"]


def test_with_no_model_the_loop_learns_a_scorer_and_needs_no_torch(cli, tmp_path):
    write_lines(tmp_path / "tasks.jsonl", freight["tasks"](70))
    command = ["loop", "--team", f"{EXAMPLE}:team", "--tasks", "tasks.jsonl", "--rounds", 1, "--at-once", 1]
    command += ["far=0.3", "data.shares={calibration: 0.25, test: 0.15}"]
    assert "no use for bppo.epochs=2" in cli(*command, "bppo.epochs=2", code=2).err
    script = "import atexit, random, sys, forewarn.cli; atexit.register(lambda: print(*sys.modules)); "
    script += "random.seed(0); forewarn.cli.main()"
    imported = run_script("-c", script, *command, cwd=tmp_path).stdout.splitlines()[-1].split()
    assert "lightgbm" in imported and "torch" not in imported
    out = tmp_path / "runs/loop"
    results = json.loads((out / "loop.json").read_text())
    first, last = results["rounds"]
    assert results["finished"] and first["labels"] == 0 < last["labels"]
    assert results["recommendation"]["auditor"] == last["auditor"]
    assert results["blind_retry"]["rejection_rate"] == 0 < results["blind_retry"]["retry_depth"]
    auditor = Auditor.load(last["auditor"])
    tested = read_runs(out / "round-1/gated.jsonl")
    assert auditor.scorer.kind == "learned" and auditor.settings.held_out(tested) == tested
    assert json.loads(cli(*command, "--resume", "--json").out) == results
    assert "Blind retries" in cli(*command, "--resume").out


@pytest.mark.parametrize(
    ("gated_solved", "blind_solved", "unbeaten"),
    [(35, 20, None), (22, 10, "no gate"), (35, 34, "blind retries"), (5, 20, "no gate")],
)
def test_a_gate_is_recommended_only_if_it_beats_both_rivals(gated_solved, blind_solved, unbeaten):
    def solving(count):
        return [make_run(outcome="success" if number < count else "failure") for number in range(40)]

    found = recommendation("folder", solving(gated_solved), solving(20), solving(blind_solved))
    assert found["gate"] == (unbeaten is None) == found["reason"].startswith("The gate helped")
    assert unbeaten is None or f"against {unbeaten}" in found["reason"]
    assert found["against_blind_retry"]["points"] == 2.5 * (gated_solved - blind_solved)
