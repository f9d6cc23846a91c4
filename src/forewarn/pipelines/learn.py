"""From runs with outcomes to a calibrated auditor and its report, with no language model to train."""

import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, filterfalse
from pathlib import Path

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import calibrated, calibration_runs, tasks_needed
from forewarn.auditor.folder import Settings, copy_model_files, read_settings, write_settings
from forewarn.base.errors import InputError
from forewarn.base.files.storage import FOLDER_LOCK, exclusive_folder, write_json
from forewarn.base.progress import clock, log, log_counts
from forewarn.checks.rules import Rules
from forewarn.evaluation.metrics import Scores
from forewarn.evaluation.rates import calibrated_with_rates, decided, in_words, plain_counts
from forewarn.labelling.grouping import grouped
from forewarn.labelling.splits import DEFAULT_SHARES, by_task, sampled_tasks, shuffled_tasks, split_runs
from forewarn.pipelines.evaluate import DEFAULT_FAR, evaluate
from forewarn.pipelines.listed_writes import ListedWrites
from forewarn.pipelines.relearning import (
    AUDITOR,
    REJECTED,
    REPLACED,
    compared,
    move_results,
    next_folder,
    tasks_seen,
)
from forewarn.runs import Run, write_runs
from forewarn.runs.briefing import Briefing
from forewarn.runs.corrections import is_corrected, is_lesson
from forewarn.runs.effects import Writes
from forewarn.runs.masking import masked
from forewarn.runs.reports import reviewed_runs
from forewarn.runs.schema import labelled_by_outcome
from forewarn.scorers.cascade import BLEND_FILE, CASCADE, MODEL_FOLDER, CascadeScorer
from forewarn.scorers.language.hosted import HOSTED, HostedScorer
from forewarn.scorers.learned.scorer import LEARNED, WEIGHTS_FILE, LearnedScorer
from forewarn.training.trees.blending import try_model
from forewarn.training.trees.correcting import disputed_alarms, without_false_alarms
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import Fitted, fit_learned

FAILED_TASKS_NEEDED = 10
MOST_RUNS = 10_000
_MARK, _DRAFT = ".learning", ".draft"


def learn(
    runs: Sequence[Run],
    out: Path,
    far: float | None = None,
    *,
    use_labels: bool = True,
    rules: Rules | None = None,
    writes: Collection[str] | None = None,
    model: Auditor | None = None,
) -> Scores:
    """With `model`, the auditor is a cascade in which it reads the doubtful steps, if that gains.

    An auditor in `out` gives the default `far`. It is replaced unless the new one is clearly worse.
    """
    started, home = time.monotonic(), out
    refuse_used(out)
    far = _rate_in(out / AUDITOR) if far is None else far
    runs = list(map(masked, runs))
    runs += [lesson.model_copy(update={"split": None}) for run in runs for lesson in reviewed_runs(run)]
    train, test, moved = held_out_split(runs, far, model)
    _report_writes(train, writes)
    if rules:
        log.info(f"Checks of your own: {', '.join(rules.kinds)}")
    with exclusive_folder(out):
        refuse_used(out)
        (out / _MARK).touch()
        examples = Examples.of(train, rules, writes)
        log.info("Fitting, with each fifth of the training tasks held out in turn")
        fitted = fit_learned(examples, range(len(train)), use_labels, far)
        trees = calibrated_auditor(fitted, train, far).settings
        fitted = without_false_alarms(fitted, trees)
        auditor, notes = Auditor(fitted.scorer, trees), list(_moved_notes(fitted, trees, moved))
        if model:
            auditor, note = with_model(fitted, train, far, model)
            notes.append(note)
        changes, old = list(_correction_notes(auditor, runs)), next_folder(out / REPLACED)
        if (out / AUDITOR).exists():
            is_worse, counts = compared(auditor, out / AUDITOR, test, bool(rules))
            home = next_folder(out / REJECTED) if is_worse else out
            kept = f"This auditor is clearly worse than {out / AUDITOR}, which stays. To replace it anyway, "
            kept += "move it away and learn again."
            changes += [kept if is_worse else f"This auditor replaces the one that is now in {old}.", *counts]
        shutil.rmtree(draft := out / _DRAFT, ignore_errors=True)
        save_auditor(auditor, draft / AUDITOR, model)
        write_runs(draft / "test.jsonl", test)
        splits = {"train": list(filterfalse(is_lesson, train)), "calibration": []}
        saved = Auditor(auditor.scorer, auditor.settings, str(home / AUDITOR))
        scores = evaluate(saved, test, splits, draft, reasons=True, notes=notes, changes=changes)
        move_results(draft, home, old)
        shutil.rmtree(draft)
    log.info(f"Done in {clock(time.monotonic() - started)}. The report is {home / 'report.html'}")
    return scores


def _rate_in(folder: Path) -> float:
    with suppress(InputError):
        if folder.is_dir() and (settings := read_settings(str(folder))) and (held := settings.calibration):
            log.info(f"The false-alarm rate is {100 * held.far:g}%, as in {folder}; --far changes it")
            return held.far
    return DEFAULT_FAR


def _moved_notes(fitted: Fitted, settings: Settings, moved: Collection[str]) -> Iterator[str]:
    """People correct an auditor where it errs, so the test that is left without those tasks is too easy."""
    if moved:
        is_moved = [run.task_key in moved and not is_lesson(run) for run in fitted.examples.runs]
        runs = list(compress(fitted.examples.runs, is_moved))
        risks = list(compress(fitted.held_out_risks, is_moved))
        yield (
            f"Test tasks that train instead, since a person corrected a run of theirs: {len(moved):,}. "
            "That flatters the counts, so add their runs for a fair figure. "
        ) + in_words(plain_counts(decided(runs, risks, settings)), "Fitted without them, it")


def _correction_notes(auditor: Auditor, runs: Sequence[Run]) -> Iterator[str]:
    if corrected := list(filter(is_corrected, runs)):
        alarms = (bool(disputed_alarms(auditor.scorer, auditor.settings, run)) for run in corrected)
        wrong = [run.id for run, alarm in zip(corrected, alarms, strict=True) if alarm != run.failed]
        yield f"It agrees with {len(corrected) - len(wrong):,} of the {len(corrected):,} corrections."
        if wrong:
            yield (
                f"It is still wrong about {', '.join(wrong[:5])}{' and others' * (len(wrong) > 5)}. Correct "
                "more runs of that kind, or add a check that tells them from the rest (--rules)."
            )


def enough_runs(runs: Iterable[Run]) -> list[Run]:
    """A sample of about `MOST_RUNS` at most, since time and memory grow with the runs. Corrections stay."""
    aside, nothing = list[Run](), Run(id="unknown", task="", steps=[])

    def known() -> Iterator[Run]:
        for run in runs:
            if is_corrected(run) or any(reviewed_runs(run)):
                aside.append(run)
            elif run.can_teach:
                yield run
            else:
                # An empty stand-in, since these runs are only counted.
                aside.append(nothing)

    kept, count = sampled_tasks(known(), MOST_RUNS)
    if count > len(kept):
        log.warning(
            f"warning: of {count:,} runs with an outcome, {len(kept):,} are used, of tasks drawn at random"
        )
    return kept + aside


def refuse_used(out: Path) -> None:
    """Raises unless the folder is new or empty, or is `learn`'s own."""
    if out.is_file():
        raise InputError(f"{out} is a file; give a folder for --out")
    is_own = (out / _MARK).is_file() or (out / AUDITOR / WEIGHTS_FILE).is_file()
    if out.is_dir() and not is_own and {path.name for path in out.iterdir()} - {FOLDER_LOCK}:
        raise InputError(f"{out} is already in use, and not by `learn`; choose an empty folder for --out")


def held_out_split(
    runs: Sequence[Run], far: float, model: Auditor | None = None
) -> tuple[list[Run], list[Run], list[str]]:
    """A fifth of the tasks is for the test, or as many of those as training can spare.

    The third list has the tasks that left the test because a person corrected one of their runs.
    """
    known = grouped(labelled_by_outcome(run) for run in runs if run.can_teach)
    usable, unknown = list(filterfalse(is_lesson, known)), len(runs) - len(known)
    splits = split_runs(usable, {"test": DEFAULT_SHARES["test"]})
    train = [run for name in ("train", "validation", "calibration") for run in splits[name]]
    needs = {"successful": tasks_needed(far, "expected"), "failed": FAILED_TASKS_NEEDED}
    pinned = any(run.split == "test" for run in usable)
    _refuse_too_few(train if pinned else usable, needs, far, unknown)
    test, seen = by_task(splits["test"]), tasks_seen(model, usable)
    for key in [] if pinned else shuffled_tasks(test)[::-1]:
        short = _missing(train, needs)
        if any(_kind(run) in short for run in test[key]) or key in seen:
            train += test.pop(key)
    if not test:
        raise InputError("training needs all of these tasks and none is left to test on, so record 1 more")
    # False alarms first. Half of the test stays, since the viewer may have labelled every run.
    corrected = [run for run in known if is_corrected(run) and run.task_key in test and not pinned]
    moved = list(by_task(sorted(corrected, key=lambda run: run.failed)))[: len(test) // 2]
    train += [run for key in moved for run in test.pop(key)]
    if model:
        advice = "a cascade is calibrated on tasks that its model never trained on, so give more of those"
        calibration_runs([run for run in train if run.task_key not in seen], far, advice, "expected")
    lessons = [run for run in known if is_lesson(run) and run.task_key not in test]
    held_out = [run for group in test.values() for run in group]
    log_counts(
        {
            f"runs of {len(by_task(train))} tasks that train and calibrate": len(train),
            "reviews of single steps, which only train": len(lessons),
            f"runs of {len(test)} tasks held out to test": len(held_out),
            "runs left out for having no outcome or no step": unknown,
            "runs left out because their task is in the test split": len(splits.get("overlap", [])),
        }
    )
    return train + lessons, held_out, moved


def _kind(run: Run) -> str:
    return "successful" if run.succeeded else "failed"


def _missing(runs: Sequence[Run], needs: dict[str, int]) -> dict[str, int]:
    have = {kind: len({run.task_key for run in runs if _kind(run) == kind}) for kind in needs}
    return {kind: needed - have[kind] for kind, needed in needs.items() if have[kind] < needed}


def _refuse_too_few(runs: Sequence[Run], needs: dict[str, int], far: float, unknown: int) -> None:
    if not (short := _missing(runs, needs)):
        return
    how = (
        "list them with `forewarn data sheet FILE`, fill in pass or fail, "
        "and join the sheet with `forewarn data import FILE --labels SHEET`"
    )
    if unknown and not runs:
        raise InputError(
            f"outcomes are missing: none of these {unknown:,} runs says whether it failed; {how}"
        )
    more = "add the outcomes of" if unknown else "record"
    causes = [
        f"it needs {kind} runs of {needs[kind]} different tasks "
        f"and has {needs[kind] - count}, so {more} {count} more"
        for kind, count in short.items()
    ]
    if "successful" in short and (have := needs["successful"] - short["successful"]) >= 3:
        causes.append(f"--far {-(-100 // (have + 1))}% would need no more successes")
    if unknown:
        causes.append(f"{unknown:,} runs have no outcome or no step, so {how}")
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
    whole = [pair for pair in zip(train, fitted.held_out_risks, strict=True) if not is_lesson(pair[0])]
    runs, risks = zip(*(pair for pair in whole if pair[0].succeeded), strict=True)
    failed = [pair for pair in whole if pair[0].failed]
    return Auditor(fitted.scorer, calibrated_with_rates(settings, runs, risks, far, "expected", None, failed))


def with_model(fitted: Fitted, train: Sequence[Run], far: float, model: Auditor) -> tuple[Auditor, str]:
    """The cascade if the model clearly gains, or else the learned auditor, and a note that says which."""
    plain, seen = calibrated_auditor(fitted, train, far), tasks_seen(model, train)
    by_run = zip(train, fitted.held_out_risks, strict=True)
    cheap = {run.id: own for run, own in by_run if run.task_key not in seen and not is_lesson(run)}
    runs = [run for run in train if run.succeeded and run.id in cheap]
    fallback_risks = [cheap[run.id] for run in runs]
    held = calibrated(plain.settings, runs, fallback_risks, far, "expected").calibration
    assert held
    trial = try_model(model.scorer, fitted, cheap, held)
    if not trial.helps:
        return plain, f"The model is left out, as it adds nothing clear to the trees. {trial.figures}"
    tasks = sorted({*plain.settings.training_tasks, *model.settings.training_tasks})
    settings = plain.settings.model_copy(update={"scorer": CASCADE, "training_tasks": tasks})
    settings = calibrated_with_rates(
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
