"""A scan as one page that needs no script and no network."""

from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path

from jinja2 import StrictUndefined, Template

from forewarn.base.files.storage import write_text
from forewarn.runs import Run
from forewarn.runs.redaction import key_redactor
from forewarn.scanning.comparison import FAILURES, Json

_STEPS_BEFORE, _STEPS_AFTER, _CHARACTERS = 12, 4, 1200
_PAGE = Path(__file__).with_suffix(".html")


def _pointed_at(summary: Json) -> Iterator[tuple[int, int, str]]:
    for row in (*summary["kinds"], *summary["rules"]):
        yield from ((example["place"], example["step"], example["text"]) for example in row["examples"])
    for found in summary["suspected"]:
        yield from ((found["place"], suspect["step"], suspect["reason"]) for suspect in found["suspects"])


def _excerpt(run: Run, notes: dict[int, list[str]], redactor: Callable[[Run], Run]) -> Json:
    """The steps around those that the page points at."""
    # The page does not show the tools, and searching them for keys is slow.
    run = redactor(run.model_copy(update={"meta": run.meta | {"tools": None}}))
    near = {step for at in notes for step in range(at - _STEPS_BEFORE, at + _STEPS_AFTER + 1)}
    steps = [
        {"number": number, "agent": step.agent, "text": step.as_text(), "notes": notes.get(number, [])}
        for number, step in enumerate(run.steps)
        if number in near
    ]
    return {"id": run.id, "task": run.task, "outcome": run.outcome, "size": len(run.steps), "steps": steps}


def write_report(path: Path, summary: Json, run_at: Callable[[int], Run]) -> None:
    shown = summary | {"kinds": summary["merged_kinds"], "merged_kinds": None}
    shown["rules"] = [rule | {"stopped": None} for rule in summary["rules"]]
    notes: dict[int, dict[int, list[str]]] = {}
    for place, step, text in _pointed_at(shown):
        own = notes.setdefault(place, {}).setdefault(step, [])
        if text not in own:
            own.append(text)
    # The page gets passed around. A key that is found in a run is then masked in its findings too.
    redactor = key_redactor()
    runs = {str(place): _excerpt(run_at(place), own, redactor) for place, own in notes.items()}
    # Not the whole paths, which tell whose machine it was.
    sources = [Path(source).name for source in summary["sources"]]
    fields = redactor.masked({"scan": shown, "runs": runs, "sources": sources, "date": str(date.today())})
    template = Template(_PAGE.read_text("utf-8"), autoescape=True, undefined=StrictUndefined)
    write_text(path, template.render(fields, most_characters=_CHARACTERS, failures=FAILURES), private=True)
