"""A user's own scorer: what it is shown, how it may fail, and its folder."""

import json
import shutil

import httpx
import numpy as np
import pytest
from helpers import make_run, run_script
from servers import ScriptedServer, service

from forewarn import Auditor, InputError, RemoteAuditor, Step, Verdict, write_runs
from forewarn.auditor import CalibrationWarning
from forewarn.auditor.folder import Settings, read_settings, write_settings
from forewarn.evaluation.predictions import audit_runs
from forewarn.scorers import Score, Scorer

CODE = """
from forewarn import Verdict

class Mine:
    def score(self, run):
        return 0.4 if "BAD" in run.steps[-1].content else 0.2

class Judge:
    def judge(self, task, steps, source=None):
        bad = "BAD" in steps[-1].content
        return Verdict("alarm" if bad else "continue", len(steps) - 1, 0.4 if bad else 0.2)
"""
SOUND = [make_run(str(number)) for number in range(19)]
FAILED = make_run("failed", ["fine", "BAD", "fine"], fault=1)


class Plain:
    def __init__(self, score):
        self.score = score


class Subclassed(Scorer):
    def __init__(self, score):
        self._score = score

    def score(self, run):
        return self._score(run)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    write_runs(tmp_path / "sound.jsonl", SOUND)
    write_runs(tmp_path / "test.jsonl", [FAILED, make_run("safe")])


@pytest.fixture
def folder(cli, files, tmp_path):
    cli("calibrate", "sound.jsonl", "--model", "mine.py:Mine", "--out", "mine", "--promise", "expected")
    return tmp_path / "mine"


def test_a_scorer_is_shown_only_what_the_agent_saw():
    shown = []
    auditor = Auditor(Plain(lambda run: shown.append(run.model_dump(exclude_defaults=True)) or 0))
    step = Step(agent="a", content="x", reward=1, tool_calls=[{"name": "pay", "is_correct": False}])
    meta = {"system": "s", "reference": "secret"}
    run = make_run(task="t", steps=[step], outcome="success", group="g", source="log", domain="d", meta=meta)
    auditor.audit(run)
    auditor.judge("t", [step], system="s", source="log")
    auditor.watch("t", system="s").add(step)
    with service(auditor) as url:
        httpx.post(f"{url}/v1/audit", json=run.model_dump())
    read = {"agent": "a", "content": "x", "tool_calls": [{"name": "pay"}]}
    seen = {"id": "run", "task": "t", "steps": [read], "meta": {"system": "s"}}
    assert shown == [seen] * 4


@pytest.mark.parametrize("kind", [Plain, Subclassed])
@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: float("nan"), "returned nan"),
        (lambda: Score(1.5), "returned 1.5"),
        (lambda: None, "returned NoneType"),
        (lambda: "0.3", "returned str"),
        (lambda: Score(0.3, evidence=("text",)), "not a tuple of Evidence"),
        (lambda: Score(None, "the database is down"), "the database is down"),
    ],
)
def test_a_failure_leaves_that_step_alone_unjudged(kind, fail, cause):
    auditor = Auditor(kind(lambda run: fail() if run.steps[-1].content == "BAD" else np.float32(0.25)))
    audit, watch = auditor.audit(FAILED), auditor.watch("t")
    live = [watch.add(step) for step in FAILED.steps]
    assert json.dumps(audit.risks) == json.dumps([verdict.risk for verdict in live]) == "[0.25, null, 0.25]"
    assert audit.status == live[1].status == "unjudged" and cause in audit.failure
    assert audit.failure == live[1].reason == auditor.judge("t", FAILED.steps[:2]).reason


@pytest.mark.parametrize("kind", [Plain, Subclassed])
@pytest.mark.parametrize(("version", "second"), [(None, 0.2), ("1", 0.1)])
def test_risks_are_reused_only_under_a_version(kind, version, second, tmp_path):
    risks = iter([0.1, 0.2])
    scorer = kind(lambda run: next(risks))
    if version:
        scorer.version = version
    auditor, runs = Auditor(scorer), [make_run(texts=["one"])]
    assert [audit_runs(auditor, runs, tmp_path / "p")[0].risks for _ in range(2)] == [[0.1], [second]]


def test_a_free_reason_is_kept_without_being_asked_for(tmp_path):
    (prediction,) = audit_runs(Plain(lambda run: Score(0.9, "why", step=7)), [FAILED], tmp_path / "p")
    assert (prediction.reason, prediction.pred_step) == ("why", 0)


def test_a_judge_decides_until_it_is_given_a_threshold():
    class Wary:
        def judge(self, task, steps, source):
            return Verdict("alarm", len(steps) - 1, 0.3)

    assert Auditor(Wary()).judge("t", FAILED.steps).alarm
    assert not Auditor(Wary(), Settings(threshold=0.4)).judge("t", FAILED.steps).alarm


@pytest.mark.parametrize(
    ("given", "cause"), [(object(), "no auditor or scorer"), (Plain, "give an instance")]
)
def test_what_is_no_scorer_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Auditor(given)


@pytest.mark.parametrize(
    ("bad", "cause"), [({"tools": [{}]}, "tool 0 has no name"), ({"system": 3}, "system")]
)
def test_a_bad_briefing_is_refused(bad, cause):
    auditor, steps = Auditor(Plain(lambda run: 0)), [{"agent": "a", "content": "x"}]
    with service(auditor) as url:
        for each in (auditor, RemoteAuditor(url)):
            with pytest.raises(InputError, match=cause):
                each.watch("t", **bad)
            with pytest.raises(InputError, match=cause):
                each.judge("t", steps, **bad)
        reply = httpx.post(f"{url}/v1/audit", json={"task": "t", "steps": steps} | bad)
        assert reply.status_code == 422 and cause in reply.json()["detail"]


def test_a_remote_call_says_when_it_cut_a_text():
    call = {"name": "save", "arguments": {"text": "x" * 60_000, "size": float("nan")}}
    with service(Plain(lambda run: 0)) as url:
        watch = RemoteAuditor(url).watch("t")
        whole, cut = watch.step("a", "x" * 50_000), watch.step("a", tool_calls=[call])
    assert (whole.left_out, cut.left_out, cut.status) == (False, True, "continue")


@pytest.mark.parametrize("name", ["Mine", "Judge"])
def test_the_command_line_calibrates_audits_evaluates_and_debugs_it(cli, files, name, tmp_path):
    reference = f"mine.py:{name}"
    cli("audit", "test.jsonl", "--model", reference, "-o", "direct.jsonl")
    assert '"risks":[0.2,0.4,0.2]' in (tmp_path / "direct.jsonl").read_text().replace(" ", "")
    assert "add --out DIR" in cli("calibrate", "sound.jsonl", "--model", reference, code=2).err
    assert "at least 59" in cli("calibrate", "sound.jsonl", "--model", reference, "--out", "m", code=2).err
    cli("calibrate", "sound.jsonl", "--model", reference, "--out", "m", "--promise", "expected")
    assert "Threshold 0.2: The expected FAR" in cli("calibrate", "sound.jsonl", "--model", "m").out
    assert "expected false-alarm rate" in (tmp_path / "m/README.md").read_text()
    assert "expected FAR" in cli("eval", "auditor", "test.jsonl", "--model", "m", "--out", "e").out
    scores = json.loads((tmp_path / "e/metrics.json").read_text())
    assert (scores["on_time_f1"], scores["calibration"]["promise"]) == (100, "expected")
    assert "expected FAR" in (tmp_path / "e/report.html").read_text()
    assert "0.4" in cli("debug", "test.jsonl", "--model", reference, "--json").out


def test_its_folder_refuses_what_only_a_language_model_can_do(cli, folder):
    for arguments, cause in (
        (("export", "-o", "exported"), "only language models"),
        (("speed", "audit", "--runs", "test.jsonl", "--growth"), "times a language model"),
        (("audit", "test.jsonl", "--max-step-tokens", 64), "leave out --max-step-tokens"),
        (("audit", "test.jsonl", "--served-name", "x"), "no model on a server"),
        (("calibrate", "sound.jsonl", "--out", "other"), "updated in place"),
        (("calibrate", "sound.jsonl", "--promise", "sure"), "bound or expected"),
    ):
        assert cause in cli(*arguments, "--model", folder, code=2).err
    with pytest.raises(InputError, match="give a language model"):
        read_settings(str(folder), "stream")
    write_settings(folder, Settings(scorer="later"))
    assert "upgrade Forewarn" in cli("audit", "test.jsonl", "--model", folder, code=2).err


def test_calibration_overwrites_no_other_folder(cli, files, tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    assert "in use" in cli("calibrate", "sound.jsonl", "--model", "mine.py:Mine", "--out", ".", code=2).err


def test_a_moved_folder_loads_and_warns_of_changed_code(folder, tmp_path):
    moved = shutil.move(folder, tmp_path / "moved")
    assert Auditor.load(moved).uncovered() == []
    (tmp_path / "mine.py").write_text(CODE.replace("0.2", "0.3"))
    with pytest.warns(CalibrationWarning, match="other code"):
        Auditor.load(moved).watch("t")


def test_neither_the_hub_nor_a_server_can_have_code_run(folder, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: str(folder / file))
    with pytest.raises(InputError, match="only from a local folder"):
        Auditor.load("someone/auditor")
    with (
        ScriptedServer(None, [{"id": "served", "root": str(folder)}]) as server,
        pytest.raises(InputError, match="only from a local folder"),
    ):
        Auditor.load("served", base_url=server.url)
    assert not (tmp_path / "ran").exists()


WITHOUT_TORCH = """
import sys
from contextlib import suppress
from forewarn.cli import main

for command in ("calibrate sound.jsonl", "audit test.jsonl", "eval auditor test.jsonl"):
    with suppress(SystemExit):
        main([*command.split(), "--model", "mine"])
print(sorted({"torch", "transformers"} & set(sys.modules)))
"""


@pytest.mark.slow
def test_its_folder_needs_no_torch(folder, tmp_path):
    printed = run_script("-c", WITHOUT_TORCH, cwd=tmp_path).stdout
    assert printed.count("expected FAR") == 3 and printed.endswith("[]\n")
