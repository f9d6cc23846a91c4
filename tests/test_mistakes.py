"""What a newcomer passes by mistake either works or is named."""

from importlib import import_module

import pytest
from helpers import KeywordAuditor, make_run

from forewarn import Auditor, InputError
from forewarn.adapters import Monitor
from forewarn.auditor.calibration import calibration_runs
from forewarn.auditor.folder import SETTINGS_FILE, TRAINING_FILE
from forewarn.rectifier import Gate
from forewarn.runs.summary import summary_line

STEP = {"agent": "solver", "content": "fine"}


def test_steps_and_runs_may_be_dictionaries(scripted_auditor):
    gate = Gate("auditor", auditor=KeywordAuditor())
    assert gate.review("Add", [STEP], STEP).outcome == "pass"
    with Monitor(KeywordAuditor()).begin("Add", [STEP]) as recording:
        assert recording.review(STEP).judged_step == 1
    assert scripted_auditor.audit(make_run().model_dump()) == scripted_auditor.audit(make_run())
    for wrong in ("text alone", {"agent": "solver", "text": "misspelt"}):
        with pytest.raises(InputError, match="step 1"):
            gate.review("Add", [STEP], wrong)


@pytest.mark.parametrize("framework", ["ag2", "autogen", "langgraph", "openai_agents"])
def test_an_address_is_no_monitor(framework):
    with pytest.raises(InputError, match="expected a Monitor"):
        import_module(f"forewarn.adapters.{framework}").audited(None, "http://127.0.0.1:8000")


def test_an_address_needs_its_scheme():
    with pytest.raises(InputError, match="write http://localhost:8000"):
        Monitor("localhost:8000")


def test_a_training_run_points_to_its_auditor(tmp_path):
    (tmp_path / "auditor").mkdir()
    for path in (tmp_path / TRAINING_FILE, tmp_path / "auditor" / SETTINGS_FILE):
        path.write_text("{}")
    with pytest.raises(InputError, match=r"give .*auditor$"):
        Auditor.load(tmp_path)


def test_a_missing_outcome_is_told_from_a_missing_label():
    with pytest.raises(InputError, match="1 runs have no outcome"):
        calibration_runs([make_run(fault=None)], 0.05)
    assert "1 of the unlabelled with an outcome" in summary_line([make_run(fault=None, outcome="success")])
    assert "outcome" not in summary_line([make_run(fault=None), make_run()])
