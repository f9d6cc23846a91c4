"""Every scorer and rival on real agents' own mistakes, in public runs of tasks that none of them saw.

Tasks fall into fifths by a hash. The first two are the test, and each is scored by an auditor that learned
from the other four. The last three are the validation tasks, on which every design choice is made.

    python eval/real_agents.py DATA [ROW...] [--trained DIR]

Manual: docs/reference/evaluation.md
"""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from forewarn.auditor import Auditor, CalibrationWarning
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder, write_json, write_models
from forewarn.base.progress import log
from forewarn.cli import run_script
from forewarn.cli.common import print_result, print_table
from forewarn.cli.options import AsJson, Split, option, out_option
from forewarn.evaluation import rivals
from forewarn.evaluation.metrics import Scores, difference, mean_difference, summarise
from forewarn.evaluation.predictions import Prediction, predict, prediction_for, read_predictions
from forewarn.evaluation.tables import RIVAL_TITLES, interval
from forewarn.labelling.grouping import grouped
from forewarn.labelling.splits import shuffled_tasks, task_folds
from forewarn.pipelines.learn import calibrated_auditor, with_model
from forewarn.runs import LabelWarning, Run, read_runs
from forewarn.runs.schema import labelled_by_outcome
from forewarn.scorers.cascade import CASCADE
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import FOLDS, Fitted, fit_learned

FAR = 0.05
_TEST_FIFTHS = 2
_COLUMNS = {
    "alarms_on_failures": "Failures caught",
    "on_time_f1": "On-time F1",
    "alarms_on_successes": "FAR",
    "steps_saved": "Steps saved",
}
_TITLES = {
    "trees": "The learned scorer",
    **RIVAL_TITLES,
    "model": "First fifth: the language model",
    "trees_beside": "First fifth: the learned scorer",
    "cascade": "First fifth: the cascade",
}

Predictions = list[Prediction]


@dataclass(frozen=True)
class Row:
    title: str
    folder: str
    use_labels: bool = True
    unseen_families: bool = False


ROWS = {
    "workbench": Row("WorkBench", "workbench"),
    "workbench-outcomes": Row("WorkBench, from outcomes alone", "workbench", use_labels=False),
    "workbench-templates": Row("WorkBench, unseen templates", "workbench", unseen_families=True),
    "tau2": Row("tau2", "tau2"),
    "mr-gsm8k": Row("MR-GSM8K", "mr-gsm8k"),
    "intercode": Row("InterCode", "intercode"),
    "fireact": Row("FireAct", "fireact"),
    "dylan": Row("DyLAN", "dylan"),
    "processbench": Row("ProcessBench", "processbench"),
    "swe-bench": Row("SWE-bench", "swe-bench"),
}
"""A row that has its folder's name is a data set, and counts in the means. The others vary one."""


def _family(run: Run) -> str:
    return str(run.meta.get("family", run.task_key))


class _DataSet:
    def __init__(self, folder: Path, split: str) -> None:
        runs = grouped(labelled_by_outcome(run) for run in read_runs(folder) if run.can_teach)
        order = shuffled_tasks(run.task_key for run in runs)
        size = max(1, round(len(order) / FOLDS))
        self.fifth = {key: min(place // size, FOLDS - 1) for place, key in enumerate(order)}
        fifths = range(_TEST_FIFTHS) if split == "test" else range(_TEST_FIFTHS, FOLDS)
        self.runs = [run for run in runs if split == "test" or self.fifth[run.task_key] in fifths]
        self.scored = [run for run in runs if self.fifth[run.task_key] in fifths]

    @cached_property
    def examples(self) -> Examples:
        return Examples.of(self.runs)

    def rounds(self, row: Row) -> list["_Round"]:
        families = task_folds(map(_family, self.runs), FOLDS)

        def fold_of(run: Run) -> int:
            return families[_family(run)] if row.unseen_families else self.fifth[run.task_key]

        return [
            _Round(self, row, [at for at, run in enumerate(self.runs) if fold_of(run) != fold], list(test))
            for fold, test in groupby(sorted(self.scored, key=fold_of), fold_of)
        ]


class _Round:
    """Some runs to score, and the scorers that learn from the places `chosen`."""

    def __init__(self, data: _DataSet, row: Row, chosen: list[int], test: list[Run]) -> None:
        self._data, self._row, self._chosen, self.test = data, row, chosen, test
        self._train = [data.runs[place] for place in chosen]
        self.scorers: dict[str, Callable[[], Predictions]] = {"trees": partial(self.learned, test)}
        # The rivals use the labels in any case, so they would only repeat the first row's figures.
        if row.use_labels:
            self.scorers |= rivals.contenders(self._train, [], test, FAR, "expected")

    @cached_property
    def _fitted(self) -> Fitted:
        key = _family if self._row.unseen_families else lambda run: run.task_key
        return fit_learned(self._data.examples, self._chosen, self._row.use_labels, FAR, key)

    def learned(self, test: Sequence[Run]) -> Predictions:
        auditor = calibrated_auditor(self._fitted, self._train, FAR)
        return [predict(auditor, run) for run in test]

    def joined(self, model: Auditor) -> tuple[Auditor, str]:
        return with_model(self._fitted, self._train, FAR, model)


class _Store:
    """Each scorer's finished predictions, so that a second call goes on where the first ended."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.reused = folder, 0

    def kept(self, name: str, runs: Sequence[Run], compute: Callable[[], Predictions]) -> Predictions:
        path = self.folder / f"{name}.jsonl"
        earlier = read_predictions(path) if path.is_file() else []
        if {own.conv_id for own in earlier} == {run.id for run in runs}:
            self.reused += 1
            return earlier
        log.info(name)
        write_models(path, found := compute())
        return found


def _in_each(rounds: Sequence[_Round], scorer: str) -> Predictions:
    return [prediction for own in rounds for prediction in own.scorers[scorer]()]


def _with_model(
    trained: Path, first: _Round, trees: Predictions, store: _Store
) -> tuple[dict[str, Predictions], dict[str, Any]]:
    """Also whether the model is kept. The `real` recipe tests on the first fifth."""
    stored = {own.conv_id: own for own in read_predictions(trained / "predictions.jsonl")}
    test = [run for run in first.test if run.id in stored]
    # The recipe also counts tasks with no outcome, so its fifth may end a few tasks away from this one.
    if len(test) < 0.9 * len(first.test):
        raise InputError(f"{trained} was tested on other tasks; train it with the `real` recipe's shares")

    def cascade() -> Predictions:
        model = Auditor.load(trained / "auditor")
        if len(model.settings.held_out(test)) < len(test):
            raise InputError(f"{trained} trained on the tasks to score; use the `real` recipe's shares")
        auditor, note = first.joined(model)
        write_json(choice, {"kept": auditor.scorer.kind == CASCADE, "note": note})
        return [predict(auditor, run) for run in test]

    alone = [
        prediction_for(run, own.pred_step if own.alarm else None, own.detection_step, status=own.status)
        for run in test
        for own in [stored[run.id]]
    ]
    # Named after the model's predictions, so that a new model is not given an old one's cascade.
    name = f"{trained.name}/cascade-{data_hash(list(stored.values()))[:12]}"
    if not (choice := store.folder / f"{name}.json").is_file():
        choice.with_suffix(".jsonl").unlink(missing_ok=True)
    shared = {run.id for run in test}
    found = {
        "model": alone,
        "trees_beside": [own for own in trees if own.conv_id in shared],
        "cascade": store.kept(name, test, cascade),
    }
    return found, json.loads(choice.read_bytes())


def _scores(predictions: Predictions) -> Scores:
    """Each kind of failure is scored with all the successful runs."""
    kinds = {
        kind: summarise([own for own in predictions if own.fault == kind or own.succeeded])
        for kind in sorted({own.fault for own in predictions if own.fault})
    }
    domains = {
        domain: summarise([own for own in predictions if own.domain == domain])
        for domain in sorted({own.domain for own in predictions})
    }
    return summarise(predictions) | {"by_fault": kinds, "by_domain": domains}


def _chosen_rows(data: Path, names: Sequence[str]) -> list[str]:
    for name in names:
        if name not in ROWS:
            raise InputError(f"there is no row {name!r}; choose from {', '.join(ROWS)}")
        if not (data / ROWS[name].folder).is_dir():
            raise InputError(f"{data} has no folder {ROWS[name].folder}; see docs/reference/importing.md")
    found = [name for name, row in ROWS.items() if (data / row.folder).is_dir()]
    if not found:
        raise InputError(f"{data} has no folder of a public data set; see docs/reference/importing.md")
    return [name for name in found if name in names or not names]


def real_agents(
    data: Path, names: Sequence[str], split: str, out: Path, trained: Path | None = None
) -> dict[str, Any]:
    chosen, store = _chosen_rows(data, names), _Store(out / split)
    modelled = [name for name in chosen if trained and (trained / name / "predictions.jsonl").is_file()]
    if trained and split != "test":
        raise InputError(
            "a trained model has predictions only for test tasks; leave out --trained or --split"
        )
    if trained and not modelled:
        raise InputError(f"{trained} has no finished quickstart in a folder named {' or '.join(chosen)}")
    rows, gains, kept, pairs = {}, {}, {}, []
    notes = [
        f"{row.title} is left out: {data} has no {row.folder}."
        for name, row in ROWS.items()
        if name not in chosen and not names
    ]
    for folder, own_rows in groupby(chosen, lambda name: ROWS[name].folder):
        data_set = _DataSet(data / folder, split)
        for name in own_rows:
            rounds, found = data_set.rounds(ROWS[name]), {}
            for scorer in (key for key in _TITLES if all(key in own.scorers for own in rounds)):
                try:
                    found[scorer] = store.kept(
                        f"{name}/{scorer}", data_set.scored, partial(_in_each, rounds, scorer)
                    )
                except InputError as cause:
                    if scorer == "trees":
                        raise InputError(f"{name}: {cause}") from None
                    notes.append(f"{ROWS[name].title}: {_TITLES[scorer]} is left out, as {cause}.")
            if trained and name in modelled:
                beside, choice = _with_model(trained / name, rounds[0], found["trees"], store)
                found, kept[name] = found | beside, choice["kept"]
                notes.append(f"{ROWS[name].title}: {choice['note']}")
                pairs.append((found["cascade"], found["trees_beside"]))
                gains[name] = difference(*pairs[-1])
            rows[name] = {scorer: _scores(own) for scorer, own in found.items()}
    if store.reused:
        notes.append(
            f"{store.reused} rows are from an earlier call. Delete them in {out / split} to repeat them."
        )
    return {
        "split": split,
        "far_asked": 100 * FAR,
        "rows": rows,
        "means": _means([own for name, own in rows.items() if name == ROWS[name].folder]),
        "cascade_less_trees": gains | ({"mean": mean_difference(pairs)} if pairs else {}),
        "model_kept": kept,
        "notes": notes,
    }


def _means(rows: Sequence[dict[str, Scores]]) -> dict[str, dict[str, Any]]:
    """Each data set weighs the same. On-time F1 has no mean, since few data sets have it."""
    means = {}
    for scorer in _TITLES:
        if own := [row[scorer] for row in rows if scorer in row]:
            means[scorer] = {"data_sets": len(own), "intervals": {}} | {
                metric: round(mean(scores[metric] for scores in own), 2)
                for metric in _COLUMNS
                if metric != "on_time_f1" and all(scores[metric] is not None for scores in own)
            }
    return means


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds the public data sets.")],
    rows: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(ROWS)}. Default: all.")] = None,
    trained: Annotated[Path | None, option("A folder with a `real` quickstart for some data sets.")] = None,
    split: Split = "test",
    out: Annotated[Path, out_option("The folder for the figures and predictions.")] = Path(
        "runs/real-agents"
    ),
    as_json: AsJson = False,
) -> None:
    """Measure every scorer and rival on real agents' own mistakes. The same command resumes it."""
    with exclusive_folder(out), warnings.catch_warnings():
        for kind in (CalibrationWarning, LabelWarning):
            warnings.simplefilter("ignore", kind)
        write_json(out / f"{split}.json", result := real_agents(data, rows or [], split, out, trained))
    print_result(result, as_json, _print_table)


def _cells(scores: Scores, sign: str = "") -> list[str]:
    return [
        ""
        if scores.get(metric) is None
        else f"{scores[metric]:{sign}.1f} ({interval(scores, metric)})".removesuffix(" ()")
        for metric in _COLUMNS
    ]


def _print_table(result: dict[str, Any]) -> None:
    lines, gains = list[tuple[str, Sequence[str]]](), result["cascade_less_trees"]
    for name, scorers in result["rows"].items():
        lines.append((ROWS[name].title, []))
        lines += [(f"  {_TITLES[scorer]}", _cells(scores)) for scorer, scores in scorers.items()]
        if name in gains:
            choice = "kept" if result["model_kept"][name] else "left out"
            lines.append(
                (f"  The cascade less the learned scorer (model {choice})", _cells(gains[name], "+"))
            )
    lines.append(("Mean, with the number of data sets", []))
    lines += [(f"  {_TITLES[key]} ({own['data_sets']})", _cells(own)) for key, own in result["means"].items()]
    if gains:
        lines.append(
            (f"  The cascade less the learned scorer ({len(gains) - 1})", _cells(gains["mean"], "+"))
        )
    print_table(list(_COLUMNS.values()), lines, width=150)
    print(f"In percent, on the {result['split']} tasks, with a FAR of {result['far_asked']:g} asked.")
    print("Ranges are 95% intervals over tasks, and those of a difference are paired.")
    for note in result["notes"]:
        print(note)


if __name__ == "__main__":
    run_script(main)
