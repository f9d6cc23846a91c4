import random

import pytest
from library import call, library_runs, result, says

from forewarn import Auditor, Run
from forewarn.evaluation.predictions import predict
from forewarn.live.attempts import finding_of, verdict_of
from forewarn.pipelines.learn import calibrated_auditor, save_auditor
from forewarn.scorers import Score
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import fit_learned

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")


def researcher(task, fails):
    """It saves a note alike in every run. Only later does a failing run show it, by finding nothing."""
    draw = random.Random(task)
    steps = [call("saveNote", text="starting"), result("saveNote", "Done.")]
    for page in range(draw.randrange(3, 7)):
        steps += [call("search", page=page), result("search", "[]" if fails else f"Page {page} of a book.")]
    outcome = "failure" if fails else "success"
    return Run(id=f"r{task}", task=f"Look into matter {task}.", steps=steps, outcome=outcome)


def fitted_auditor(runs):
    fitted = fit_learned(Examples.of(runs), range(len(runs)))
    return fitted, calibrated_auditor(fitted, runs, 0.05)


def test_a_failure_that_no_blamed_step_shows_is_foreseen_from_the_run(tmp_path):
    _, auditor = fitted_auditor([researcher(task, task % 2) for task in range(80)])
    save_auditor(auditor, tmp_path)
    loaded, failing = Auditor.load(tmp_path), researcher(100, True)
    audit = loaded.audit(failing, reasons=True)
    assert audit.risks == auditor.audit(failing).risks
    assert audit.alarm.judged_step > 0
    assert "the run as a whole looks likely to fail" in audit.alarm.reason
    assert audit.alarm.basis == predict(loaded, failing).basis == "run"
    assert verdict_of(finding_of(audit.alarm), 2, "assistant").basis == "run"
    assert predict(loaded, researcher(101, False)).basis is None


def test_labelled_errors_that_the_checks_see_rest_on_the_step():
    runs = library_runs()
    _, auditor = fitted_auditor(runs)
    alarm = auditor.audit(runs[30]).alarm
    assert (alarm.basis, alarm.step) == ("step", runs[30].fault_step)


def noisy_runs(seed):
    """Only a run's length says anything of its outcome."""
    draw, runs = random.Random(seed), []
    for task in range(120):
        fails = task % 2
        steps = [says("x" * draw.randrange(1, 50)) for _ in range(draw.randrange(2, 30 if fails else 22))]
        outcome = "failure" if fails else "success"
        runs.append(Run(id=f"r{task}", group=str(task), task="Count.", steps=steps, outcome=outcome))
    return runs


def test_where_only_length_tells_it_does_as_well_as_a_budget_of_steps():
    chosen = []
    for runs in map(noisy_runs, range(3)):
        fitted, auditor = fitted_auditor(runs)
        over = [len(run.steps) > auditor.settings.calibration.step_budget for run in runs]
        alarms = [max(risks) > auditor.settings.threshold for risks in fitted.held_out_risks]
        assert sum(alarms[1::2]) >= sum(over[1::2]) > 0
        chosen.append([member.name for member in fitted.scorer.weights.members])
        if chosen[-1] == ["budget"]:
            assert [auditor.audit(run).alarm is not None for run in runs] == over
    assert ["budget"] in chosen


def test_a_scorers_own_basis_reaches_the_verdict_or_is_refused():
    class Own:
        def score(self, run):
            return Score(0.9, basis=run.task)

    assert Auditor(Own()).judge("run", [says("Hello.")]).basis == "run"
    assert Auditor(Own()).judge("vibes", [says("Hello.")]).status == "unjudged"
