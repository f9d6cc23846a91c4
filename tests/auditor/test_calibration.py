import numpy as np
import pytest
from helpers import ScriptedModel, make_run

from forewarn import Auditor, InputError
from forewarn.auditor import CalibrationWarning
from forewarn.auditor.calibration import (
    bounded_threshold,
    calibrated,
    calibration_runs,
    tasks_needed,
    threshold_for,
)
from forewarn.auditor.folder import Settings, read_settings, write_settings
from forewarn.evaluation.predictions import audit_runs
from forewarn.scorers import Score, Scorer

RUNS = [make_run(str(number), source="shop") for number in range(59)]


def test_too_few_tasks_says_how_many_are_needed():
    assert (tasks_needed(0.05), tasks_needed(0.01)) == (59, 299)
    repeats = [make_run(f"again{number}", task="Task 0") for number in range(50)]
    with pytest.raises(InputError, match="at least 59 different tasks, and there are 58"):
        calibration_runs([*RUNS[:58], *repeats, make_run("failed", fault=1)], 0.05)


def test_recovered_runs_count():
    recovered = make_run("recovered", fault=None, outcome="success")
    assert recovered in calibration_runs([*RUNS[:58], recovered], 0.05)


@pytest.mark.parametrize("size", [59, 160, 1000])
@pytest.mark.slow
def test_the_bound_fails_at_most_one_time_in_twenty_and_is_not_slack(size):
    draw = np.random.default_rng(0)
    true_rates = np.array([1 - bounded_threshold(draw.random(size).tolist(), 0.05) for _ in range(1500)])
    assert 0.02 < (true_rates > 0.05).mean() < 0.065


def test_the_expected_promise_takes_the_lowest_threshold_with_each_task_weighing_the_same():
    assert [tasks_needed(far, "expected") for far in (0.05, 0.03, 0.1)] == [19, 33, 9]
    with pytest.raises(InputError, match="at least 19 different tasks, and there are 18"):
        calibration_runs(RUNS[:18], 0.05, promise="expected")
    risks = [[number / 100] for number in range(59)]
    assert [threshold_for(RUNS[:n], risks[:n], 0.05, "expected") for n in (19, 38, 39)] == [0.18, 0.37, 0.37]
    repeats = [make_run(f"again{number}", task="Task 38") for number in range(30)]
    # One task's many quiet runs do not lower the threshold. Its many alarms raise it, as users count runs.
    assert threshold_for(RUNS[:39] + repeats, risks[:39] + [[0.0]] * 30, 0.05, "expected") == 0.37
    assert threshold_for(RUNS[:39] + repeats, risks[:39] + [[0.9]] * 30, 0.05, "expected") == 0.9


@pytest.mark.parametrize(("tasks", "least"), [(10, 0.05), (60, 0.085)])
def test_the_expected_rate_is_kept_on_average_and_is_not_slack(tasks, least):
    """A task's runs are alike, and the riskier tasks have fewer, so weighing by run would break it."""
    draw, rates = np.random.default_rng(0), []
    by_task = [[make_run(task=str(task))] for task in range(tasks)]
    unseen = 0.8 * draw.random(100_000) + 0.2 * draw.random(100_000)
    for _ in range(1000):
        levels = draw.random(tasks)
        sizes = np.where(levels > 0.7, 2, 8)
        runs = [run for one, size in zip(by_task, sizes, strict=True) for run in one * size]
        peaks = 0.8 * levels.repeat(sizes) + 0.2 * draw.random(len(runs))
        rates.append((unseen > threshold_for(runs, peaks[:, None].tolist(), 0.1, "expected")).mean())
    assert least < np.mean(rates) <= 0.1


def test_unjudged_runs_count_against_the_bound():
    with pytest.raises(InputError, match="1 of 59 runs had unjudged"):
        calibrated(Settings(), RUNS, [[0.1]] * 58 + [[0.1, None]], 0.05)


def test_the_auditor_warns_outside_the_calibrated_traffic(tokenizer, recwarn):
    settings = calibrated(Settings(), RUNS, [[0.1, number / 100] for number in range(59)], 0.05)
    assert settings.threshold == 0.58
    auditor = Auditor(ScriptedModel(tokenizer), settings)
    auditor.audit(RUNS[0])
    assert not recwarn
    with pytest.warns(CalibrationWarning, match="runs from 'bank'"):
        auditor.audit(make_run(source="bank"))
    watch = auditor.watch("t")
    with pytest.warns(CalibrationWarning, match="more than 3 steps"):
        for _ in range(4):
            watch.step("a", "text")


class Stated(Scorer):
    version = "stated"

    def score(self, run):
        return Score(float(run.steps[-1].content))


def two_domains(shell=40, lift=0.5, briefing=lambda domain: {"tools": [f"run.{domain}"]}):
    """Calibrated on 200 tasks of SQL with risks below 0.2, and some of the shell with `lift` more."""
    risks = {"sql": np.arange(200) / 1000, "shell": lift + np.arange(shell) / (5 * shell)}
    runs = [
        make_run(f"{domain}{risk}", [str(risk)], domain=domain, meta=briefing(domain))
        for domain, own in risks.items()
        for risk in own
    ]
    peaks = [[float(run.steps[0].content)] for run in runs]
    return runs, calibrated(Settings(scorer="code"), runs, peaks, 0.05, "expected")


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        (lambda domain: {"tools": [f"run.{domain}"]}, lambda domain: {"tools": [f"run_{domain}"]}),
        (
            lambda domain: {"system": f"Use {domain}. It is 2031-03-04.", "tools": ["run"]},
            lambda domain: {"system": f"Use {domain}. It is 2032-11-30.", "tools": ["run"]},
        ),
    ],
)
def test_a_domain_far_above_the_rate_is_calibrated_apart_and_known_live(recorded, live, tmp_path):
    runs, settings = two_domains(briefing=recorded)
    write_settings(tmp_path, settings)
    auditor = Auditor(Stated(), read_settings(str(tmp_path)))
    # The second audit decides from the first one's risks.
    for own in (Auditor(Stated(), Settings(threshold=1)), auditor):
        predictions = audit_runs(own, runs, tmp_path / "predictions.jsonl")
    assert [row.domain for row in predictions if row.alarm] == ["sql"] * 9 + ["shell"]
    assert [bool(auditor.audit(run).alarm) for run in runs] == [row.alarm for row in predictions]
    for domain, alarm in (("sql", True), ("shell", False)):
        assert auditor.watch("t", **live(domain)).step("a", "0.6").alarm is alarm
        assert auditor.judge("t", [{"agent": "a", "content": "0.68"}], **live(domain)).alarm is alarm
    with pytest.warns(CalibrationWarning, match="no tools or system prompt"):
        unknown = auditor.watch("t")
    assert [unknown.check("a", risk).alarm for risk in ("0.6", "0.68")] == [False, True]
    assert "'shell' (0.69)" in settings.card()


@pytest.mark.parametrize("case", [{"lift": 0}, {"shell": 15}, {"briefing": lambda _: {"tools": ["run"]}}])
def test_domains_share_a_threshold_if_they_are_alike_too_small_or_look_the_same_live(case):
    assert two_domains(**case)[1].calibration.domains == {}
