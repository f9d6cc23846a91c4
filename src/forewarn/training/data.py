"""A recipe's data, simulated or read, in its four splits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_models
from forewarn.labelling.grouping import grouped
from forewarn.labelling.pairs import Pair
from forewarn.labelling.simulate import Tasks, gsm8k_tasks, practice_tasks, simulate
from forewarn.labelling.splits import SPLITS, Splits, by_task, check_disjoint, read_splits, split_runs
from forewarn.runs import SAFE, Run, read_runs
from forewarn.runs.sample import SAMPLE_DOMAIN, SAMPLE_FILE
from forewarn.scorers.language.prompts import FormatName
from forewarn.teams.practice import DOMAINS
from forewarn.training.recipe import Data

_WEIGHT = "training_weight"


def load_splits(data: Data, seed: int, counts: Counter[str]) -> Splits:
    source = data.source or ("runs" if data.path else "practice")
    if source == "practice":
        if data.path:
            raise InputError("data.path is set but data.source is practice; set data.source=runs to use it")
        return _built_in(data, seed, counts)
    if data.path is None:
        raise InputError(f"this recipe needs its data: add data.path=PATH (data.source is {source})")
    if isinstance(data.path, dict):
        if source != "runs" or not data.path:
            raise InputError("several sources are for data.source=runs; write data.path={PATH: WEIGHT, ...}")
        return _split(
            [_weighted(Path(name), weight) for name, weight in data.path.items()], data, seed, counts
        )
    path = Path(data.path)
    if source == "gsm8k":
        training, test = (gsm8k_tasks(path / f"{name}.jsonl", seed, counts) for name in ("train", "test"))
        return _simulated(data, training, test, counts)
    if (path / "train.jsonl").is_file():
        splits = read_splits(path)
        check_disjoint(splits)
        return splits
    return _split([read_runs(data.path)], data, seed, counts)


def _split(sources: list[list[Run]], data: Data, seed: int, counts: Counter[str]) -> Splits:
    """Sources may share a task. One that names its own splits must not take the others' shares of them."""
    pins: dict[str, frozenset[str]] = {}
    for runs in sources:
        if repeated := next((run.id for run in runs if run.id in pins), None):
            raise InputError(f"two sources of data.path have a run {repeated!r}; give each its own id")
        pins |= dict.fromkeys((run.id for run in runs), frozenset(run.split for run in runs if run.split))
    alike, splits = defaultdict[frozenset[str], list[Run]](list), Splits({name: [] for name in SPLITS})
    for task in by_task(grouped(run for runs in sources for run in runs)).values():
        alike[frozenset(name for run in task for name in pins[run.id])] += task
    for runs in alike.values():
        for name, own in split_runs(runs, data.shares.model_dump(), seed).items():
            splits.setdefault(name, []).extend(own)
    counts["runs set aside because their task is in the test split"] += len(splits.get("overlap", []))
    if data.all_failures:
        kept = {run.task_key for run in splits["calibration"] if run.succeeded or run.split}
        splits["train"] += [run for run in splits["calibration"] if run.task_key not in kept]
        splits["calibration"] = [run for run in splits["calibration"] if run.task_key in kept]
    return splits


def _built_in(data: Data, seed: int, counts: Counter[str]) -> Splits:
    """The practice teams' runs and the sample's, as far as `data.domains` names them."""
    known = (*DOMAINS, SAMPLE_DOMAIN)
    if not data.domains or not set(data.domains) <= set(known):
        raise InputError(f"data.domains is {data.domains}; choose from {', '.join(known)}")
    splits: Splits = {name: [] for name in SPLITS}
    if teams := [domain for domain in data.domains if domain != SAMPLE_DOMAIN]:
        tasks = practice_tasks(seed, teams)
        splits = _simulated(data, tasks, tasks, counts)
    if SAMPLE_DOMAIN in data.domains:
        for name, runs in split_runs(read_runs(SAMPLE_FILE), data.shares.model_dump(), seed).items():
            splits[name] += runs[: getattr(data.tasks, name)][
                : data.tasks.sample if name == "train" else None
            ]
    return splits


def _weighted(path: Path, weight: float) -> list[Run]:
    splits = read_splits(path) if (path / "train.jsonl").is_file() else {"": read_runs(path)}
    return [
        run.model_copy(update={"split": name or run.split, "meta": run.meta | {_WEIGHT: weight}})
        for name, runs in splits.items()
        for run in runs
    ]


def weight_of(run: Run) -> float:
    return run.meta.get(_WEIGHT, 1.0)


def _has_unfit_label(run: Run) -> bool:
    return run.true_step is None or (run.true_step == SAFE and run.outcome == "failure")


def trainable_runs(runs: Sequence[Run], outcomes: bool = False) -> list[Run]:
    """With `outcomes`, a run needs no label, and its outcome overrules one that cannot be right."""
    if outcomes:
        runs = [run.model_copy(update={"label": None}) if _has_unfit_label(run) else run for run in runs]
    usable = [run for run in runs if run.steps and (run.true_step is not None or (outcomes and run.outcome))]
    if outcomes and len({run.succeeded for run in usable}) < 2:
        raise InputError("the training data needs both successful and failed runs; see `forewarn data check`")
    if not outcomes and all(run.fault_step is None for run in usable):
        raise InputError(
            "the training data has no failed run with a step label; see `forewarn data check`, "
            "use --config real, or add data.learned_labels=true"
        )
    return usable


def load_pairs(path: str, prompt_format: FormatName, splits: Splits) -> list[Pair]:
    pairs = read_models(Path(path), Pair)
    if not pairs:
        raise InputError(f"{path} holds no pair; build it with `forewarn data pairs`")
    held_out = {run.task_key: name for name, runs in splits.items() if name != "train" for run in runs}
    for pair in pairs:
        if pair.prompt_format != prompt_format:
            raise InputError(
                f"{path} holds `{pair.prompt_format}` pairs; rebuild it with --prompt-format {prompt_format}"
            )
        if split := held_out.get(pair.run.task_key):
            raise InputError(
                f"{path}: run {pair.run.id} is from the {split} split; build pairs from train alone"
            )
    return pairs


def _simulated(data: Data, tasks: Tasks, test_tasks: Tasks, counts: Counter[str]) -> Splits:
    """Held-out tasks are drawn first, so more training tasks or faults leave them as they are."""
    return {
        "test": simulate(test_tasks, data.tasks.test, 1, counts),
        "calibration": simulate(tasks, data.tasks.calibration, 0, counts),
        "validation": simulate(tasks, data.tasks.validation, 1, counts),
        "train": simulate(tasks, data.tasks.train, data.faults_per_task, counts),
    }
