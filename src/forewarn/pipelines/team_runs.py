"""Running a user's team on a file of tasks, with checkpoints or behind a gate. Finished runs are kept."""

import shutil
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from forewarn.adapters import Monitor, TeamStopped
from forewarn.debugger import Checkpoints, Replayable, read_checkpoints
from forewarn.debugger.checkpoints import HEAD_FILE, key_redactor
from forewarn.errors import InputError, with_kind
from forewarn.models.background import as_finished
from forewarn.progress import Progress, log
from forewarn.rectifier import Gate, TooFewSurvived
from forewarn.runs import Run, write_runs
from forewarn.runs.files import as_line, data_hash, located, read_records
from forewarn.runs.journals import append_line, read_journal
from forewarn.runs.schema import Record
from forewarn.runs.sheets import read_sheet

_ERRORS_IN_A_ROW = 5


class Task(Record):
    model_config = ConfigDict(extra="ignore")

    task: str | dict[str, Any] = Field(
        min_length=1, validation_alias=AliasChoices("task", "question", "prompt")
    )
    answer: Annotated[str | None, BeforeValidator(lambda given: None if given == "" else given)] = None

    @property
    def id(self) -> str:
        return data_hash([self])


def read_tasks(path: Path) -> list[Task]:
    """A task that is listed twice counts once."""
    tasks = []
    for where, record in (
        read_sheet(path)[1] if path.suffix.lower() in (".csv", ".tsv") else read_records(path)
    ):
        with located(where):
            tasks.append(Task.model_validate(record))
    if not tasks:
        raise InputError(f'{path} holds no task; give a line such as {{"task": "…", "answer": "…"}} for each')
    return list({task.id: task for task in tasks}.values())


def _run_each(play: Callable[[Task], Run], tasks: Sequence[Task], at_once: int, title: str) -> None:
    """A team that raises has failed. One that keeps raising is more likely down."""
    progress, streak = Progress(title, len(tasks)), 0
    for count, (_, run) in enumerate(as_finished(play, tasks, at_once), 1):
        if error := run.meta.get("error"):
            log.warning(f"warning: run {run.id} counts as failed, because the team raised {error}")
        streak = streak + 1 if error else 0
        if streak == min(_ERRORS_IN_A_ROW, max(2, len(tasks))):
            raise InputError(
                f"the team raised {streak} times in a row ({error}); fix that, and --resume repeats them"
            )
        progress.update(count)


def _settled(run: Run) -> bool:
    return run.outcome is not None and "error" not in run.meta


def recorded(
    team: Replayable, tasks: Sequence[Task], folder: Path, at_once: int, title: str
) -> list[Checkpoints]:
    def saved(task: Task) -> Checkpoints | None:
        return read_checkpoints(folder / task.id) if (folder / task.id / HEAD_FILE).is_file() else None

    def play(task: Task) -> Run:
        shutil.rmtree(folder / task.id, ignore_errors=True)
        try:
            return team.record(task.task, folder, answer=task.answer, run_id=task.id).run
        except Exception:
            # `record` saves the team's own errors, and no others.
            if (found := saved(task)) and "error" in found.run.meta:
                return found.run
            raise

    # Later stages build on a complete recording, so then not even a run that raised is repeated.
    if not (folder / "complete").is_file():
        pending = [task for task in tasks if not ((found := saved(task)) and _settled(found.run))]
        _run_each(play, pending, at_once, title)
        (folder / "complete").touch()
    # From the files, in which keys are masked.
    return [read_checkpoints(folder / task.id) for task in tasks]


def _gated_run(team: Replayable, task: Task, gate: Gate) -> Run:
    monitor, error = Monitor(gate=gate), None
    audited = import_module(f"forewarn.adapters.{team.framework}").audited
    try:
        gate.restarting(lambda: team.play_live(audited(team.make(), monitor), task.task))
    except (TeamStopped, TooFewSurvived):
        pass
    except InputError:
        raise
    except Exception as raised:
        error = with_kind(raised)
    unstarted = Run(id=task.id, task=team.opening(task.task)[0], steps=[], meta={"ended": "error"})
    run = (monitor.runs[-1] if monitor.runs else unstarted).model_copy(
        update={"id": task.id, "answer": task.answer}
    )
    run.outcome = "success" if run.meta["ended"] == "finished" and team.succeeded(run) else "failure"
    run.meta |= {"error": error} if error else {}
    return Run.model_validate(key_redactor().masked(run.model_dump()))


def gated(team: Replayable, tasks: Sequence[Task], gate: Gate, path: Path, at_once: int) -> list[Run]:
    saved = read_journal(path, Run)
    done = {run.id: run for run in saved if _settled(run)}
    if len(done) < len(saved):
        write_runs(path, done.values())

    def play(task: Task) -> Run:
        done[task.id] = run = _gated_run(team, task, gate)
        append_line(path, as_line(run))
        return run

    _run_each(play, [task for task in tasks if task.id not in done], at_once, "gated runs")
    return [done[task.id] for task in tasks]
