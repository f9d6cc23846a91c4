"""Running a user's team on a file of tasks, with checkpoints or behind a gate. Finished runs are kept."""

import shutil
from collections.abc import Callable, Container, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, field_validator

from forewarn.adapters import Monitor, TeamStopped
from forewarn.base.background import as_finished
from forewarn.base.errors import InputError, with_kind
from forewarn.base.files.journals import append_line, read_journal
from forewarn.base.files.records import read_records
from forewarn.base.files.sheets import read_sheet
from forewarn.base.files.storage import as_line, data_hash, located
from forewarn.base.progress import Progress, log
from forewarn.debugger import Checkpoints, Replayable, read_checkpoints
from forewarn.debugger.checkpoints import HEAD_FILE
from forewarn.rectifier import Gate, TooFewSurvived
from forewarn.runs import Run
from forewarn.runs.redaction import key_redactor
from forewarn.runs.schema import Record

ERRORS_IN_A_ROW = 5
REPEAT = "fix that, and --resume repeats those runs"
_TASK_FIELDS = ("task", "question", "prompt")
_KEPT = ".kept"


class Task(Record):
    model_config = ConfigDict(extra="ignore")

    task: str | dict[str, Any] = Field(validation_alias=AliasChoices(*_TASK_FIELDS))
    answer: Annotated[str | None, BeforeValidator(lambda given: None if given == "" else given)] = None

    @field_validator("task", mode="before")
    @classmethod
    def _not_blank(cls, given: Any) -> Any:
        if given in (None, {}) or not str(given).strip():
            raise ValueError("it is empty")
        return given

    @property
    def id(self) -> str:
        return data_hash([self])


def _names_a_task(fields: Container[str]) -> bool:
    return any(name in fields for name in _TASK_FIELDS)


def read_tasks(path: Path) -> list[Task]:
    """A task that is listed twice counts once."""
    is_sheet = path.suffix.lower() in (".csv", ".tsv")
    records = read_sheet(path, _names_a_task)[1] if is_sheet else read_records(path)
    if not records:
        raise InputError(f'{path} holds no task; give a line such as {{"task": "…", "answer": "…"}} for each')
    tasks = []
    for where, record in records:
        with located(where):
            if not _names_a_task(record):
                raise InputError(f"{where}: no field is named task, only {', '.join(record)}; rename one")
            tasks.append(Task.model_validate(record))
    if all(task.answer is None for task in tasks):
        log.warning(
            f"warning: no task has an `answer` for the team's check; the fields are {', '.join(record)}"
        )
    return list({task.id: task for task in tasks}.values())


def _run_each(
    play: Callable[[Task], Run], keep: Callable[[Run], None], tasks: Sequence[Task], at_once: int, title: str
) -> None:
    """A team that raises has failed. One that keeps raising is likely down, so those runs are not kept."""
    progress, unsure = Progress(title, len(tasks)), list[Run]()
    for count, (_, run) in enumerate(as_finished(play, tasks, at_once), 1):
        unsure.append(run)
        if error := run.meta.get("error"):
            log.warning(f"warning: run {run.id} counts as failed, because the team raised {error}")
            if len(unsure) == ERRORS_IN_A_ROW:
                raise InputError(f"the team raised {len(unsure)} times in a row ({error}); {REPEAT}")
        while unsure and (not error or count == len(tasks)):
            keep(unsure.pop(0))
        progress.update(count)


def recorded(
    team: Replayable, tasks: Sequence[Task], folder: Path, at_once: int, title: str
) -> list[Checkpoints]:
    def play(task: Task) -> Run:
        shutil.rmtree(own := folder / task.id, ignore_errors=True)
        try:
            return team.record(task.task, folder, answer=task.answer, run_id=task.id).run
        except Exception:
            # `record` saves the team's own errors, and no others.
            if (own / HEAD_FILE).is_file() and "error" in (run := read_checkpoints(own).run).meta:
                return run
            raise

    pending = [task for task in tasks if not (folder / task.id / _KEPT).is_file()]
    _run_each(play, lambda run: (folder / run.id / _KEPT).touch(), pending, at_once, title)
    # From the files, in which keys are masked.
    return [read_checkpoints(folder / task.id) for task in tasks]


def _gated_run(team: Replayable, task: Task, gate: Gate) -> Run:
    audited = import_module(f"forewarn.adapters.{team.framework}").audited

    def play(restart: int) -> Run:
        monitor, notes = Monitor(gate=gate), {}
        try:
            team.play_live(audited(team.make(), monitor), task.task)
        except (TeamStopped, TooFewSurvived):
            pass
        except InputError:
            raise
        except Exception as error:
            notes = {"ended": "error", "error": with_kind(error)}
        run = monitor.runs[-1] if monitor.runs else Run(id=task.id, task=team.opening(task.task)[0], steps=[])
        meta = {"attempts": [], **run.meta, **notes}
        return run.model_copy(update={"id": task.id, "answer": task.answer, "meta": meta})

    run = gate.restarted_run(play)
    run.outcome = "success" if run.meta.get("ended") == "finished" and team.succeeded(run) else "failure"
    return key_redactor()(run)


def gated(team: Replayable, tasks: Sequence[Task], gate: Gate, path: Path, at_once: int) -> list[Run]:
    done = {run.id: run for run in read_journal(path, Run)}

    def keep(run: Run) -> None:
        append_line(path, as_line(run))
        done[run.id] = run

    pending = [task for task in tasks if task.id not in done]
    _run_each(lambda task: _gated_run(team, task, gate), keep, pending, at_once, "gated runs")
    return [done[task.id] for task in tasks]
