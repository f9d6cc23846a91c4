import json

import pytest
from helpers import ScriptedModel
from library import library_runs
from real_agents import real_agents

from forewarn import Auditor, InputError, write_runs
from forewarn.auditor.folder import Settings
from forewarn.evaluation.predictions import audit_runs
from forewarn.labelling.splits import split_runs
from forewarn.training.recipe import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")

RUNS = library_runs()


@pytest.mark.slow
def test_it_scores_each_test_task_once_and_a_second_call_fits_nothing(cli, tmp_path, monkeypatch):
    write_runs(tmp_path / "data/tau2/runs.jsonl", RUNS)
    printed = cli("eval/real_agents.py", "data").out
    result = json.loads((tmp_path / "runs/real-agents/test.json").read_text())
    trees, any_write = (result["rows"]["tau2"][name] for name in ("trees", "any_write"))
    assert trees["counts"]["runs"] == 48 and trees["by_fault"]["omission"]["counts"]["failed"] == 12
    assert trees["on_time_f1"] > any_write["on_time_f1"] and trees["steps_saved"] > 0
    assert result["means"]["any_write"]["alarms_on_successes"] == 100
    assert "Budget of steps" in printed and "MR-GSM8K is left out" in printed
    monkeypatch.setattr("real_agents.Examples", None)
    again = real_agents(tmp_path / "data", ["tau2"], "test", tmp_path / "runs/real-agents")
    assert again["rows"] == result["rows"] and "from an earlier call" in again["notes"][0]


@pytest.mark.parametrize(
    ("names", "split", "cause"),
    [
        (["tau3"], "test", "no row 'tau3'"),
        (["dylan"], "test", "has no folder dylan"),
        ([], "validation", "only for test tasks"),
        ([], "test", "no finished quickstart in a folder named tau2"),
    ],
)
def test_what_is_missing_is_named_before_any_work(tmp_path, names, split, cause):
    (tmp_path / "tau2").mkdir()
    with pytest.raises(InputError, match=cause):
        real_agents(tmp_path, names, split, tmp_path / "out", tmp_path / "trained")


@pytest.mark.slow
def test_a_trained_model_stands_beside_the_trees_on_its_own_test(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("real_agents.FAR", 0.2)
    write_runs(tmp_path / "tau2/runs.jsonl", RUNS)
    splits = split_runs(RUNS, load_recipe("real").data.shares.model_dump())
    model = Auditor(
        ScriptedModel(tokenizer), Settings(training_tasks=[run.task_hash for run in splits["train"]])
    )
    monkeypatch.setattr(Auditor, "load", lambda _: model)
    audit_runs(model, splits["test"], tmp_path / "trained/tau2/predictions.jsonl")
    result = real_agents(tmp_path, [], "test", tmp_path / "out", tmp_path / "trained")
    alone, trees, cascade = (result["rows"]["tau2"][name] for name in ("model", "trees_beside", "cascade"))
    assert [own["counts"]["runs"] for own in (alone, trees, cascade)] == [len(splits["test"])] * 3
    assert alone["on_time_f1"] == 0 and cascade["on_time_f1"] > 50
    gain = result["cascade_less_trees"]["mean"]["on_time_f1"]
    assert gain == pytest.approx(cascade["on_time_f1"] - trees["on_time_f1"], abs=0.02)
    assert result["model_kept"] == {"tau2": False} and gain == 0
    again = real_agents(tmp_path, [], "test", tmp_path / "out", tmp_path / "trained")
    assert any("tau2: The model is left out" in note for note in again["notes"])
    audit_runs(model, splits["calibration"], tmp_path / "trained/tau2/predictions.jsonl")
    with pytest.raises(InputError, match="tested on other tasks"):
        real_agents(tmp_path, [], "test", tmp_path / "out", tmp_path / "trained")
