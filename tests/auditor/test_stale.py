"""Stored risks are reused exactly when they still hold, and a folder that has lost a part says so."""

import json
import shutil

import pytest
import torch
from helpers import make_run, weights
from safetensors.torch import save_file
from servers import ScriptedServer

from forewarn import Auditor, InputError
from forewarn.auditor.folder import Settings
from forewarn.evaluation.predictions import audit_runs
from forewarn.pipelines.calibrate import calibrate
from forewarn.router.config import JudgeConfig
from forewarn.router.judges import PromptedJudge, load_judge
from forewarn.scorers import Score, Scorer
from forewarn.training.bppo.train import train_bppo

SAFE = [make_run(f"r{number}", [f"step {number}", "done"]) for number in range(12)]


@pytest.fixture
def adapter(recipe, tiny_model, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    return train_bppo(recipe(f"model={base}", "bppo.max_steps=1"), tmp_path / "adapter")


def other_weights(folder):
    torch.manual_seed(1)
    return {name: value + 0.05 * torch.randn_like(value) for name, value in weights(folder).items()}


@pytest.mark.slow
def test_new_base_weights_give_a_new_calibration(adapter, recipe, tmp_path):
    calibrate(adapter, SAFE, 0.25)
    loaded = Auditor.load(adapter)
    save_file(other_weights(tmp_path / "base"), tmp_path / "base/model.safetensors", {"format": "pt"})
    assert not loaded.scorer.reuses_risks
    threshold = calibrate(adapter, SAFE, 0.25).threshold
    fresh = Auditor.load(adapter)
    assert threshold == pytest.approx(max(max(fresh.audit(run).risks) for run in SAFE))


@pytest.mark.parametrize("change", ["pytorch_model.bin", "config.json"])
def test_any_changed_file_gives_new_risks(tiny_model, tmp_path, change):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    torch.save(weights(tiny_model), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (before,) = audit_runs(Auditor.load(folder), SAFE[:1], tmp_path / "out.jsonl")
    if change == "config.json":
        (folder / change).write_text(
            json.dumps(json.loads((folder / change).read_text()) | {"rms_norm_eps": 0.5})
        )
    else:
        torch.save(other_weights(tiny_model), folder / change)
    (after,) = audit_runs(Auditor.load(folder), SAFE[:1], tmp_path / "out.jsonl")
    assert before.risks != after.risks == Auditor.load(folder).audit(SAFE[0]).risks


class Counting(Scorer):
    version, calls = "1", 0

    def score(self, run):
        self.calls += 1
        risk = float(run.steps[-1].content)
        return Score(risk, explain=lambda reasons: Score(risk, "why" * reasons, step=0))


@pytest.mark.parametrize("stops", [False, True])
def test_a_new_threshold_or_reasons_score_only_the_new_alarms(tmp_path, stops):
    runs = [make_run(str(peak), ["0.1", str(peak), "0.2", "0.1"]) for peak in (0.3, 0.6, 0.9)]
    (scorer := Counting()).stops_at_alarm = stops

    def calls(threshold, reasons=False):
        auditor, before = Auditor(scorer, Settings(threshold=threshold)), scorer.calls
        found, spent = audit_runs(auditor, runs, tmp_path / "out.jsonl", reasons), scorer.calls - before
        assert found == audit_runs(auditor, runs, tmp_path / f"fresh-{threshold}-{reasons}.jsonl", reasons)
        return spent

    assert calls(0.95) == 12
    assert [calls(0.8), calls(0.4), calls(0.4, reasons=True), calls(0.7, reasons=True)] == [
        1,
        1,
        2,
        4 * stops,
    ]


@pytest.mark.slow
def test_calibrating_keeps_the_users_edits_to_the_card(adapter, caplog):
    card = adapter / "README.md"
    card.write_text(card.read_text().replace("# Forewarn auditor", "# Our auditor\n\nAsk Zoë first."))
    for far in (0.25, 0.5):
        settings = calibrate(adapter, SAFE, far)
        assert card.read_text() == settings.card().replace(
            "# Forewarn auditor", "# Our auditor\n\nAsk Zoë first."
        )
    card.write_bytes(b"All mine, \xe9.")
    calibrate(adapter, SAFE, 0.25)
    assert card.read_bytes() == b"All mine, \xe9." and "should now say" in caplog.text


def test_a_folder_that_lost_a_part_names_it(adapter, tiny_model, tmp_path, caplog):
    copy = shutil.copytree(adapter / "checkpoint-1", tmp_path / "copy")
    (adapter / "checkpoint-1/README.md").unlink()
    for folder in (copy, adapter / "checkpoint-1"):
        (folder / "forewarn.json").unlink()
        with pytest.raises(InputError, match=r"has no forewarn\.json"):
            Auditor.load(folder)
    Auditor.load(tiny_model)
    assert "audits as an untrained model" in caplog.text
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"adapter for the model in .*base, which is not there"):
        Auditor.load(adapter)


@pytest.mark.parametrize(
    ("typed", "served"), [("models/jugde", None), ("./jugde", "judge"), ("a/b/c", "judge")]
)
def test_a_mistyped_judge_is_not_taken_for_a_prompted_one(tmp_path, monkeypatch, typed, served):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with ScriptedServer(None, [{"id": "judge"}]) as server:
        config = JudgeConfig(model="judge", base_url=server.url, served_name=served)
        assert isinstance(load_judge(config), PromptedJudge)
        with pytest.raises(InputError, match="does not exist"):
            load_judge(config.replaced(typed))
