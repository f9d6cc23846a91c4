"""Stored verdicts, and runs whose `meta` is the user's own."""

import json
from dataclasses import asdict

import httpx
import pytest
from helpers import KeywordAuditor, make_run
from servers import service

from forewarn import Verdict, read_runs
from forewarn.adapters import Monitor
from forewarn.checks.runner import check_run
from forewarn.scorers import Evidence

RUN = make_run(texts=["fine", "BAD", "fine"], fault=1)
STEPS = RUN.steps[:2]


def test_a_verdict_is_the_same_from_json_and_a_recording_from_its_file(tmp_path):
    verdict = Verdict("alarm", 1, 0.9, 1, "a", "why", evidence=(Evidence("kind", "text"),))
    stored = json.loads(json.dumps(asdict(verdict)))
    assert Verdict(**stored) == verdict
    del stored["evidence"]
    assert Verdict(**stored).evidence == ()
    monitor = Monitor(KeywordAuditor(), record=tmp_path / "runs.jsonl")
    with monitor.begin("t") as recording:
        recording.review(STEPS[0])
    assert read_runs(tmp_path / "runs.jsonl")[0].steps == monitor.runs[0].steps


@pytest.mark.parametrize(
    ("meta", "readable"),
    [
        ({"system": {"os": "linux"}, "tools": ["pay"]}, {"tools": ["pay"]}),
        ({"system": "Be brief.", "tools": 3}, {"system": "Be brief."}),
        ({"system": [1], "tools": "search, pay"}, {}),
        ({"tools": {"search": 2, "pay": 1}}, {}),
        ({"tools": [None, "pay", {"calls": 2}]}, {"tools": ["pay"]}),
    ],
)
def test_what_cannot_be_read_of_a_runs_meta_is_left_out_with_a_warning(
    meta, readable, scripted_auditor, stream
):
    odd, plain = (RUN.model_copy(update={"meta": given}) for given in (meta, readable))
    for use in (scripted_auditor.audit, lambda run: stream.prompt_for(run, 2), lambda run: [*check_run(run)]):
        with pytest.warns(UserWarning, match=r"meta\.(system|tools)"):
            assert use(odd) == use(plain)


@pytest.mark.filterwarnings("ignore:.*meta")
def test_the_service_takes_a_stored_run_whatever_its_meta(scripted_auditor):
    run = RUN.model_copy(update={"steps": STEPS, "meta": {"system": 3, "tools": [{}]}})
    with service(scripted_auditor) as url:
        assert httpx.post(f"{url}/v1/audit", json=run.model_dump()).json()["alarm"]
