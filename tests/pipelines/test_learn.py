import json
import shutil

import pytest
from helpers import run_script
from library import SYSTEM, TOOLS, call, library_run, library_runs

from forewarn import Auditor, InputError, Run, read_runs, write_runs
from forewarn.auditor.folder import Settings, write_settings
from forewarn.evaluation.predictions import read_predictions
from forewarn.pipelines.learn import held_out_split, learn
from forewarn.scorers import Score, Scorer
from forewarn.scorers.cascade import Blend, CascadeScorer

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")

RUNS = library_runs()
RULES = """
def _renews(step):
    return [call for call in step.tool_calls if call.name == "renewLoan"]


def never_the_atlas(step, run):
    if any(call.arguments["loan_id"] == "ATLAS" for call in _renews(step)):
        return "the atlas may not be renewed"


def any_renewal(step, run):
    return "a renewal" if _renews(step) and len(run.steps) == 2 else None
"""


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    learn(RUNS, folder := tmp_path_factory.mktemp("learned"))
    return folder


@pytest.fixture
def logs(tmp_path):
    write_runs(tmp_path / "logs.jsonl", RUNS)
    return "logs.jsonl"


def test_it_catches_each_kind_of_mistake_on_time_in_unseen_tasks(learned):
    scores, test = json.loads((learned / "metrics.json").read_text()), read_runs(learned / "test.jsonl")
    auditor = Auditor.load(learned / "auditor")
    assert scores["on_time_f1"] > 90 > scores["rivals"]["any_write"]["on_time_f1"] and scores["far"] < 20
    assert len(test) == 24 and auditor.settings.held_out(test) == test
    assert (auditor.settings.promise, auditor.settings.calibration.tasks) == ("expected", 24)
    assert [row.risks for row in read_predictions(learned / "predictions.jsonl")] == [
        auditor.audit(run).risks for run in test
    ]
    assert "an average over tasks" in (learned / "report.html").read_text()
    assert sorted(path.name for path in (learned / "auditor").iterdir()) == [
        "README.md",
        "forewarn.json",
        "learned.json",
    ]


def test_a_live_alarm_says_what_to_put_right(learned):
    run = library_run(777, "invents")
    watch = Auditor.load(learned / "auditor").watch(run.task, system=SYSTEM, tools=TOOLS)
    *before, verdict = [watch.add(step) for step in run.steps[:3]]
    assert verdict.alarm and not any(earlier.alarm for earlier in before)
    assert 'renewLoan uses loan_id "L77700000", which is in no message or result' in verdict.reason


@pytest.mark.slow
def test_outcomes_alone_give_the_same_trees_whatever_the_labels_say(tmp_path):
    bare = [
        run.model_copy(update={"label": None, "meta": {"system": SYSTEM, "tools": TOOLS}}) for run in RUNS
    ]
    wrong = [
        run if run.succeeded else run.model_copy(update={"label": run.label.model_copy(update={"step": 0})})
        for run in RUNS
    ]
    scores = learn(bare, tmp_path / "bare")
    learn(wrong, tmp_path / "wrong", use_labels=False)
    first, second = (Auditor.load(tmp_path / name / "auditor") for name in ("bare", "wrong"))
    assert first.version == second.version and scores["alarms_on_failures"] > 90
    unseen = [
        library_run(900 + number, fault) for number, fault in enumerate(("invents", "mixes up", "gives up"))
    ]
    assert [first.audit(run).alarm.judged_step for run in unseen] == [2, 2, 2]


def test_with_outcomes_alone_false_alarms_count_and_a_reworded_task_is_still_known(cli, tmp_path):
    bare = [run.model_copy(update={"label": None, "meta": {}, "group": run.task}) for run in RUNS]
    write_runs(tmp_path / "bare.jsonl", bare)
    assert "Failures caught" in cli("learn", "bare.jsonl", "--out", "out").out
    assert json.loads((tmp_path / "out/metrics.json").read_text())["rivals"]["any_write"]["far"] == 100
    write_runs(tmp_path / "again.jsonl", [run.model_copy(update={"task": f"Hi. {run.task}"}) for run in bare])
    assert (
        "trained on the tasks of 96" in cli("calibrate", "again.jsonl", "--model", "out/auditor", code=2).err
    )


def test_test_runs_change_neither_the_trees_nor_the_threshold(learned, tmp_path):
    tasks = {run.task_key for run in read_runs(learned / "test.jsonl")}
    spoilt = [
        run.model_copy(update={"steps": [call("burnBook", why="x")] * 5}) if run.task_key in tasks else run
        for run in RUNS
    ]
    learn(spoilt, tmp_path)
    assert Auditor.load(tmp_path / "auditor").version == Auditor.load(learned / "auditor").version


def test_words_alone_are_enough_where_no_check_applies(tmp_path):
    def run(number, word):
        steps = [
            {"agent": "writer", "content": text} for text in ("a first draft", f"it is {word}", "the end")
        ]
        label = {"step": 1 if word == "vague" else -1}
        return Run(id=f"{number}{word}", task=f"Essay {number}", steps=steps, label=label)

    assert (
        learn([run(n, word) for n in range(30) for word in ("vague", "sharp")], tmp_path)["on_time_f1"] == 100
    )


@pytest.mark.slow
def test_the_command_loads_no_torch(logs, tmp_path):
    script = (
        "import sys; from forewarn.cli import main\n"
        "try: main(['learn', 'logs.jsonl', '--out', 'out', '--far', '10%', '--json'])\n"
        "except SystemExit as end: assert not end.code\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    done = run_script("-c", script, cwd=tmp_path)
    assert json.loads(done.stdout)["calibration"]["far"] == 0.1
    assert "Tools taken to write (--writes gives your own list): renewLoan\n" in done.stderr


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        (
            library_runs(12),
            "successful runs of 19 different tasks and has 12, so record 7 more; --far 8% would need",
        ),
        (
            [run for run in RUNS if run.succeeded] + RUNS[-3:],
            "failed runs of 10 different tasks and has 3, so record 7",
        ),
        (
            [Run(id=run.id, task=run.task, steps=run.steps) for run in RUNS],
            "outcomes are missing: none of these 120",
        ),
        ([*library_runs(12), Run(id="x", task="t", steps=RUNS[0].steps)], "so add the outcomes of 7 more"),
    ],
)
def test_too_little_data_is_refused_before_any_work(cli, tmp_path, runs, cause):
    write_runs(tmp_path / "few.jsonl", runs)
    assert cause in cli("learn", "few.jsonl", "--out", "out", code=2).err
    assert not (tmp_path / "out").exists()


def test_the_test_takes_only_the_tasks_that_training_can_spare():
    train, test, _ = held_out_split(library_runs(21), 0.05)
    assert [len({run.task_key for run in runs}) for runs in (train, test)] == [19, 2]
    with pytest.raises(InputError, match="none is left to test on, so record 1 more"):
        held_out_split(library_runs(19), 0.05)


def test_a_used_folder_and_a_misspelt_tool_are_refused(cli, logs, tmp_path):
    assert "already in use" in cli("learn", logs, "--out", tmp_path, code=2).err
    assert "--writes names renew," in cli("learn", logs, "--writes", "renew", code=2).err


def test_rules_are_weighed_and_one_that_no_success_breaks_is_firm(cli, logs, tmp_path):
    (tmp_path / "mine.py").write_text(RULES)
    cli("learn", logs, "--out", "out", "--rules", "mine.py", "--writes", "renewLoan")
    (tmp_path / "mine.py").unlink()
    auditor, run = Auditor.load(tmp_path / "out/auditor"), library_run(777)
    sound = auditor.judge(run.task, run.steps[:3], system=SYSTEM, tools=TOOLS)
    assert not sound.alarm and [item.text for item in sound.evidence] == ["a renewal"]
    broken = auditor.judge("Renew ATLAS.", [call("renewLoan", loan_id="ATLAS")])
    assert broken.alarm and broken.reason == "the atlas may not be renewed"
    watch = auditor.watch(run.task)
    assert "the rule never_the_atlas failed (KeyError" in watch.add(call("renewLoan")).reason
    assert watch.step("assistant", "Hello.").status != "unjudged"
    (tmp_path / "out/auditor/rules.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match="has changed since it was weighed"):
        Auditor.load(tmp_path / "out/auditor")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1", "defines no rule"),
        ("def rule(step): pass", "rule must take (step, run)"),
        ("def rule(:", "cannot load mine.py (SyntaxError"),
        ("def rule(step, run): return 1 / 0", "the rule rule failed (ZeroDivisionError"),
        ("def rule(step, run): return True", "returned bool; return a sentence or None"),
    ],
)
def test_a_bad_rule_is_named_and_the_folder_can_be_used_again(cli, logs, tmp_path, source, cause):
    (tmp_path / "mine.py").write_text(source)
    for _ in range(2):
        assert cause in cli("learn", logs, "--rules", "mine.py", code=2).err


def test_damaged_trees_are_refused(learned, tmp_path):
    path = shutil.copytree(learned / "auditor", tmp_path / "auditor") / "learned.json"
    weights = json.loads(path.read_text())
    weights["members"][0]["trees"] = weights["members"][0]["trees"][:900]
    path.write_text(json.dumps(weights))
    with pytest.raises(InputError, match="is damaged"):
        Auditor.load(path.parent)


class Stated(Scorer):
    def __init__(self):
        self.read = []

    def score(self, run):
        self.read.append(len(run.steps) - 1)
        return Score(float(run.steps[-1].content))


class Opinion(Stated):
    def score(self, run):
        self.read.append(len(run.steps) - 1)
        return Score(float(run.steps[-1].thought))


def test_a_cascade_asks_only_about_doubtful_steps_and_moves_them_within_the_band():
    pairs = [(0.1, 0.99), (0.5, 0.99), (0.5, 0.01), (0.9, 0.01), (0.5, "nan")]
    steps = [{"agent": "a", "content": str(cheap), "thought": str(costly)} for cheap, costly in pairs]
    cascade = CascadeScorer(Stated(), costly := Opinion(), Blend(low=0.2, high=0.8, costly_weight=1))
    risks = Auditor(cascade).audit(Run(id="r", task="t", steps=steps)).risks
    assert costly.read == [1, 2, 4] and risks == pytest.approx([0.1, 0.794, 0.206, 0.9, None])


def test_a_cascades_folder_holds_its_model(cli, logs, tiny_model, tmp_path, monkeypatch):
    # An untrained model gains nothing.
    monkeypatch.setattr("forewarn.training.trees.blending.is_clear", lambda _: True)
    model = shutil.copytree(tiny_model, tmp_path / "model")
    write_settings(model, Settings(evidence=True, training_tasks=[run.task_hash for run in RUNS[:30:2]]))
    assert "tasks that its model never trained on" in cli("learn", logs, "--model", model, code=2).err
    cli("learn", logs, "--model", model, "--far", "0.2", "--out", "out")
    shutil.rmtree(model)
    auditor, test = Auditor.load(tmp_path / "out/auditor"), read_runs(tmp_path / "out/test.jsonl")
    assert isinstance(auditor.scorer, CascadeScorer) and auditor.settings.held_out(test) == test
    for run, row in zip(test, read_predictions(tmp_path / "out/predictions.jsonl"), strict=True):
        assert auditor.audit(run).risks == pytest.approx(row.risks, abs=1e-6)


def test_an_auditor_that_a_rival_matches_says_so_before_any_table(cli, learned, tmp_path):
    def run(number, outcome, length):
        steps = [{"agent": "writer", "content": "a draft"}] * length
        return Run(id=f"{number}{outcome}", task=f"Essay {number}", steps=steps, outcome=outcome)

    kinds = (("success", 2), ("failure", 4))
    write_runs(tmp_path / "long.jsonl", [run(number, *kind) for number in range(35) for kind in kinds])
    printed = cli("learn", "long.jsonl", "--out", "out").out
    opening = printed.splitlines()[3]
    assert opening.startswith(
        "A cheap rival does as well as this auditor. Failures caught: Budget of steps 100"
    )
    assert "labels of the step" in opening and "7 succeeded, 7 failed (0 with a step label)" in printed
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("A cheap rival") < page.index("<table")
    assert json.loads((learned / "metrics.json").read_text())["warnings"] == []
    cli("eval", "auditor", "out/test.jsonl", "--model", "out/auditor", "--out", "again")
    budget = json.loads((tmp_path / "again/metrics.json").read_text())["rivals"]["budget"]
    assert (budget["alarms_on_failures"], budget["steps_saved"]) == (100, 25)


def test_a_task_in_other_words_is_on_one_side_and_is_still_known_without_its_group(cli, tmp_path):
    openings = ("Please renew", "Could you renew", "I would like to renew", "Renew")
    runs = [
        run.model_copy(update={"task": run.task.replace("Please renew", openings[int(run.id[-1])])})
        for run in RUNS
    ]
    write_runs(tmp_path / "reworded.jsonl", runs)
    assert "120 opening requests, of 30 tasks" in cli("learn", "reworded.jsonl", "--out", "out").err
    test = read_runs(tmp_path / "out/test.jsonl")
    assert len(test) == 24 and len({run.id[:-1] for run in test}) == 6
    assert len(Auditor.load(tmp_path / "out/auditor").settings.held_out(runs)) == 24
