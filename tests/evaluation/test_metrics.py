import json

import pytest
from helpers import make_run, shared

from forewarn import Step, ToolCall
from forewarn.evaluation.metrics import difference, mean_difference, score, summarise
from forewarn.evaluation.predictions import Prediction, prediction_for
from forewarn.evaluation.rates import in_words, plain_counts
from forewarn.evaluation.rivals import contenders, rival_predictions, tfidf
from forewarn.evaluation.tables import counts_line, difference_line, domain_warnings
from forewarn.scorers.rivals import ConstantStep, NewValue


def predictions(*rows, **shared_fields):
    return [
        Prediction(
            conv_id=str(index),
            domain="d",
            gt_step=truth,
            pred_step=named,
            detection_step=raised,
            **shared_fields,
        )
        for index, (truth, named, raised) in enumerate(rows)
    ]


def test_the_published_ledger_gives_the_published_figures(cli):
    scores = json.loads(cli("score", shared("aftraj-ledger") / "paper_test_predictions.jsonl", "--json").out)
    expected = {"exact_f1": 66.44, "far": 2.37, "ass": 0.59, "step_accuracy": 59.51, "on_time_f1": 32.19}
    assert {name: scores[name] for name in expected} == expected
    domains = {name: row["exact_f1"] for name, row in scores["by_paper_domain"].items()}
    assert domains == {"Math": 77.36, "Coding": 78.87, "Agentic": 48.70}


def test_each_metric_on_a_worked_example():
    on_time, late, misplaced, missed = (2, 2, 2), (2, 2, 5), (4, 1, 1), (3, -1, None)
    quiet, false_alarm, unjudged, unlabelled = (-1, -1, None), (-1, 0, 0), (-1, None, None), (None, 1, 1)
    scores = summarise(
        predictions(on_time, late, misplaced, missed, quiet, false_alarm, unjudged, unlabelled)
    )
    expected = {"exact_f1": 50, "on_time_f1": 25, "far": 50, "step_accuracy": 50, "ass": 1, "delay": 1.5}
    assert {name: scores[name] for name in expected} == expected
    assert (scores["counts"]["unjudged"], scores["counts"]["unlabelled"]) == (1, 1)


def test_undefined_metrics_are_null_and_agents_match_exactly():
    scores = summarise(predictions((1, 1, 1), gt_agent="Surfer", pred_agent="WebSurfer"))
    assert (scores["far"], scores["agent_accuracy"]) == (None, 0)
    assert summarise(predictions((1, 1, 1), gt_agent="Surfer", pred_agent="surfer"))["agent_accuracy"] == 100


def test_intervals_resample_tasks_and_not_runs():
    runs = predictions(*[(1, 1, 1)] * 50, *[(1, -1, None)] * 50)
    assert summarise(runs)["intervals"]["step_accuracy"] == pytest.approx([40, 60], abs=2)
    for run in runs:
        run.group = str(run.pred_step)
    assert summarise(runs)["intervals"]["step_accuracy"] == [0, 100]


def test_injected_and_natural_failures_are_scored_apart():
    runs = predictions((1, 1, 1), (1, -1, None), (-1, -1, None))
    runs[0].origin, runs[1].origin = "injected", "natural"
    assert {name: row["exact_f1"] for name, row in score(runs)["by_origin"].items()} == {
        "injected": 100,
        "natural": 0,
    }


def test_plain_counts_take_neither_an_early_nor_a_late_alarm_as_in_time():
    runs = predictions(
        (-1, -1, None), (-1, 2, 2), (1, 1, 1), (1, 0, 0), (1, 1, 3), (1, -1, None), (None, 0, 0)
    )
    for run in runs:
        run.risks = [0.5]
    assert in_words(plain_counts(runs)) == (
        "It raises an alarm in 3 of 4 failed runs, 1 of them in time. It would stop 1 of 2 good runs."
    )
    runs[0].risks, runs[-1].outcome = [None], "failure"
    assert in_words(plain_counts(runs)) == (
        "It raises an alarm in 4 of 5 failed runs, and is in time in 1 of the 4 whose wrong step is known. "
        "It would stop 1 of 2 good runs. It could not judge 1 runs, which count as having no alarm."
    )


def test_the_rivals_find_what_each_can():
    failed = [make_run(f"f{number}", ["fine", "oops 7", "fine"], fault=1) for number in range(20)]
    safe = [make_run(f"s{number}", ["fine"] * 3, task=f"Job {number}") for number in range(90)]
    test = [make_run("x", ["fine", "fine", "oops 7"], fault=2), make_run("y", ["fine"])]
    assert [p.pred_step for p in rival_predictions(ConstantStep.fit(failed), test)] == [1, -1]
    assert [p.pred_step for p in tfidf(failed + safe[:20], safe[20:], test, 0.05)] == [2, -1]
    assert [p.pred_step for p in rival_predictions(NewValue(), test)] == [2, -1]


def test_the_new_value_rule_lets_tools_bring_values():
    steps = [
        Step(agent="a", tool_calls=[ToolCall(name="find")]),
        Step(agent="find", content="We found Smith, 1,200"),
        Step(agent="a", content="Good. It is Smith at 1200"),
        Step(agent="a", content="So ask Jones"),
    ]
    assert rival_predictions(NewValue(), [make_run(steps=steps)])[0].pred_step == 3


def test_alarms_by_outcome_need_no_label_and_leave_out_injected_faults():
    real = [("failure", 1), ("failure", None), ("failure", None), ("failure", None), ("success", None)]
    runs = [(make_run(str(n), fault=None, outcome=outcome), step) for n, (outcome, step) in enumerate(real)]
    twin = make_run("twin", outcome="failure", label={"step": 1, "origin": "injected"})
    scores = score([prediction_for(run, step, step) for run, step in [*runs, (twin, 1)]])
    assert (scores["alarms_on_failures"], scores["alarms_on_successes"]) == (25, 0)
    assert "25.0% of real failures" in counts_line(scores) and "1 succeeded, 5 failed (1 with" in counts_line(
        scores
    )


def by_outcome(outcome, alarms, length=4, **fields):
    runs = [
        make_run(f"{outcome}{n}", ["x"] * length, fault=None, outcome=outcome) for n in range(len(alarms))
    ]
    return [prediction_for(run, step, step, **fields) for run, step in zip(runs, alarms, strict=True)]


def test_steps_saved_are_those_after_the_alarm_and_a_miss_saves_none():
    assert summarise(by_outcome("failure", [0, 3, None]) + by_outcome("success", [0]))["steps_saved"] == 25
    assert summarise(predictions((1, 1, 1)))["steps_saved"] is None


def test_an_unjudged_failure_is_not_caught():
    caught, unjudged = by_outcome("failure", [0, None])
    unjudged.status = "unjudged"
    assert summarise([caught, unjudged])["alarms_on_failures"] == 50


@pytest.mark.parametrize(("count", "most"), [(1, 79.35), (10, 27.75), (100, 3.7)])
def test_no_event_in_a_few_tasks_is_no_certainty(count, most):
    quiet, caught = by_outcome("success", [None] * count), by_outcome("failure", [0] * count)
    intervals = summarise(quiet + caught)["intervals"]
    assert intervals["alarms_on_successes"] == [0, most]
    assert intervals["alarms_on_failures"] == pytest.approx([100 - most, 100])
    assert difference(quiet, quiet)["intervals"]["alarms_on_successes"] == [-most, most]
    assert "ass" not in summarise(predictions(*[(1, 1, 1)] * count))["intervals"]


def test_differences_by_outcome_are_paired_and_each_data_set_weighs_the_same():
    old, new = (by_outcome("failure", [1] * caught + [None] * (200 - caught)) for caught in (100, 120))
    gains = difference(new, old)
    assert (gains["alarms_on_failures"], gains["steps_saved"], gains["on_time_f1"]) == (10, 5, None)
    assert gains["intervals"]["alarms_on_failures"] == pytest.approx([6, 14], abs=1)
    assert difference_line(gains).startswith("Failures caught +10.00 (")
    assert mean_difference([(new, old), (old[:50], old[:50])])["alarms_on_failures"] == 5


def test_the_budget_and_tfidf_learn_from_outcomes_alone():
    def run(name, texts, outcome):
        return make_run(name, texts, fault=None, outcome=outcome)

    train = [run(f"s{n}", ["fine"] * (2 + (n > 30)), "success") for n in range(40)]
    train += [run(f"f{n}", ["fine", "oops"], "failure") for n in range(20)]
    test = [run("long", ["fine"] * 5, "failure"), run("short", ["fine", "oops", "fine"], "failure")]
    rivals = contenders(train[:10] + train[40:], train[10:40], test, 0.05, "expected")
    assert [[row.pred_step for row in rivals[name]()] for name in ("budget", "tfidf")] == [[3, -1], [-1, 1]]


@pytest.mark.parametrize(("alarms", "count", "warned"), [(2, 3, 1), (1, 3, 0), (8, 100, 0), (15, 100, 1)])
def test_a_domain_is_reported_if_chance_does_not_explain_its_false_alarms(alarms, count, warned):
    rows = by_outcome("success", [0] * alarms + [None] * (count - alarms), domain="shell")
    assert ["'shell'" in line for line in domain_warnings(score(rows), 0.05)] == [True] * warned


def test_score_prints_the_papers_domains(cli, tmp_path):
    steps = {"math": 1, "coding": 0, "gaia": 1, "hotpotqa": 0}
    rows = [
        {"conv_id": domain, "domain": domain, "gt_step": 1, "pred_step": step, "detection_step": step}
        for domain, step in steps.items()
    ]
    (tmp_path / "p.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    printed = dict(line.split()[:2] for line in cli("score", "p.jsonl").out.splitlines())
    assert [printed[name] for name in ("Math", "Coding", "Agentic")] == ["100.00", "0.00", "50.00"]
