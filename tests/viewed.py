"""Runs and predictions for the viewer's tests."""

from forewarn import write_runs
from forewarn.base.files.storage import write_json, write_models
from forewarn.evaluation.predictions import prediction_for
from forewarn.labelling.simulate import practice_tasks, simulate

RUNS = simulate(practice_tasks(5), 60)
FAILED = RUNS[1]


def write_evaluation(folder, runs, missed=None, threshold=0.9, reason=None):
    def predicted(run):
        step = None if run is missed else run.fault_step
        risks = [0.99 if index == step else 0.01 for index in range(len(run.steps))]
        return prediction_for(run, step, step, risks=risks, reason=None if step is None else reason)

    write_runs(folder / "test.jsonl", runs)
    write_models(folder / "predictions.jsonl", map(predicted, runs))
    write_json(folder / "metrics.json", {"threshold": threshold})
    return folder
