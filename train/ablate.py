"""The paper's table: the base model, each stage alone and both, over several seeds.

    python train/ablate.py --config paper-7b --seeds 3
    python train/ablate.py --config smoke --arms both 'grpo.kl=[0.01,0.1]'

A seed varies only the training, so every arm is scored on the same runs. The same command resumes, and
several copies of it share the work in one folder.
Its statistics are in ablation_table.py.
Manual: docs/reference/training.md
"""

import gc
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import torch
import yaml
from ablation_table import ARMS, Name, Results, print_ablation, summarised
from filelock import FileLock, Timeout

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibration_runs
from forewarn.auditor.folder import TRAINING_FILE, Settings, read_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import (
    FOLDER_LOCK,
    data_hash,
    lock_beside,
    read_model,
    write_models,
    write_text,
)
from forewarn.base.progress import log
from forewarn.cli import run_script
from forewarn.cli.common import listed_names, print_result
from forewarn.cli.options import AsJson, Overrides, option, out_option
from forewarn.cli.training import Config
from forewarn.evaluation.predictions import audit_runs, read_for_scoring
from forewarn.evaluation.rivals import contenders
from forewarn.labelling.splits import SPLITS, Splits, read_splits, write_splits
from forewarn.models.local import LocalModel
from forewarn.pipelines.calibrate import calibrated_settings
from forewarn.runs.schema import text_key
from forewarn.training import run_folder
from forewarn.training.bppo.train import train_bppo
from forewarn.training.data import load_splits
from forewarn.training.grpo.rewards import reward_functions
from forewarn.training.grpo.rollout_server import vllm_mode
from forewarn.training.grpo.train import train_grpo
from forewarn.training.recipe import Data, Recipe, StageName, load_recipe
from forewarn.training.run_folder import Manifest

_HERE = Path(__file__).resolve().parent
_UNUSED = {
    "base": r"(bppo|grpo|lora|signs|precision|gradient_checkpointing)\b",
    "bppo": r"grpo\b",
    # `text_weight` also says whether the model writes.
    "grpo": r"bppo\.(?!text_weight)",
    "both": r"$^",
}


def _takes_a_list(key: str) -> bool:
    kind: Any = Recipe
    for name in key.split("."):
        kind = getattr(getattr(kind, "model_fields", {}).get(name), "annotation", None)
    return "list[" in str(kind)


def swept_values(override: str) -> list[str] | None:
    """The values of a sweep, as they were written. A setting that is a list is swept by a list of lists."""
    key, _, text = override.partition("=")
    with suppress(yaml.YAMLError):
        node = yaml.compose(text)
        items = node.value if isinstance(node, yaml.SequenceNode) else []
        if not _takes_a_list(key) or all(isinstance(item, yaml.SequenceNode) for item in items):
            return [text[item.start_mark.index : item.end_mark.index] for item in items] or None
    return None


def _folder_name(*parts: str) -> str:
    name = ",".join(parts)
    plain = re.sub(r"[^\w=,.+-]", "_", name)[:100]
    return name if plain == name else f"{plain}-{text_key(name)[:8]}"


def _seeds(text: str, first: int) -> list[int]:
    if not re.fullmatch(r"[1-9]\d{0,2}|(\d{1,9},)+\d{0,9}", text):
        raise InputError(f"cannot read --seeds {text}; give how many, such as 3, or which, such as 0,2 or 2,")
    return sorted({*map(int, listed_names([text]) or ())} if "," in text else range(first, first + int(text)))


@dataclass(frozen=True)
class Trial:
    """An arm with one seed. `swept` holds only the sweep's settings that can change this arm."""

    arm: str
    swept: tuple[str, ...]
    seed: int

    @classmethod
    def of(cls, arm: str, swept: Sequence[str], seed: int) -> "Trial":
        kept = [setting for setting in swept if not re.match(_UNUSED[arm], setting)]
        return cls(arm, tuple(kept), 0 if arm == "base" else seed)

    @property
    def path(self) -> Path:
        return Path(_folder_name(self.arm, *self.swept), "" if self.arm == "base" else f"seed-{self.seed}")


class Ablation:
    def __init__(self, config: str, overrides: Sequence[str], out: Path | None, split: str | None) -> None:
        swept = {text.partition("=")[0]: values for text in overrides if (values := swept_values(text))}
        if "seed" in swept:
            raise InputError("give several seeds as --seeds; `seed` chooses the data, which they all share")
        self.config, self.fixed = config, [text for text in overrides if not swept_values(text)]
        self.variants = [*product(*([f"{key}={value}" for value in swept[key]] for key in swept))]
        self.usual = self.recipe(())
        for recipe in map(self.recipe, self.variants):
            if recipe.grpo.start:
                raise InputError("each arm says where stage 2 starts; leave out grpo.start")
            # Now, and not after hours of stage 1.
            reward_functions(recipe.grpo)
        self.out = (out or Path("runs", self.usual.name, "ablation")).resolve()
        # A sweep chooses a setting, which the test must not do.
        self.split = split or ("validation" if swept else "test")
        if self.split not in ("test", "validation"):
            raise InputError(f"no split {split!r} to score; choose test or validation")
        self._checked: set[Path] = set()

    def recipe(self, swept: Sequence[str]) -> Recipe:
        return load_recipe(self.config, [*self.fixed, *swept])

    def trials(self, arms: Sequence[str], seeds: Sequence[int]) -> list[Trial]:
        """`both` comes last, since it waits for stage 1."""
        ordered = [arm for arm in ("bppo", "grpo", "base", "both") if arm in arms]
        return [*dict.fromkeys(Trial.of(*parts) for parts in product(ordered, self.variants, seeds))]

    def scores_folder(self, trial: Trial) -> Path:
        return self.out / trial.path / self.split

    def is_done(self, trial: Trial) -> bool:
        return (self.scores_folder(trial) / "predictions.jsonl").is_file()

    def data(self, swept: Sequence[str]) -> Path:
        """Built-in data is made once. Files are read again, to see that they have not changed."""
        swept = [setting for setting in swept if re.match(r"data\b", setting)]
        folder, recipe = self.out / _folder_name("data", *swept), self.recipe(swept)
        config = recipe.model_dump(include={"data", "seed"})
        with FileLock(lock_beside(folder)):
            is_new = not (folder / TRAINING_FILE).is_file()
            if folder not in self._checked and (is_new or recipe.data.path):
                splits = self._checked_splits(recipe)
                if is_new:
                    write_splits(folder, splits)
                run_folder.claim(folder, config, {f"{name} data": data_hash(splits[name]) for name in SPLITS})
            elif folder not in self._checked:
                run_folder.claim(folder, config, read_model(folder / TRAINING_FILE, Manifest).hashes)
        self._checked.add(folder)
        return folder

    def _checked_splits(self, recipe: Recipe) -> Splits:
        splits = load_splits(recipe.data, recipe.seed, Counter())
        if empty := [name for name in ("train", self.split) if not splits[name]]:
            raise InputError(f"the {empty[0]} split is empty; change data.tasks or data.shares")
        if recipe.format == "stream":
            calibration_runs(splits["calibration"], recipe.far, promise=recipe.promise)
        return splits

    def claim(self, trial: Trial, write: bool = True) -> None:
        """Each arm keeps only the settings that it used, so that a change to stage 2 spares stage 1."""
        recipe = self.recipe(trial.swept)
        settings = run_folder.flattened(recipe.model_dump(exclude={"wandb_project", "name"}))
        used = {key: value for key, value in settings.items() if not re.match(_UNUSED[trial.arm], key)}
        hashes = recipe.grpo.reward_hashes() if trial.arm in ("grpo", "both") else {}
        run_folder.claim(self.out / trial.path, used, hashes, write)

    def check_folder(self, trials: Sequence[Trial]) -> None:
        if self.out.is_file():
            raise InputError(f"{self.out} is a file; give a folder for --out")
        with FileLock(self.out / FOLDER_LOCK):
            run_folder.refuse_if_used(self.out, resume=True)
            run_folder.claim(self.out, {"ablation": True}, {})
        for trial in trials:
            self.claim(trial, write=False)

    def run(self, trials: Sequence[Trial], launcher: str | None) -> None:
        """First what no other process has taken, and then the rest, which has mostly been done by then."""
        for trial in trials:
            self.data(trial.swept)
        for wait, trial in product((0, -1), trials):
            lock = FileLock(self.out / ".locks" / _folder_name(*trial.path.parts, self.split), timeout=wait)
            with suppress(Timeout), lock:
                if not self.is_done(trial):
                    self.score(trial, None if trial.arm == "base" else self.trained(trial, launcher))

    def trained(self, trial: Trial, launcher: str | None) -> Path:
        folder, recipe = self.out / trial.path / "model", self.recipe(trial.swept)
        with FileLock(lock_beside(folder)):
            if folder.with_name(TRAINING_FILE).is_file():
                self.claim(trial)
                return folder
            data = recipe.data
            recipe.data = Data(
                path=str(self.data(trial.swept)), pairs=data.pairs, learned_labels=data.learned_labels
            )
            recipe.seed, recipe.grpo.start = trial.seed, "base"
            if trial.arm == "both":
                recipe.grpo.start = str(self.trained(Trial.of("bppo", trial.swept, trial.seed), launcher))
            log.info(f"Training {trial.path}")
            _train("bppo" if trial.arm == "bppo" else "grpo", recipe, folder, launcher)
            self.claim(trial)
        return folder

    def score(self, trial: Trial, model: Path | None) -> None:
        log.info(f"Scoring {trial.path}")
        recipe, folder = self.recipe(trial.swept), self.scores_folder(trial)
        splits = read_splits(self.data(trial.swept))
        auditor = Auditor.load(model) if model else _untrained(recipe)
        if recipe.format == "stream":
            held = calibrated_settings(
                auditor, splits["calibration"], recipe.far, folder.parent, recipe.promise
            )
            auditor = auditor.with_settings(held)
        if model is None:
            self.claim(trial)
            self._score_rivals(recipe, splits, folder)
        audit_runs(auditor, splits[self.split], folder / "predictions.jsonl")

    def _score_rivals(self, recipe: Recipe, splits: Splits, folder: Path) -> None:
        train, calibration, scored = (splits[name] for name in ("train", "calibration", self.split))
        for name, predict in contenders(train, calibration, scored, recipe.far, recipe.promise).items():
            try:
                write_models(folder / "rivals" / f"{name}.jsonl", predict())
            except InputError as cause:
                log.info(f"The {name} rival is left out: {cause}")

    def results(self, trials: Sequence[Trial]) -> Results:
        found: Results = {}
        for trial in filter(self.is_done, trials):
            folder = self.scores_folder(trial)
            rivals = {path.stem: path for path in sorted(folder.glob("rivals/*.jsonl"))}
            for name, path in {trial.arm: folder / "predictions.jsonl", **rivals}.items():
                found.setdefault(Name(name, trial.swept), {})[trial.seed] = read_for_scoring(path)
        return found

    def comparisons(self) -> Iterator[tuple[Name, Name]]:
        """What each stage adds, and each value of a sweep against the first."""

        def name(arm: str, variant: Sequence[str]) -> Name:
            return Name(arm, Trial.of(arm, variant, 0).swept)

        for variant in self.variants:
            for arm, other in (("bppo", "base"), ("grpo", "base"), ("both", "bppo"), ("both", "grpo")):
                yield name(arm, variant), name(other, variant)
            yield from ((name(arm, variant), name(arm, self.variants[0])) for arm in ARMS)


def _untrained(recipe: Recipe) -> Auditor:
    """With the recipe's prompt, less the signs, which mean nothing before training."""
    settings = read_settings(recipe.model, recipe.format) or Settings(
        prompt_format=recipe.format,
        limits=recipe.limits,
        evidence=recipe.evidence,
        prompted=recipe.format == "think",
    )
    return Auditor(LocalModel.load(recipe.model), settings, recipe.model)


def default_launcher(recipe: Recipe, gpus: int) -> list[str]:
    """Nothing, where the stage can run in this process. vLLM gives its memory back only when it exits."""
    if gpus < 2:
        return [sys.executable] * bool(vllm_mode(recipe.grpo))
    shards = ["--config_file", str(_HERE.parent / "configs/accelerate/fsdp.yaml")]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", str(gpus)]
    return launch + (["--multi_gpu"] if recipe.lora else shards)


def _train(stage: StageName, recipe: Recipe, folder: Path, launcher: str | None) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    command = shlex.split(launcher) if launcher else default_launcher(recipe, torch.cuda.device_count())
    if not command:
        (train_bppo if stage == "bppo" else train_grpo)(recipe, folder, resume=True)
        return
    write_text(file := folder.with_name("recipe.yaml"), yaml.safe_dump(recipe.model_dump()))
    command += [str(_HERE / f"{stage}.py"), "--config", str(file), "--out", str(folder), "--resume"]
    try:
        # Standard output is for the table alone.
        subprocess.run(command, stdout=sys.__stderr__, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"{folder} was not trained ({error}); fix that and repeat the command") from None


def main(
    overrides: Overrides = None,
    config: Config = "small",
    out: Annotated[Path | None, out_option("Default: runs/RECIPE/ablation.")] = None,
    seeds: Annotated[str, option("How many seeds, such as 3, or which, such as 0,2 or 2,")] = "1",
    arms: Annotated[list[str] | None, option(f"Some of {', '.join(ARMS)}. Default: all.")] = None,
    split: Annotated[
        str | None, option("test or validation. Default: test, or validation in a sweep.")
    ] = None,
    launcher: Annotated[str | None, option("The command that starts each stage's script.")] = None,
    gather: Annotated[bool, option("Only print what is finished.", "--gather")] = False,
    resume: Annotated[bool, option("It resumes in any case.", "--resume", hidden=True)] = False,
    as_json: AsJson = False,
) -> None:
    """Train and score the base model, each stage alone and both. A list of values is a sweep."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("this starts each stage itself; run it with python, and give --launcher if need be")
    if unknown := {*(arms := listed_names(arms) or [*ARMS])} - {*ARMS}:
        raise InputError(f"no arm {min(unknown)!r}; choose from {', '.join(ARMS)}")
    ablation = Ablation(config, overrides or (), out, split)
    trials = ablation.trials(arms, _seeds(seeds, ablation.usual.seed))
    if gather and not any(map(ablation.is_done, trials)):
        raise InputError(f"none of these arms is finished in {ablation.out}; leave out --gather")
    ablation.check_folder(trials)
    if not gather:
        ablation.run(trials, launcher)
    result: dict[str, Any] = summarised(ablation.results(trials), ablation.comparisons())
    unfinished = [str(trial.path) for trial in trials if not ablation.is_done(trial)]
    print_result(result | {"split": ablation.split, "unfinished": unfinished}, as_json, print_ablation)


if __name__ == "__main__":
    run_script(main)
