import json

import pytest
from helpers import ScriptedModel, make_run

from forewarn import Auditor, InputError
from forewarn.auditor.folder import Settings
from forewarn.base.files.storage import exclusive
from forewarn.evaluation.predictions import audit_runs, read_predictions
from forewarn.labelling.splits import SPLITS
from forewarn.pipelines.evaluate import evaluate

RUNS = [make_run(str(number), ["fine", "BAD"], fault=1) for number in range(5)]


def test_an_interrupted_audit_resumes_and_reuses_only_what_still_holds(tokenizer, tmp_path, monkeypatch):
    model, output = ScriptedModel(tokenizer), tmp_path / "predictions.jsonl"
    auditor = Auditor(model, Settings(), "scripted")
    whole = auditor.audit

    def interrupted(run, **options):
        if run.id == "3":
            raise KeyboardInterrupt
        return whole(run, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(auditor, "audit", interrupted)
        audit_runs(auditor, RUNS, output)
    assert not output.exists()
    with (tmp_path / "predictions.jsonl.partial").open("a") as journal:
        journal.write('{"conv_id": "3", "dom')
    assert audit_runs(auditor, RUNS, output) == read_predictions(output)
    assert model.passes == 5
    audit_runs(auditor, [*RUNS[:4], make_run("4", ["changed"])], output)
    assert model.passes == 6
    stricter = audit_runs(Auditor(model, Settings(threshold=0.999), "scripted"), RUNS, output)
    assert not any(prediction.alarm for prediction in stricter)


def test_two_audits_cannot_share_an_output(tokenizer, tmp_path):
    with exclusive(tmp_path / "p"), pytest.raises(InputError, match="another command"):
        audit_runs(Auditor(ScriptedModel(tokenizer), Settings()), RUNS, tmp_path / "p")


def test_the_report_is_one_file_in_which_text_stays_text(tokenizer, tmp_path):
    markup = "<script>alert(1)</script>"
    runs = [
        make_run(markup, [f"BAD {markup}"], fault=0, domain=markup),
        make_run("safe"),
        make_run("x", ["CRASH"]),
    ]
    auditor = Auditor(ScriptedModel(tokenizer, f" here|a|{markup}"), Settings())
    scores = evaluate(auditor, runs, {name: [] for name in SPLITS}, tmp_path, reasons=True)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and 'src="http' not in page
    assert "no other rates to show" in page and "1 unjudged" in page and "not calibrated" in page
    assert json.loads((tmp_path / "metrics.json").read_text())["exact_f1"] == scores["exact_f1"] == 100
