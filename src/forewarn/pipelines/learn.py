"""From runs with outcomes to a calibrated auditor and its report, with no language model to train."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibrated, calibration_runs, tasks_needed
from forewarn.auditor.folder import Settings, copy_model_files, write_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import FOLDER_LOCK, exclusive_folder, write_json
from forewarn.base.progress import clock, log, log_counts
from forewarn.checks.rules import Rules
from forewarn.evaluation.metrics import Scores
from forewarn.labelling.grouping import grouped
from forewarn.labelling.splits import DEFAULT_SHARES, by_task, sampled_tasks, shuffled_tasks, split_runs
from forewarn.pipelines.evaluate import DEFAULT_FAR, evaluate
from forewarn.pipelines.listed_writes import ListedWrites
from forewarn.runs import Run, write_runs
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes
from forewarn.runs.masking import masked
from forewarn.runs.schema import labelled_by_outcome
from forewarn.scorers.cascade import BLEND_FILE, CASCADE, MODEL_FOLDER, CascadeScorer
from forewarn.scorers.language.hosted import HOSTED, HostedScorer
from forewarn.scorers.learned.scorer import LEARNED, LearnedScorer
from forewarn.training.trees.blending import try_model
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import Fitted, fit_learned

FAILED_TASKS_NEEDED = 10
MOST_RUNS = 10_000
_STARTED = ".learning"


def learn(
    runs: Sequence[Run],
    out: Path,
    far: float = DEFAULT_FAR,
    *,
    use_labels: bool = True,
    rules: Rules | None = None,
    writes: Collection[str] | None = None,
    model: Auditor | None = None,
) -> Scores:
    """With `model`, the auditor is a cascade in which it reads the doubtful steps, if that gains."""
    started = time.monotonic()
    refuse_used(out)
    train, test = held_out_split(list(map(masked, runs)), far, model)
    _report_writes(train, writes)
    if rules:
        log.info(f"Checks of your own: {', '.join(rules.kinds)}")
    with exclusive_folder(out):
        refuse_used(out)
        (out / _STARTED).touch()
        examples = Examples.of(train, rules, writes)
        log.info("Fitting, with each fifth of the training tasks held out in turn")
        fitted = fit_learned(examples, range(len(train)), use_labels, far)
        if model:
            auditor, note = with_model(fitted, train, far, model)
        else:
            auditor = calibrated_auditor(fitted, train, far)
        save_auditor(auditor, out / "auditor", model)
        write_runs(out / "test.jsonl", test)
        splits = {"train": train, "validation": [], "calibration": [], "test": test}
        saved = Auditor(auditor.scorer, auditor.settings, str(out / "auditor"))
        scores = evaluate(saved, test, splits, out, reasons=True, notes=[note] if model else [])
        (out / _STARTED).unlink()
    log.info(f"Done in {clock(time.monotonic() - started)}. The report is {out / 'report.html'}")
    return scores


def enough_runs(runs: Iterable[Run]) -> list[Run]:
    """A sample of about `MOST_RUNS` at most, since time and memory grow with the runs."""
    unknown, nothing = list[Run](), Run(id="unknown", task="", steps=[])

    def known() -> Iterator[Run]:
        for run in runs:
            if run.can_teach:
                yield run
            else:
                # An empty stand-in, since these runs are only counted.
                unknown.append(nothing)

    kept, count = sampled_tasks(known(), MOST_RUNS)
    if count > len(kept):
        log.warning(
            f"warning: of {count:,} runs with an outcome, {len(kept):,} are used, of tasks drawn at random"
        )
    return kept + unknown


def refuse_used(out: Path) -> None:
    """Raises unless the folder is new or empty, or `learn` was interrupted in it."""
    if out.is_file():
        raise InputError(f"{out} is a file; give a folder for --out")
    if (
        out.is_dir()
        and not (out / _STARTED).is_file()
        and {path.name for path in out.iterdir()} - {FOLDER_LOCK}
    ):
        raise InputError(f"{out} is already in use; choose an empty folder for --out")


def held_out_split(
    runs: Sequence[Run], far: float, model: Auditor | None = None
) -> tuple[list[Run], list[Run]]:
    """A fifth of the tasks is for the test, or as many of those as training can spare."""
    usable = grouped(labelled_by_outcome(run) for run in runs if run.can_teach)
    splits = split_runs(usable, {"test": DEFAULT_SHARES["test"]})
    train = [run for name in ("train", "validation", "calibration") for run in splits[name]]
    needs = {"successful": tasks_needed(far, "expected"), "failed": FAILED_TASKS_NEEDED}
    pinned = any(run.split == "test" for run in usable)
    _refuse_too_few(train if pinned else usable, needs, far, len(runs) - len(usable))
    test, seen = by_task(splits["test"]), _tasks_seen(model, usable)
    for key in [] if pinned else shuffled_tasks(test)[::-1]:
        short = _missing(train, needs)
        if any(_kind(run) in short for run in test[key]) or key in seen:
            train += test.pop(key)
    if not test:
        raise InputError("training needs all of these tasks and none is left to test on, so record 1 more")
    if model:
        advice = "a cascade is calibrated on tasks that its model never trained on, so give more of those"
        calibration_runs([run for run in train if run.task_key not in seen], far, advice, "expected")
    held_out = [run for group in test.values() for run in group]
    log_counts(
        {
            f"runs of {len(by_task(train))} tasks that train and calibrate": len(train),
            f"runs of {len(test)} tasks held out to test": len(held_out),
            "runs left out for having no outcome or no step": len(runs) - len(usable),
            "runs left out because their task is in the test split": len(splits.get("overlap", [])),
        }
    )
    return train, held_out


def _tasks_seen(model: Auditor | None, runs: Sequence[Run]) -> set[str]:
    """The tasks of which the model trained on at least one run."""
    trained = set(model.settings.training_tasks if model else ())
    return {run.task_key for run in runs if run.task_hash in trained}


def _kind(run: Run) -> str:
    return "successful" if run.succeeded else "failed"


def _missing(runs: Sequence[Run], needs: dict[str, int]) -> dict[str, int]:
    have = {kind: len({run.task_key for run in runs if _kind(run) == kind}) for kind in needs}
    return {kind: needed - have[kind] for kind, needed in needs.items() if have[kind] < needed}


def _refuse_too_few(runs: Sequence[Run], needs: dict[str, int], far: float, unknown: int) -> None:
    if not (short := _missing(runs, needs)):
        return
    causes = [
        f"it needs {kind} runs of {needs[kind]} different tasks "
        f"and has {needs[kind] - count}, so record {count} more"
        for kind, count in short.items()
    ]
    if "successful" in short and (have := needs["successful"] - short["successful"]) >= 3:
        causes.append(f"--far {-(-100 // (have + 1))}% would need no more successes")
    if unknown:
        causes.append(
            f"{unknown} runs have no outcome or no step, and `forewarn data import --labels` adds outcomes"
        )
    if len(runs) > 5 * len(by_task(runs)):
        causes.append("runs with the same `group`, or else much the same request, count as one task")
    raise InputError(f"too little data to learn at a false-alarm rate of {100 * far:g}%: {'; '.join(causes)}")


def _report_writes(runs: Sequence[Run], listed: Collection[str] | None) -> None:
    """Logs which tools are taken to write, since a wrong guess weakens the auditor without any error."""
    called, known, names_given = dict[str, bool](), set[str](), ListedWrites(listed)
    for run in runs:
        names_given.see(run)
        tools = Briefing.of(run).tools
        writes = Writes(tools, listed)
        known.update(tool["function"]["name"] for tool in tools)
        called |= {call.name: writes(call.name) for step in run.steps for call in step.tool_calls}
    names_given.check()
    if called and listed is None:
        names = sorted(name for name, writing in called.items() if writing and (name in known or not known))
        shown = ascii(", ".join(names[:30]))[1:-1] + ", ..." * (len(names) > 30)
        log.info(f"Tools taken to write (--writes gives your own list): {shown or 'none'}")


def calibrated_auditor(fitted: Fitted, train: Sequence[Run], far: float) -> Auditor:
    """`train` are the runs that `fitted` was fitted on, in the same order."""
    settings = Settings(
        scorer=LEARNED,
        trained_on=sorted({run.source or "unknown" for run in train}),
        training_tasks=sorted({key for run in train for key in (run.task_hash, run.group_hash) if key}),
    )
    runs = [run for run in train if run.succeeded]
    risks = list(compress(fitted.held_out_risks, (run.succeeded for run in train)))
    failed = [(run, own) for run, own in zip(train, fitted.held_out_risks, strict=True) if run.failed]
    return Auditor(fitted.scorer, calibrated(settings, runs, risks, far, "expected", None, failed))


def with_model(fitted: Fitted, train: Sequence[Run], far: float, model: Auditor) -> tuple[Auditor, str]:
    """The cascade if the model clearly gains, or else the learned auditor, and a note that says which."""
    plain, seen = calibrated_auditor(fitted, train, far), _tasks_seen(model, train)
    by_run = zip(train, fitted.held_out_risks, strict=True)
    cheap = {run.id: own for run, own in by_run if run.task_key not in seen}
    runs = [run for run in train if run.succeeded and run.id in cheap]
    fallback_risks = [cheap[run.id] for run in runs]
    held = calibrated(plain.settings, runs, fallback_risks, far, "expected").calibration
    assert held
    trial = try_model(model.scorer, fitted, cheap, held)
    if not trial.helps:
        return plain, f"The model is left out, as it adds nothing clear to the trees. {trial.figures}"
    tasks = sorted({*plain.settings.training_tasks, *model.settings.training_tasks})
    settings = plain.settings.model_copy(update={"scorer": CASCADE, "training_tasks": tasks})
    settings = calibrated(
        settings, runs, [trial.risks[run.id] for run in runs], far, "expected", fallback_risks
    )
    cascade = CascadeScorer(fitted.scorer, model.scorer, trial.blend)
    return Auditor(cascade, settings), f"The model is kept. {trial.figures}"


def save_auditor(auditor: Auditor, folder: Path, model: Auditor | None = None) -> None:
    scorer = auditor.scorer
    if model and isinstance(scorer, CascadeScorer):
        write_json(folder / BLEND_FILE, scorer.blend.model_dump())
        if isinstance(model.scorer, HostedScorer):
            model.scorer.save(folder / MODEL_FOLDER)
            write_settings(folder / MODEL_FOLDER, Settings(scorer=HOSTED))
        else:
            copy_model_files(Path(model.name), folder / MODEL_FOLDER)
        scorer = scorer.cheap
    assert isinstance(scorer, LearnedScorer)
    scorer.save(folder)
    write_settings(folder, auditor.settings)
