"""Record a team, label its failures by replay, retrain, recalibrate and gate it, round after round."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibration_runs, tasks_needed
from forewarn.auditor.folder import Promise, read_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import data_hash, exclusive_folder, write_json, write_text
from forewarn.base.files.text import read_text
from forewarn.base.progress import Progress, log
from forewarn.debugger import Checkpoints, Debugger, Investigation, Replayable
from forewarn.debugger.debugger import RAN_OUT
from forewarn.debugger.job import Case, debug_cases, earliest_labels, met_an_error
from forewarn.evaluation.intervals import percent, told_change
from forewarn.evaluation.metrics import Scores
from forewarn.labelling.filtering import filter_runs
from forewarn.labelling.splits import SPLITS, Splits, split_runs, write_splits
from forewarn.pipelines.calibrate import calibrated_settings
from forewarn.pipelines.evaluate import evaluate
from forewarn.pipelines.team_runs import ERRORS_IN_A_ROW, REPEAT, Task, gated, recorded
from forewarn.rectifier import Gate
from forewarn.rectifier.blind import BlindGate
from forewarn.rectifier.evaluation.scores import activity, paired, report_unjudged, summary
from forewarn.runs import Run
from forewarn.scorers.learned.scorer import LEARNED
from forewarn.training import run_folder
from forewarn.training.recipe import Data, Recipe

RESULTS_FILE = "loop.json"
_CHANGED = "The team's code changed after it was recorded, so the gate may get credit for that change."


@dataclass(frozen=True)
class Loop:
    """The job of `forewarn loop`. Only `debugger`'s settings are used, not its auditor.

    It starts from the auditor `recipe.model`. If that is learned, or empty, no language model is trained.
    """

    team: Replayable
    recipe: Recipe
    out: Path
    debugger: Debugger
    team_version: str = ""
    """Changes with the team's code."""

    @cached_property
    def is_learned(self) -> bool:
        model = self.recipe.model
        settings = read_settings(model) if model and Path(model).is_dir() else None
        return not model or (settings is not None and settings.scorer == LEARNED)

    def run(self, tasks: Sequence[Task], rounds: int, resume: bool = False) -> dict[str, Any]:
        run_folder.refuse_if_used(self.out, resume)
        config = self.recipe.model_dump(exclude={"wandb_project", "far"}) | {"rounds": rounds}
        hashes = {"tasks": data_hash(tasks)}
        if self.is_learned:
            import_module("lightgbm")
            hashes |= {"starting auditor": start.version} if (start := self._start) else {}
        else:
            from forewarn.training.stage import stage_format

            if self.recipe.format != "stream":
                raise InputError("the loop calibrates its auditor, so it needs format=stream")
            stage_format(self.recipe, self.recipe.model)
            hashes |= run_folder.starting_hashes(self.recipe.model)
        test, calibration, *by_round = self._split_tasks(tasks, rounds)
        with exclusive_folder(self.out):
            run_folder.claim(self.out, config, hashes)
            return self._rounds(test, calibration, by_round)

    @property
    def _start(self) -> Auditor | None:
        return Auditor.load(self.recipe.model) if self.recipe.model else None

    @property
    def _promise(self) -> Promise:
        return "expected" if self.is_learned else "bound"

    def _split_tasks(self, tasks: Sequence[Task], rounds: int) -> list[list[Task]]:
        """The tasks of the test, of calibration and of each round. No two share a task's text."""
        by_id = {task.id: task for task in tasks}
        stubs = [Run(id=task.id, task=self.team.opening(task.task)[0], steps=[]) for task in tasks]
        shares = self.recipe.data.shares.model_dump() | {"validation": 0}
        splits = split_runs(stubs, shares, self.recipe.seed)
        train = splits["train"]
        groups = [splits["test"], splits["calibration"], *(train[first::rounds] for first in range(rounds))]
        needed = tasks_needed(self.recipe.far, self._promise)
        if not all(groups) or len(groups[1]) < needed:
            raise InputError(
                f"{len(tasks)} tasks give {len(groups[0])} to test, {len(train)} to train on and "
                f"{len(groups[1])} to calibrate on, of which {needed} must succeed; "
                "add tasks, or change far or data.shares"
            )
        return [[by_id[run.id] for run in group] for group in groups]

    def _rounds(
        self, test: list[Task], calibration: list[Task], by_round: list[list[Task]]
    ) -> dict[str, Any]:
        splits: Splits = {name: [] for name in SPLITS}
        known = [found.run for found in self._recorded(calibration, "calibration")]
        advice = "add --resume and a higher rate, such as far=0.2, or give more tasks and another --out"
        splits["calibration"] = calibration_runs(known, self.recipe.far, advice, self._promise)
        # Only now, since the recording may show that the rate must be higher.
        run_folder.claim(folder := self.out / "round-0", {"far": self.recipe.far}, {})
        notes = self._team_changes()
        if auditor := self._start:
            promise = self._promise if self.is_learned else None
            auditor = auditor.with_settings(
                calibrated_settings(auditor, splits["calibration"], self.recipe.far, folder, promise)
            )
        else:
            unlabelled = [found.run for found in self._recorded(by_round[0], "round-1")]
            auditor = self._learned(known + unlabelled, None, splits, folder)
        # Every step of a test run is replayed, so that its label owes nothing to what an auditor suspects.
        everywhere = replace(self.debugger, auditor=auditor, top=sys.maxsize)
        splits["test"], _ = self._labelled(test, "test", everywhere, notes)
        results: dict[str, Any] = {"format": 1, "ungated": summary(splits["test"]), "rounds": []}
        results["labelled_test_failures"] = sum(run.fault_step is not None for run in splits["test"])
        scores, failures = evaluate(auditor, splits["test"], splits, folder), 0
        for number, tasks in enumerate([[], *by_round]):
            folder = self.out / f"round-{number}"
            if tasks:
                runs, found = self._labelled(
                    tasks, folder.name, replace(self.debugger, auditor=auditor), notes
                )
                failures += sum(run.outcome == "failure" for run in runs)
                if self.is_learned:
                    auditor = self._learned(known := known + runs, auditor, splits, folder)
                    scores = evaluate(auditor, splits["test"], splits, folder)
                else:
                    splits["train"] += training_runs(runs, found)
                    auditor, scores = self._retrained(auditor, splits, folder)
            log.info(f"Round {number}: the test tasks behind the gate")
            gate = Gate("auditor", auditor=auditor)
            runs = gated(self.team, test, gate, folder / "gated.jsonl", self.debugger.at_once)
            report_unjudged(runs, folder.name)
            labels = sum(run.fault_step is not None for run in splits["train"])
            row = {"round": number, "auditor": auditor.name, "failures": failures, "labels": labels}
            row |= {key: scores[key] for key in ("on_time_f1", "exact_f1", "far")}
            row["rivals_on_time_f1"] = {name: rival["on_time_f1"] for name, rival in scores["rivals"].items()}
            results["rounds"].append(row | _arm_scores(runs, splits["test"]))
            results["notes"] = notes + scores["notes"]
            write_json(self.out / RESULTS_FILE, results | {"finished": False})
        # Only the last round is a candidate, since the test must not choose among them.
        log.info("The test tasks with as many retries, at random")
        rival = BlindGate(activity(runs).get("retry_depth", 0), self.recipe.seed)
        blind = gated(self.team, test, rival, folder / "blind-retry.jsonl", self.debugger.at_once)
        results["blind_retry"] = _arm_scores(blind, splits["test"])
        results["recommendation"] = recommendation(auditor.name, runs, splits["test"], blind)
        write_json(self.out / RESULTS_FILE, results := results | {"finished": True})
        return results

    def _learned(self, runs: Sequence[Run], earlier: Auditor | None, splits: Splits, folder: Path) -> Auditor:
        """The same runs train and calibrate it, and its rivals."""
        from forewarn.pipelines.loop_learning import learned_auditor, usable_runs

        splits["train"], splits["calibration"] = usable_runs(runs), []
        return learned_auditor(splits["train"], self.recipe.far, folder / "auditor", earlier)

    def _team_changes(self) -> list[str]:
        if not (path := self.out / "checkpoints" / "team-version").is_file():
            write_text(path, self.team_version)
        if read_text(path) == self.team_version:
            return []
        log.warning(f"warning: {_CHANGED}")
        return [_CHANGED]

    def _recorded(self, tasks: Sequence[Task], name: str) -> list[Checkpoints]:
        folder = self.out / "checkpoints" / name
        return recorded(self.team, tasks, folder, self.debugger.at_once, f"recording for {name}")

    def _labelled(
        self, tasks: Sequence[Task], name: str, debugger: Debugger, notes: list[str]
    ) -> tuple[list[Run], list[Investigation]]:
        """A run for each task. A failure that replay cannot explain, and a recovery, have no label."""
        cases = [Case(found.run, found) for found in self._recorded(tasks, name)]
        failed = [case for case in cases if case.run.steps and not case.run.succeeded]
        found = _replayed(debugger, failed, self.team, self.out / "debug" / name, not self.is_learned)
        if short := sum(any(RAN_OUT in note for note in item.notes) for item in found):
            notes.append(
                f"For {short} failures of {name}, --max-calls ran out before every step was replayed."
            )
        safe = filter_runs([case.run for case in cases], lambda run: run.succeeded)["safe"]
        labelled = {run.id: run for run in (*safe, *earliest_labels(found))}
        return [labelled.get(case.run.id, case.run) for case in cases], found

    def _retrained(self, auditor: Auditor, splits: Splits, folder: Path) -> tuple[Auditor, Scores]:
        from forewarn.pipelines.quickstart import quickstart

        if all(run.fault_step is None for run in splits["train"]):
            raise InputError(
                f"replay verified no failure, so there is nothing to learn; see why with "
                f"`forewarn view {self.out / 'debug' / folder.name}`, "
                "then --resume with a higher --top or --max-calls"
            )
        write_splits(data := self.out / "data" / folder.name, splits)
        recipe = self.recipe.model_copy(
            update={"model": auditor.name, "data": Data(path=str(data.resolve()))}, deep=True
        )
        # A round has no validation split.
        recipe.bppo.keep_best = recipe.grpo.keep_best = False
        scores = quickstart(recipe, folder, resume=True)
        return Auditor.load((folder / "auditor").resolve()), scores


def _replayed(
    debugger: Debugger, cases: Sequence[Case], team: Replayable, folder: Path, needs_labels: bool
) -> list[Investigation]:
    """Later stages build on the labels, so a finished stage is never replayed again."""
    final = (marker := folder / "settings").is_file()
    settings = read_text(marker) if final else f"top {debugger.top}, calls {debugger.max_calls}"
    progress, found = Progress(f"replaying failures for {folder.name}", len(cases)), list[Investigation]()
    for item in debug_cases(debugger, cases, team, (), folder, settings, mend=not final):
        found.append(item)
        if not final and sum(map(met_an_error, found[-ERRORS_IN_A_ROW:])) == ERRORS_IN_A_ROW:
            raise InputError(f"the team raised in the replays of {ERRORS_IN_A_ROW} runs in a row; {REPEAT}")
        progress.update(len(found))
    # With no label in the first round, the user will try again with other settings.
    if earliest_labels(found) or folder.name != "round-1" or not needs_labels:
        write_text(marker, settings)
    return found


def training_runs(runs: Sequence[Run], found: Sequence[Investigation]) -> list[Run]:
    """Each labelled failure with its repair, and as many safe runs, since more would add only time."""
    failed = [run for run in runs if run.fault_step is not None]
    safe = [run for run in runs if run.label and run.fault_step is None]
    return [*failed, *filter(None, (item.repaired_run() for item in found)), *safe[: len(failed)]]


def recommendation(
    auditor: str, runs: Sequence[Run], ungated: Sequence[Run], blind: Sequence[Run]
) -> dict[str, Any]:
    """A gate has helped if it beats no gate and blind retries, each with an interval above zero."""
    changes = {"no gate": paired(runs, ungated), "blind retries": paired(runs, blind)}
    told = {name: f"{told_change(change)} points against {name}" for name, change in changes.items()}
    if unbeaten := [told[name] for name, change in changes.items() if change["interval"][0] <= 0]:
        reason = (
            f"Do not gate yet, since no gain is shown: {', and '.join(unbeaten)}. Only observe with {auditor}"
        )
    else:
        reason = f"The gate helped: {', and '.join(told.values())}. Gate with {auditor}"
    return {
        "gate": not unbeaten,
        "auditor": auditor,
        "reason": reason,
        "against_ungated": changes["no gate"],
        "against_blind_retry": changes["blind retries"],
    }


def _arm_scores(runs: Sequence[Run], ungated: Sequence[Run]) -> dict[str, Any]:
    change = paired(runs, ungated)
    failures = sum(run.outcome != "success" for run in ungated)
    return {
        **summary(runs),
        "points_gained": change["points"],
        "points_interval": change["interval"],
        # Net, because agents that sample fail on other tasks each time.
        "net_failures_removed": percent(change["saved"] - change["harmed"], failures),
    }
