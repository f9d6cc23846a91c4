import warnings

import pytest
from library import library_runs

from forewarn import Auditor, write_runs
from forewarn.auditor import CalibrationWarning
from forewarn.checks.fingerprint import code_lines

SOURCE = '''"""Loops."""
import re

def check(step):
    # Why.
    return len(step) > 3
'''


def test_only_a_change_to_the_code_counts():
    reworded = SOURCE.replace("Loops.", "Repeats,\\nover two lines.").replace("Why.", "Because.")
    assert code_lines(reworded.replace("import re", "import os\n")) == code_lines(SOURCE)
    assert code_lines(SOURCE.replace("> 3", "> 4")) != code_lines(SOURCE)


def test_a_model_of_other_checks_judges_and_warns_until_it_is_calibrated(cli, monkeypatch):
    write_runs("logs.jsonl", runs := library_runs())
    cli("learn", "logs.jsonl")
    with warnings.catch_warnings(action="error"):
        before = Auditor.load("runs/learned/auditor")
    version = before.risk_version
    monkeypatch.setattr("forewarn.auditor.folder.checks_fingerprint", lambda: "later")
    with pytest.warns(CalibrationWarning, match="learn or calibrate it again"):
        after = Auditor.load("runs/learned/auditor")
    assert after.audit(runs[0]).risks == before.audit(runs[0]).risks and after.risk_version != version
    cli("calibrate", "runs/learned/test.jsonl", "--model", "runs/learned/auditor", "--far", "30%")
    with warnings.catch_warnings(action="error"):
        assert Auditor.load("runs/learned/auditor").settings.checks == "later"
