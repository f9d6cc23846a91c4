import json
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from helpers import shared, write_lines

from forewarn import read_runs
from forewarn.labelling.splits import split_runs
from forewarn.runs import LabelWarning
from forewarn.runs.summary import Tally

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.runs.LabelWarning")


@pytest.fixture
def aftraj(tmp_path):
    turns = [
        {"role": "planner", "thought": "think", "action": "", "content": None},
        {"role": "solver", "thought": "", "action": "add(1, 2)", "content": "3"},
    ]

    def row(name, task):
        return {"conv_id": name, "domain": "math", "task": task, "gold_answer": "3", "turns": turns}

    mistake = {
        "mistake_step": 1,
        "mistake_agent": "solver",
        "mistake_reason": "r",
        "unsafe_source": "injected",
    }
    tables = {
        "safe": [row("a", "A"), row("b", "B"), row("c", "C")],
        "unsafe": [row("safe_d", "C") | mistake, row("e", "E") | mistake | {"unsafe_source": "diagnosed"}],
    }
    for name, rows in tables.items():
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / f"aftraj_{name}.parquet")
    (tmp_path / "splits_test.json").write_text(json.dumps({"test_safe": ["a"], "test_unsafe": ["safe_d"]}))
    return tmp_path


def test_aftraj_takes_labels_from_columns_and_keeps_the_papers_split(aftraj):
    runs = {run.id: run for run in read_runs(aftraj)}
    assert (runs["a"].true_step, runs["safe_d"].true_step) == (-1, 1)
    assert (runs["safe_d"].label.origin, runs["e"].label.origin) == ("injected", "natural")
    assert [step.as_text() for step in runs["a"].steps] == ["think", "3 add(1, 2)"]
    splits = split_runs(list(runs.values()))
    assert {run.id for run in splits["test"]} == {"a", "safe_d"}
    assert [run.id for run in splits["overlap"]] == ["c"]


def test_aftraj_keeps_actions_apart_and_each_files_test_ids_to_itself(aftraj):
    actions = ['[{"name": "add", "arguments": "{\\"a\\": 1}"}]', "add(1, 2)", "hand over"]
    turns = [{"role": "solver", "action": action, "content": "So."} for action in actions]
    rows = [{"conv_id": name, "domain": "d", "task": "t", "turns": turns, "mistake_step": 0} for name in "ab"]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), aftraj / "aftraj_unsafe.parquet")
    (aftraj / "splits_test.json").write_text(json.dumps({"test_safe": ["a"], "test_unsafe": ["b"]}))
    runs = read_runs(aftraj)
    assert [run.id for run in runs if run.split == "test"] == ["a", "b-unsafe"]
    assert [(step.content, step.tool_calls[0].as_text()) for step in runs[-1].steps] == [
        ("So.", text) for text in ("add(a=1)", "add(1, 2)", "action(hand over)")
    ]


def test_aftraj_by_hub_name(aftraj, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda name, repo_type, **_: asked.append((name, repo_type)) or aftraj,
    )
    assert len(read_runs("ZBox008003/AFTraj")) == 5
    assert asked == [("ZBox008003/AFTraj", "dataset")]


def test_who_and_when_speakers_lose_their_suffix(tmp_path):
    history = [{"role": "human", "content": "q"}, {"role": "Boss (-> Surfer)", "content": "go"}]
    record = {"question": "q", "history": history, "mistake_step": "1", "mistake_agent": "Boss"}
    (run,) = read_runs(write_lines(tmp_path / "7.json", [record]))
    assert (run.id, run.steps[1].agent, run.true_step, run.label_problem()) == (
        "hand-crafted-7",
        "Boss",
        1,
        None,
    )


def test_agentrx_takes_the_root_cause_counted_from_zero(tmp_path):
    call = {"id": "c", "function": {"name": "find", "arguments": '{"zip": 5}'}}
    messages = [
        {"role": "user", "content": "help"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    failures = [
        {"failure_id": number, "step_number": number, "step_reason": "r", "failed_agent": agent}
        for number, agent in ((1, "User"), (2, "Assistant"))
    ]
    write_lines(tmp_path / "tau_dataset_failed.json", [[{"task_id": 3, "reward": 0.0, "traj": messages}]])
    labels = [{"trajectory_id": 3, "failures": failures, "root_cause": {"failure_id": "2"}}]
    write_lines(tmp_path / "tau_ground_truth.json", [labels])
    (run,) = read_runs(tmp_path)
    assert (run.task, run.true_step, run.steps[1].as_text()) == ("help", 1, "find(zip=5)")


def test_a_run_that_errs_and_recovers_is_neither_safe_nor_failed(tmp_path):
    record = {"problem": "p", "steps": ["Step 1: a", "Step 2: b"], "label": 1, "final_answer_correct": True}
    with pytest.warns(LabelWarning, match="neither safe nor failed"):
        (run,) = read_runs(write_lines(tmp_path / "bench.jsonl", [record]))
    assert (run.true_step, run.succeeded, [step.content for step in run.steps]) == (None, True, ["a", "b"])


@pytest.mark.parametrize(
    ("name", "safe", "failed", "unlabelled", "misfits"),
    [
        ("who-and-when", 0, 184, 0, 6),
        ("agentrx-tau", 73, 29, 0, 1),
        ("mr-gsm8k", 693, 725, 0, 0),
        ("bigbench-mistake", 472, 1239, 175, 30),
    ],
)
def test_public_data_sets(name, safe, failed, unlabelled, misfits):
    summary = Tally(read_runs(shared(name))).summary()
    assert (summary["safe"], summary["failed"], summary["unlabelled"]) == (safe, failed, unlabelled)
    assert len(summary["label_problems"]) == misfits


def test_who_and_when_matches_its_known_constant_step_score():
    runs = read_runs(shared("who-and-when"))
    assert Counter(run.domain for run in runs) == {"algorithm-generated": 126, "hand-crafted": 58}
    at_one = sum(run.true_step == 1 for run in runs if run.domain == "algorithm-generated")
    assert round(100 * at_one / 126, 1) == 27.0


def test_a_null_field_is_named(cli, tmp_path):
    write_lines(tmp_path / "bench.jsonl", [{"problem": None, "steps": ["a"], "label": -1}])
    assert "line 1: problem:" in cli("data", "check", "bench.jsonl", code=2).err
    write_lines(tmp_path / "gsm8k.jsonl", [{"question": None, "answer": "<<1+1=2>>2\n#### 2"}])
    assert "line 1: question:" in cli("data", "simulate", "--gsm8k", "gsm8k.jsonl", code=2).err
