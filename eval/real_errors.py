"""`forewarn learn`'s recipe on real agents' own mistakes, in public runs of tasks that it never saw.

Tasks fall into fifths by a hash. The first two are the test, and each is scored by an auditor that learned
from the other four. The last three are the validation tasks, on which every design choice is made.

    python eval/real_errors.py DATA

Manual: docs/results.md
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from step_speed import step_speed

from forewarn.auditor import Auditor, CalibrationWarning
from forewarn.base.errors import InputError
from forewarn.base.files.storage import exclusive_folder, write_json
from forewarn.base.progress import log
from forewarn.cli import run_script
from forewarn.cli.common import print_result, print_table
from forewarn.cli.learning import second_scorer
from forewarn.cli.model_options import BaseUrl, ServedName
from forewarn.cli.options import AsJson, Split, option, out_option
from forewarn.evaluation import rivals
from forewarn.evaluation.metrics import Scores, by_fault, summarise
from forewarn.evaluation.predictions import Prediction, audit_runs, predict
from forewarn.evaluation.tables import RIVAL_TITLES, interval
from forewarn.labelling.splits import shuffled_tasks, task_folds
from forewarn.pipelines.calibrate import calibrated_settings
from forewarn.pipelines.learn import calibrated_auditor
from forewarn.runs import LabelWarning, Run, read_runs
from forewarn.runs.references import OMISSION, WRONG_WRITE
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import FOLDS, fit_learned, has_failed

_TEST_FIFTHS = 2


@dataclass(frozen=True)
class Row:
    title: str
    folder: str
    far: float = 0.05
    use_labels: bool = True
    unseen_families: bool = False


ROWS = (
    Row("WorkBench, with step labels", "workbench"),
    Row("WorkBench, from outcomes alone", "workbench", use_labels=False),
    Row("WorkBench, unseen templates", "workbench", unseen_families=True),
    Row("tau2", "tau2", far=0.1),
    Row("MR-GSM8K", "mr-gsm8k"),
)


def real_bench(data: Path, split: str, out: Path, model: Auditor | None = None) -> dict[str, Any]:
    folders = [name for name in dict.fromkeys(row.folder for row in ROWS) if (data / name).is_dir()]
    if not folders:
        raise InputError(f"{data} has no folder workbench, tau2 or mr-gsm8k; see docs/reference/importing.md")
    if model and "workbench" not in folders:
        raise InputError(f"the model is scored on {data / 'workbench'}, which is missing; leave out --model")
    result: dict[str, Any] = {"split": split, "rows": {}}
    with warnings.catch_warnings():
        for kind in (CalibrationWarning, LabelWarning):
            warnings.simplefilter("ignore", kind)
        for folder in folders:
            bench = _Bench(read_runs(data / folder), split)
            for row in (row for row in ROWS if row.folder == folder):
                log.info(row.title)
                result["rows"][row.title] = bench.learned(row)
            if model and folder == "workbench":
                rows, result["speed"] = bench.with_model(model, ROWS[0].far, out)
                result["rows"] |= rows
    result["notes"] = [
        f"{row.title} is left out: {data} has no {row.folder}." for row in ROWS if row.folder not in folders
    ]
    if not model:
        result["notes"].append(
            "--model adds a trained language model, the cascade, and the time of a live step."
        )
    return result


def _family(run: Run) -> str:
    return str(run.meta.get("family", run.task_key))


class _Bench:
    def __init__(self, runs: Sequence[Run], split: str) -> None:
        runs = [run for run in runs if run.steps and (run.succeeded or has_failed(run))]
        order = shuffled_tasks(run.task_key for run in runs)
        size = max(1, round(len(order) / FOLDS))
        self._fifth = {key: min(place // size, FOLDS - 1) for place, key in enumerate(order)}
        self._is_test = split == "test"
        self._all = runs
        self._scored = range(_TEST_FIFTHS) if self._is_test else range(_TEST_FIFTHS, FOLDS)
        self._runs = [run for run in runs if self._is_test or self._fifth[run.task_key] in self._scored]
        self._examples = Examples.of(self._runs)

    def learned(self, row: Row) -> Scores:
        found: dict[str, list[Prediction]] = defaultdict(list)
        key = _family if row.unseen_families else lambda run: run.task_key
        for chosen, test in self._rounds(row.unseen_families):
            train = [self._runs[index] for index in chosen]
            auditor = calibrated_auditor(
                fit_learned(self._examples, chosen, row.use_labels, row.far, key), train, row.far
            )
            found["auditor"] += [predict(auditor, run) for run in test]
            for name, contender in rivals.contenders(train, [], test, row.far, "expected").items():
                found[name] += contender()
        own = found.pop("auditor")
        return _scores(own, row.far) | {"rivals": {name: _scores(rival) for name, rival in found.items()}}

    def _rounds(self, by_family: bool) -> Iterator[tuple[list[int], list[Run]]]:
        """The places of the runs that train, and the runs that are scored."""
        families = task_folds(map(_family, self._runs), FOLDS)
        for fold in range(FOLDS) if by_family else self._scored:
            homes = [families[_family(run)] if by_family else self._fifth[run.task_key] for run in self._runs]
            held = [run for run, home in zip(self._runs, homes, strict=True) if home == fold]
            if test := [run for run in held if self._fifth[run.task_key] in self._scored]:
                yield [index for index, home in enumerate(homes) if home != fold], test

    def with_model(self, model: Auditor, far: float, out: Path) -> tuple[dict[str, Scores], dict[str, float]]:
        """The `real` recipe holds out the first half of the tasks, so only one fifth is scored here."""
        unseen = model.settings.held_out(self._all)
        fifths = range(1) if self._is_test else self._scored
        test = [run for run in unseen if self._fifth[run.task_key] in fifths]
        if not test or (
            self._is_test and len(test) < sum(self._fifth[run.task_key] == 0 for run in self._all)
        ):
            raise InputError(
                f"{model.name} trained on the tasks to score; train it with the `real` recipe's shares"
            )
        scored = {run.task_key for run in test}
        train = [run for run in self._all if run.task_key not in scored and self._fifth[run.task_key]]
        log.info("WorkBench, the language model")
        alone = model.with_settings(
            calibrated_settings(model, model.settings.held_out(train), far, out, "expected")
        )
        predictions = {"the language model alone": audit_runs(alone, test, out / "model.jsonl")}
        log.info("WorkBench, the cascade")
        fitted = fit_learned(Examples.of(train), range(len(train)), far=far)
        learned, cascade = (calibrated_auditor(fitted, train, far, second) for second in (None, model))
        predictions["the learned scorer on those tasks"] = [predict(learned, run) for run in test]
        before = model.scorer.usage.calls
        predictions["the cascade on those tasks"] = [predict(cascade, run) for run in test]
        share = 100 * (model.scorer.usage.calls - before) / sum(len(run.steps) for run in test)
        rows: dict[str, Scores] = {
            f"WorkBench, {name}": _scores(own, far) | {"rivals": {}} for name, own in predictions.items()
        }
        contenders = rivals.contenders(train, [], test, far, "expected")
        rows["WorkBench, the language model alone"]["rivals"] = {
            name: _scores(contender()) for name, contender in contenders.items()
        }
        speed = step_speed(learned, alone, test) | {"cascade_model_calls_per_100_steps": round(share, 1)}
        return rows, speed


def _scores(predictions: Sequence[Prediction], far: float | None = None) -> Scores:
    kinds = {kind: summarise(group) for kind, group in by_fault(predictions).items()}
    return summarise(predictions) | {"far_asked": far and 100 * far, "by_fault": kinds}


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds workbench, tau2 and mr-gsm8k.")],
    model: Annotated[Path | None, option("A language model trained by the `real` recipe.")] = None,
    split: Split = "test",
    out: Annotated[Path, out_option("The folder for the figures and the model's risks.")] = Path(
        "runs/real-errors"
    ),
    base_url: BaseUrl = None,
    served_name: ServedName = None,
    as_json: AsJson = False,
) -> None:
    """Measure `forewarn learn` on real agents' own mistakes, in tasks that it never saw."""
    second = second_scorer(model, base_url, served_name)
    with exclusive_folder(out):
        write_json(out / f"real-{split}.json", result := real_bench(data, split, out, second))
    print_result(result, as_json, _print_real)


def _print_real(result: dict[str, Any]) -> None:
    def cell(scores: dict[str, Any] | None, metric: str = "on_time_f1") -> str:
        return (
            ""
            if not scores or scores[metric] is None
            else f"{scores[metric]:.1f} ({interval(scores, metric)})"
        )

    rows = []
    for title, row in result["rows"].items():
        for name, scores in {
            title: row,
            **{f"  {RIVAL_TITLES[key]}": own for key, own in row["rivals"].items()},
        }.items():
            kinds = [cell(scores["by_fault"].get(kind)) for kind in (WRONG_WRITE, OMISSION)]
            rows.append((name, [cell(scores), cell(scores, "far"), *kinds]))
    print_table(["On-time F1", "FAR", "Wrong writes", "Omissions"], rows, width=140)
    print(f"On the {result['split']} tasks, with 95% intervals over tasks.")
    print("The last two columns are the on-time F1 of that kind of failure with all the successful runs.")
    for name, value in result.get("speed", {}).items():
        print(f"{name.replace('_', ' ')}: {value:,}")
    for note in result["notes"]:
        print(note)


if __name__ == "__main__":
    run_script(main)
