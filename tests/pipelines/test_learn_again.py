import json
import shlex
import shutil

import pytest
from library import SYSTEM, TOOLS, call, library_run, library_runs, result

from forewarn import Auditor, Label, read_runs, write_runs
from forewarn.evaluation.predictions import Prediction, predict
from forewarn.evaluation.rates import plain_counts
from forewarn.evaluation.report import rate_lines
from forewarn.pipelines import learn as pipeline
from forewarn.pipelines.relearning import _is_clearly_worse
from forewarn.runs.reports import reviewed
from forewarn.runs.sample import SAMPLE_FILE

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")

RUNS = library_runs(70)


def cleared(run):
    label = Label(step=-1, labelled_by="a person, in the viewer")
    return run.model_copy(update={"label": label, "outcome": "success"})


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    pipeline.learn(RUNS, folder := tmp_path_factory.mktemp("first"))
    return folder


@pytest.fixture
def out(first, tmp_path):
    write_runs(tmp_path / "logs.jsonl", RUNS)
    return shutil.copytree(first, tmp_path / "my out")


def unusual(task):
    """It renews a loan that the reader did not name, but after a lookup that no other run makes."""
    run = library_run(task, "mixes up", 9)
    steps = [
        *run.steps[:2],
        call("askSupervisor", "c"),
        result("askSupervisor", "Fine.", "c"),
        *run.steps[2:],
    ]
    return run.model_copy(update={"steps": steps, "meta": {"system": SYSTEM, "tools": TOOLS}})


def a_test_task(out):
    return int(read_runs(out / "test.jsonl")[0].id.split("-")[1])


def test_a_false_alarm_on_a_test_task_is_gone_and_still_counted(cli, first, out):
    run = unusual(a_test_task(out)).model_copy(update={"outcome": "failure"})
    assert Auditor.load(out / "auditor").audit(run).alarm
    write_runs(out.parent / "logs.jsonl", [*RUNS, run])
    write_runs(out.parent / "corrected.jsonl", [cleared(run)])
    (out / "notes.txt").write_text("mine")
    printed = cli("learn", "logs.jsonl", "corrected.jsonl", "--out", out).out
    assert not Auditor.load(out / "auditor").audit(run).alarm
    assert run.task not in {own.task for own in read_runs(out / "test.jsonl")}
    assert printed.startswith("It raises an alarm in 39 of 39 failed runs")
    for line in (
        "them, it raises an alarm in 3 of 3 failed runs, 3 of them in time. It would stop 1 of 2 good",
        "It agrees with 1 of the 1 corrections.",
        "Neither auditor saw 13 of the test tasks",
        "The old one, set to 5%, raises an alarm in 39 of 39 failed runs",
    ):
        assert line in printed and line in (out / "report.html").read_text()
    assert contents(out / "replaced/1") == contents(first) and (out / "notes.txt").read_text() == "mine"


def test_a_false_alarm_with_no_outcome_teaches_but_neither_calibrates_nor_tests(out):
    old = Auditor.load(out / "auditor")
    run = unusual(777)
    step = old.audit(run).alarm.judged_step
    run.steps[step] = reviewed(run.steps[step], "sound")
    scores = pipeline.learn(pipeline.enough_runs([*RUNS, run]), out)
    new = Auditor.load(out / "auditor")
    assert not new.judge(run.task, run.steps[: step + 1], system=SYSTEM, tools=TOOLS).alarm
    assert (scores["plain"]["caught"], scores["plain"]["good"], new.settings.calibration.runs) == (42, 14, 56)


def test_clearing_a_run_that_is_just_like_real_errors_does_not_blind_the_auditor(out):
    run = library_run(777, "mixes up")
    scores = pipeline.learn([*RUNS, cleared(run)], out)
    auditor = Auditor.load(out / "auditor")
    assert not auditor.audit(run).alarm and auditor.audit(library_run(778, "mixes up")).alarm
    assert scores["plain"]["caught"] >= 0.9 * scores["plain"]["failed"]


def test_a_clearly_worse_auditor_is_set_aside_until_the_old_one_is_moved(cli, first, out):
    tested = {run.task for run in read_runs(out / "test.jsonl")}
    swapped = {"label": None, "outcome": "success", "meta": {}}
    spoilt = [
        run if run.task in tested or run.id[-1] in "03" else run.model_copy(update=swapped) for run in RUNS
    ]
    write_runs(out.parent / "spoilt.jsonl", spoilt)
    done = cli("learn", "spoilt.jsonl", "--out", out, code=1)
    assert "clearly worse" in done.out and "my out/rejected/1/auditor' --far 2%" in done.out
    assert {name: own for name, own in contents(out).items() if name.parts[0] != "rejected"} == contents(
        first
    )
    rejected = Auditor.load(out / "rejected/1/auditor").version
    (out / "auditor").rename(out.parent / "old")
    cli("learn", "spoilt.jsonl", "--out", out)
    assert Auditor.load(out / "auditor").version == rejected


def test_a_failure_on_the_way_leaves_the_old_results_and_damage_does_not_stop_the_next(
    first, out, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("forewarn.pipelines.evaluate.write_report", lambda *_: 1 / 0)
        pipeline.learn(RUNS, out, 0.2)
    shutil.move(out / ".draft", draft := out.parent / "draft")
    assert contents(out) == contents(first)
    shutil.move(draft, out / ".draft")
    (out / "auditor/learned.json").write_text("{")
    assert "does not load" in pipeline.learn(RUNS, out)["changes"][1]
    assert Auditor.load(out / "auditor").version == Auditor.load(first / "auditor").version


def test_each_rates_command_gives_its_counts_and_learning_again_keeps_the_rate(cli, tmp_path):
    write_runs(tmp_path / "logs.jsonl", read_runs(SAMPLE_FILE)[:400])
    scores = json.loads(cli("learn", "logs.jsonl", "--out", "my out", "--json").out)
    rows, test = [row for row in scores["by_rate"] if "command" in row], read_runs("my out/test.jsonl")
    assert len({row["caught"] for row in rows}) > 1 and scores["plain"].items() <= rows[-6].items()
    assert rate_lines(scores)["in time"] == [(100 * row["far"], row["in_time"]) for row in rows]
    for row in (*rows[::3], rows[-1]):
        cli(*shlex.split(row["command"])[1:])
        auditor = Auditor.load("my out/auditor")
        assert plain_counts([predict(auditor, run) for run in test]).items() <= row.items()
    assert "choose from" in cli("calibrate", "--model", "my out/auditor", "--far", "7.5%", code=2).err
    printed = cli("learn", "logs.jsonl", "--out", "my out").out
    assert "10% (set)" in printed and "Rate Failed runs with an alarm" in " ".join(printed.split())


def test_a_rate_that_the_tasks_cannot_support_has_no_command(first):
    row = json.loads((first / "metrics.json").read_text())["by_rate"][0]
    assert "command" not in row and row["lacks"].startswith("It needs good runs of 99 tasks")


def test_half_of_the_test_stays_when_a_person_labelled_everything():
    runs = [cleared(run) if run.succeeded else run for run in RUNS]
    train, test, moved = pipeline.held_out_split(runs, 0.05)
    assert (len(moved), len(test), len(train)) == (7, 28, 252)


@pytest.mark.parametrize(
    ("old", "new", "is_worse"),
    [
        ((184, 0), (175, 0), False),
        ((184, 0), (150, 0), True),
        ((200, 90), (150, 5), False),
        ((150, 5), (150, 30), True),
        ((100, 5), (190, 30), False),
    ],
)
def test_worse_means_a_large_and_sure_loss_that_buys_nothing(old, new, is_worse):
    def rows(caught, stopped):
        alarms = [(0, at < caught) for at in range(200)] + [(-1, at < stopped) for at in range(100)]
        return [
            Prediction(conv_id=str(at), domain="d", gt_step=step, pred_step=alarm - 1, detection_step=None)
            for at, (step, alarm) in enumerate(alarms)
        ]

    assert _is_clearly_worse(rows(*new), rows(*old), 0.05) == is_worse


def test_sampling_drops_no_correction(monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_RUNS", 8)
    corrections = [cleared(library_run(number)) for number in range(100, 110)]
    assert pipeline.enough_runs([*corrections, *RUNS])[8:] == corrections
