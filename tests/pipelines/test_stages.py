import json

import pytest
from helpers import make_run, weights

from forewarn import Auditor
from forewarn.base.files.storage import write_models
from forewarn.evaluation.predictions import prediction_for
from forewarn.labelling.splits import SPLITS
from forewarn.pipelines import quickstart
from forewarn.pipelines.evaluate import evaluate

RUNS = [make_run(f"safe{number}", ["fine", "odd"]) for number in range(20)]
RUNS += [make_run(f"failed{number}", ["fine", "BAD"], fault=1) for number in range(20)]


class Keen:
    def __init__(self, word, floor=0.0):
        self.word, self.floor = word, floor

    def score(self, run):
        return 0.99 if run.steps[-1].content == self.word else self.floor


@pytest.mark.parametrize(
    ("first", "second", "kept", "gain"),
    [
        (Keen("BAD"), Keen("odd"), "bppo", -100),
        (Keen("odd"), Keen("BAD", floor=0.9), "grpo", 100),
        (Keen("BAD"), Keen("BAD"), "grpo", 0),
    ],
)
def test_the_better_stage_is_named(monkeypatch, tmp_path, first, second, kept, gain):
    monkeypatch.setattr(Auditor, "load", lambda folder: Auditor({"bppo": first, "grpo": second}[folder.name]))
    found = quickstart.compare_stages(tmp_path / "bppo", tmp_path / "grpo", RUNS, 0.05, tmp_path)
    assert (found["kept"], found["difference"]["on_time_f1"]) == (kept, gain)
    assert json.loads((tmp_path / "stages.json").read_text()) == found
    unlabelled = quickstart.compare_stages(tmp_path / "bppo", tmp_path / "grpo", RUNS[:20], 0.05, tmp_path)
    assert unlabelled["kept"] == "grpo" and "not compared" in unlabelled["note"]


@pytest.mark.slow
def test_the_quickstart_hands_on_the_stage_that_was_kept(recipe, monkeypatch, tmp_path):
    monkeypatch.setattr(quickstart, "compare_stages", lambda *_: {"kept": "bppo", "note": "Stage 1 won."})
    assert "Stage 1 won." in quickstart.quickstart(recipe(), tmp_path)["notes"]
    assert Auditor.load(tmp_path / "auditor").settings.stages == ["bppo"]
    kept, first = weights(tmp_path / "auditor"), weights(tmp_path / "bppo")
    assert all(kept[name].equal(first[name]) for name in first)


def test_a_paired_interval_sees_a_small_steady_gain(cli, tmp_path):
    runs = [make_run(f"r{number}", fault=1) for number in range(200)]
    for name, caught in (("old", 100), ("new", 110)):
        steps = [1] * caught + [None] * (200 - caught)
        write_models(tmp_path / name, map(prediction_for, runs, steps, steps))
    old, new = (json.loads(cli("score", name, "--against", "old", "--json").out) for name in ("old", "new"))
    assert new["intervals"]["on_time_f1"][0] < old["on_time_f1"]
    assert new["difference"]["step_accuracy"] == 5 and new["difference"]["intervals"]["on_time_f1"][0] > 0
    assert old["difference"]["intervals"]["on_time_f1"] == [-1.88, 1.88]
    write_models(tmp_path / "other", [prediction_for(runs[0], 1, 1)])
    assert "differ in their runs" in cli("score", "new", "--against", "other", code=2).err


def test_real_and_simulated_runs_are_scored_apart(scripted_auditor, tmp_path):
    real = [make_run("sound"), make_run("missed", fault=1)]
    simulated = [
        run.model_copy(update={"id": f"s-{run.id}", "source": "simulated/maths"}) for run in real[:1]
    ]
    splits = {name: [] for name in SPLITS}
    notes = evaluate(scripted_auditor, real + simulated, splits, tmp_path)["notes"]
    assert any(note.startswith("2 runs are real: on-time F1 ") for note in notes)
    assert "1 runs are simulated, with injected faults: on-time F1 n/a, FAR 0.00." in notes
