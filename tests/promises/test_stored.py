"""What a release stored must open, whole, in every later one. Never regenerate tests/stored."""

import json
import runpy
import shutil

import numpy as np
import pytest
from helpers import ROOT
from pydantic import BaseModel

from forewarn import Auditor, InputError, Step, read_runs
from forewarn.auditor import CalibrationWarning
from forewarn.auditor.folder import read_settings
from forewarn.base.files.storage import read_model
from forewarn.checks.runner import check_run
from forewarn.debugger import Edit, read_checkpoints
from forewarn.debugger.job import saved_results
from forewarn.evaluation.predictions import read_predictions
from forewarn.models.fingerprint import Fingerprint
from forewarn.rectifier import Pool
from forewarn.rectifier.pool import read_pool
from forewarn.router import read_traces
from forewarn.router.config import JudgeConfig
from forewarn.router.footage import load_footage
from forewarn.router.judge_folder import read_judge_settings
from forewarn.router.judges import load_judge
from forewarn.router.labels import read_debates
from forewarn.scorers.language.hosted import HostedSetup
from forewarn.scorers.learned.scorer import LearnedScorer

V1 = ROOT / "tests/stored/v1"
READERS = {
    "runs.jsonl": read_runs,
    "predictions.jsonl": read_predictions,
    "auditor/forewarn.json": lambda path: [read_settings(str(path.parent))],
    "learned/forewarn.json": lambda path: [read_settings(str(path.parent))],
    "learned/learned.json": lambda path: [LearnedScorer.load(path.parent).weights],
    "judge/forewarn.json": lambda path: [read_judge_settings(str(path.parent))],
    "checkpoints/lamp/checkpoints.json": lambda path: [read_checkpoints(path.parent).head],
    "debug.jsonl": lambda path: saved_results(path.parent),
    "traces.jsonl": read_traces,
    "debates.jsonl": read_debates,
    "hosted/hosted.json": lambda path: [read_model(path, HostedSetup)],
    "fingerprint.json": lambda path: [read_model(path, Fingerprint).model_dump(mode="json")],
}


def records(path):
    return list(
        map(json.loads, path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()])
    )


def holds(opened, stored):
    if isinstance(opened, BaseModel | dict):
        opened = dict(opened)
        return all(key == "path" or holds(opened[key], value) for key, value in stored.items())
    if isinstance(opened, list | tuple):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("name", READERS)
def test_a_sample_opens_with_every_value(name):
    assert holds(READERS[name](V1 / name), records(V1 / name))


@pytest.mark.parametrize("name", READERS)
def test_a_newer_version_is_refused(name, tmp_path):
    path = shutil.copytree(V1, tmp_path / "newer") / name
    assert all(record["format"] == 1 for record in records(path))
    path.write_text("".join(json.dumps(record | {"format": 99}) + "\n" for record in records(path)))
    with pytest.raises(InputError, match=r"version 99 is unknown here.*upgrade Forewarn"):
        READERS[name](path)


def test_a_recording_that_grew_opens_as_one_run_and_a_newer_line_is_refused(tmp_path):
    first, *later, last = records(V1 / "recorded.jsonl")
    (run,) = read_runs(V1 / "recorded.jsonl")
    assert holds(run.steps, [step for line in (first, *later) for step in line["steps"]])
    assert (run.id, run.outcome) == (first["id"], "success")
    assert (run.meta["tools"], run.meta["attempts"]) == (first["meta"]["tools"], later[0]["meta"]["attempts"])
    (path := tmp_path / "newer.jsonl").write_text(
        f"{json.dumps(first)}\n{json.dumps(last | {'format': 99})}\n"
    )
    with pytest.raises(InputError, match=r"version 99 is unknown here.*upgrade Forewarn"):
        read_runs(path)


def test_the_pool_searches_and_a_newer_one_is_refused(checker, tmp_path):
    (found, _), _ = Pool.load(V1 / "pool.npz", base_url=checker.url).search("converting units")
    assert (found.name, found.definition) == ("Wrong unit", "Units are mixed.")
    contents, vectors = read_pool(V1 / "pool.npz")
    newer = json.dumps(contents.model_dump() | {"format": 99}).encode()
    np.savez(tmp_path / "pool.npz", contents=np.frombuffer(newer, np.uint8), vectors=vectors)
    with pytest.raises(InputError, match="version 99 is unknown here"):
        read_pool(tmp_path / "pool.npz")


def test_the_model_folders_work_with_weights_beside_them(tiny_model, tmp_path):
    for name in ("auditor", "judge"):
        shutil.copy(V1 / name / "forewarn.json", shutil.copytree(tiny_model, tmp_path / name))
    auditor, judge = (
        Auditor.load(tmp_path / "auditor"),
        load_judge(JudgeConfig(model=str(tmp_path / "judge"))),
    )
    run, (debate,) = read_runs(V1 / "runs.jsonl")[0], read_debates(V1 / "debates.jsonl")
    assert (auditor.settings.threshold, judge.threshold) == (0.75, 0.6)
    prompt = auditor.format.decode(auditor.format.prompt_ids(auditor.format.start("Add.")))
    assert prompt == "Is each step correct or wrong?\nTask: Add.\n", "a changed prompt needs a new version"
    assert 0 < auditor.watch(run.task).add(run.steps[0]).risk < 1
    assert 0 < judge.rule(debate.scene, debate.rounds).low_chance < 1


def test_the_checks_find_what_stored_trees_and_prompts_were_trained_on():
    runs = read_runs(V1 / "learned/checked.jsonl")
    for run in runs:
        *_, found = check_run(run)
        stored = run.meta["found"]
        assert [item.text for item in found.evidence] == stored["evidence"]
        assert set(stored["traits"]) <= set(found.traits)
        kept = {name: found.measures[name] for name in stored["measures"]}
        assert kept == pytest.approx(stored["measures"]), "a measure with a new meaning needs a new name"
    with pytest.warns(CalibrationWarning, match="learn or calibrate it again"):
        verdict = Auditor.load(V1 / "learned").judge(runs[0].task, runs[0].steps)
    assert verdict.alarm and verdict.risk == pytest.approx(1 / (1 + np.exp(-2)))


def test_the_checkpoints_replay_and_the_trace_keeps_its_image(tmp_path, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(tmp_path / "calls"))
    team = runpy.run_path(str(ROOT / "tests/debugger/framework_teams.py"))["langgraph"]()
    edit = Edit(step=2, kind="replace", message=Step(agent="planner", content="Pay 5"))
    assert team.replay(read_checkpoints(V1 / "checkpoints/lamp"), edit).outcome == "success"
    (trace,) = read_traces(V1 / "traces.jsonl")
    assert load_footage(trace.scene).key == trace.scene_key
