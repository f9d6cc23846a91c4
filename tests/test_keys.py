import pytest
from helpers import KeywordAuditor, make_run

from forewarn import InputError, Step, read_runs
from forewarn.adapters import Monitor
from forewarn.base.user_code import call_named
from forewarn.labelling.splits import SPLITS
from forewarn.pipelines.evaluate import evaluate

KEY = "a-key-of-no-known-shape"


@pytest.fixture(autouse=True)
def key_in_the_environment(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)


def test_a_recording_masks_it_and_nothing_else(tmp_path):
    with Monitor(KeywordAuditor(), record=tmp_path / "runs.jsonl").begin("Buy.") as recording:
        recording.review(Step(agent="buyer", content=f"Use {KEY} and page_token=abc12345678"))
    assert read_runs(tmp_path / "runs.jsonl")[0].steps[0].content == "Use [key] and page_token=abc12345678"


def test_a_report_masks_it(scripted_auditor, tmp_path):
    evaluate(scripted_auditor, [make_run(texts=[f"Use {KEY} now"])], {name: [] for name in SPLITS}, tmp_path)
    assert "Use [SECRET_1] now" in (tmp_path / "report.html").read_text()


def test_an_error_of_the_users_code_masks_it(tmp_path):
    (tmp_path / "mine.py").write_text(f"def team():\n    raise ValueError('refused {KEY}')")
    with pytest.raises(InputError, match=r"refused \[key\]"):
        call_named(f"{tmp_path / 'mine.py'}:team")
