"""The runs that the viewer shows, and the two things that it writes: labels and branches."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from forewarn.debugger import Debugger, Edit, Investigation, Replayable
from forewarn.errors import InputError
from forewarn.evaluation.predictions import Prediction
from forewarn.pipelines.debug import LABELS_FILE, RESULTS_FILE, Case, debug_cases, saved_results
from forewarn.runs import SAFE, Label, Run, Step, write_runs
from forewarn.runs.files import exclusive, read_models
from forewarn.service.viewer.sources import read_sources

CORRECTIONS_FILE = "corrected.jsonl"
_TASK_CHARACTERS = 160


def _words(run: Run) -> list[str]:
    return [run.task, *(step.as_text() for step in run.steps)]


@dataclass
class Item:
    key: str
    case: Case
    prediction: Prediction | None = None
    investigations: list[Investigation] = field(default_factory=list)
    correction: Label | None = None
    has_text: bool = True

    @property
    def label(self) -> Label | None:
        verified = [item.label for item in self.investigations if item.label]
        return (
            self.correction
            or self.case.run.label
            or min(verified, key=lambda label: label.step, default=None)
        )

    @cached_property
    def text(self) -> str:
        run = self.case.run
        return "\n".join([self.key, run.domain, *_words(run), *{step.agent for step in run.steps}]).casefold()

    @cached_property
    def _verdicts(self) -> list[dict[str, Any]]:
        """As a monitor or a gate recorded them."""
        own = [(step.model_extra or {}).get("verdict") for step in self.case.run.steps]
        verdicts = [verdict if isinstance(verdict, dict) else {} for verdict in own]
        for attempt in self.attempts:
            if attempt.get("delivered") and attempt["position"] < len(verdicts):
                verdicts[attempt["position"]] = {"risk": attempt.get("risk")}
        return verdicts

    @cached_property
    def attempts(self) -> list[dict[str, Any]]:
        given = self.case.run.meta.get("attempts")
        return (
            [item for item in given if isinstance(item, dict) and isinstance(item.get("position"), int)]
            if isinstance(given, list)
            else []
        )

    @property
    def risks(self) -> list[float | None]:
        found = (
            self.prediction.risks if self.prediction else [verdict.get("risk") for verdict in self._verdicts]
        )
        return [risk if isinstance(risk, int | float) and 0 <= risk <= 1 else None for risk in found]

    @cached_property
    def alarm(self) -> dict[str, Any] | None:
        if prediction := self.prediction:
            named = {
                "step": prediction.pred_step,
                "at": prediction.detection_step,
                "reason": prediction.reason,
            }
            return named if prediction.alarm else None
        alarms = (
            (at, verdict) for at, verdict in enumerate(self._verdicts) if verdict.get("status") == "alarm"
        )
        return next(
            (
                {"step": verdict.get("step"), "at": at, "reason": verdict.get("reason")}
                for at, verdict in alarms
            ),
            None,
        )

    @property
    def audit(self) -> str | None:
        """How the alarm stands to the label."""
        statuses = (
            {self.prediction.status}
            if self.prediction
            else {verdict.get("status") for verdict in self._verdicts} - {None}
        )
        if not statuses:
            return None
        true_step = self.label.step if self.label else SAFE if self.case.run.succeeded else None
        if self.alarm:
            if true_step is None:
                return "alarm"
            return (
                "false alarm"
                if true_step == SAFE
                else "hit"
                if self.alarm["step"] == true_step
                else "misplaced"
            )
        return "unjudged" if "unjudged" in statuses else "quiet" if true_step in (None, SAFE) else "missed"

    def row(self) -> dict[str, Any]:
        run, label = self.case.run, self.label
        return {
            "key": self.key,
            "task": run.task[:_TASK_CHARACTERS],
            "domain": run.domain,
            "steps": len(run.steps),
            "outcome": run.outcome,
            "label": label.step if label else None,
            "alarm": self.alarm["step"] if self.alarm else None,
            "audit": self.audit,
            "marks": self.marks,
        }

    @property
    def marks(self) -> list[str]:
        has = {
            "corrected": self.correction,
            "debugged": self.investigations,
            "gated": any(attempt.get("outcome") != "pass" for attempt in self.attempts),
            "unlabelled": self.label is None,
        }
        return [name for name, present in has.items() if present]


FILTERS: dict[str, Callable[[Item], Sequence[str | None]]] = {
    "domain": lambda item: [item.case.run.domain],
    "outcome": lambda item: [item.case.run.outcome],
    "audit": lambda item: [item.audit],
    "mark": lambda item: item.marks,
}


class Library:
    def __init__(
        self,
        paths: Sequence[Path],
        out: Path,
        threshold: float | None = None,
        team: Replayable | None = None,
        max_calls: int = 2000,
    ) -> None:
        self.out, self._team, self._debugger = out, team, Debugger(max_calls=max_calls)
        self.items: dict[str, Item] = {}
        self._writing, self._replaying = threading.Lock(), threading.Lock()
        own = {(out / name).resolve() for name in (CORRECTIONS_FILE, RESULTS_FILE, LABELS_FILE)}
        if taken := [path for path in paths if path.resolve() in (*own, out.resolve())]:
            raise InputError(
                f"the viewer writes to {taken[0]}, and never changes what it shows; choose another --out"
            )
        sources = read_sources(paths, own)
        self.threshold = sources.threshold if threshold is None else threshold
        shared = Counter(case.run.id for _, case in sources.cases)
        for path, case in sources.cases:
            key = case.run.id if shared[case.run.id] == 1 else f"{path.stem}:{case.run.id}"
            while key in self.items:
                key += "+"
            self.items[key] = Item(key, case)
        self._by_id: dict[str, list[Item]] = {}
        for item in self.items.values():
            self._by_id.setdefault(item.case.run.id, []).append(item)
        for found in sources.investigations:
            for item in self._same(found.run) or [self._add(found.run)]:
                item.investigations.append(found)
        for prediction in sources.predictions:
            # A prediction has no text to compare, but its risks count the run's steps.
            named = self._by_id.get(prediction.conv_id, ())
            fitting = [item for item in named if len(prediction.risks) <= len(item.case.run.steps)]
            exact = [item for item in fitting if len(prediction.risks) == len(item.case.run.steps)]
            (exact or fitting or [self._add(_outline(prediction), has_text=False)])[0].prediction = prediction
        for found in saved_results(out):
            for item in self._same(found.run):
                item.investigations.append(found)
        for run in self._corrections():
            for item in self._same(run):
                item.correction = run.label
        self.traces = sources.traces
        if not (self.items or self.traces):
            raise InputError(f"{paths[0]} holds nothing to show")
        # Now, so that the first search is as quick as the rest.
        for item in self.items.values():
            item.text, self.facets  # noqa: B018

    def _add(self, run: Run, has_text: bool = True) -> Item:
        key = run.id
        while key in self.items:
            key += "+"
        self.items[key] = Item(key, Case(run), has_text=has_text)
        self._by_id.setdefault(run.id, []).append(self.items[key])
        return self.items[key]

    def _same(self, run: Run) -> list[Item]:
        """An id alone may come from another data set."""
        return [item for item in self._by_id.get(run.id, ()) if _words(item.case.run) == _words(run)]

    def _corrections(self) -> list[Run]:
        path = self.out / CORRECTIONS_FILE
        return read_models(path, Run) if path.is_file() and path.stat().st_size else []

    def matching(self, query: str, chosen: dict[str, str]) -> list[Item]:
        words = query.casefold().split()
        return [
            item
            for item in self.items.values()
            if all(word in item.text for word in words)
            and all(value in FILTERS[name](item) for name, value in chosen.items())
        ]

    @cached_property
    def facets(self) -> dict[str, dict[str, int]]:
        counted = {
            name: Counter(value for item in self.items.values() for value in of(item) if value)
            for name, of in FILTERS.items()
        }
        return {name: dict(sorted(counts.most_common(200))) for name, counts in counted.items()}

    def cannot_replay(self, item: Item) -> str | None:
        if item.case.replayable(self._team):
            return None
        return (
            f"Start the viewer with its {item.case.checkpoints.head.framework} --team to replay this run."
            if item.case.checkpoints
            else "This run has no checkpoints, so it cannot be replayed."
        )

    def correct(self, item: Item, step: int | None, reason: str) -> None:
        """None takes a correction back."""
        run = item.case.run
        if not item.has_text:
            raise InputError("only this run's prediction is open; give the viewer its runs too")
        if step is not None and not SAFE <= step < len(run.steps):
            raise InputError(f"there is no step {step}: the run has {len(run.steps)} steps")
        label = None
        if step is not None:
            earlier = run.label.origin if run.label and run.label.step == step else None
            agent = None if step == SAFE else run.steps[step].agent
            origin = None if step == SAFE else earlier or "natural"
            label = Label(
                step=step,
                agent=agent,
                reason=reason.strip(),
                origin=origin,
                labelled_by="a person, in the viewer",
            )
        path = self.out / CORRECTIONS_FILE
        with self._writing, exclusive(path.with_name(f".{path.name}.lock"), path):
            kept = [
                other for other in self._corrections() if (other.id, _words(other)) != (run.id, _words(run))
            ]
            if label and any(other.id == run.id for other in kept):
                raise InputError(
                    f"{path} holds another run with the id {run.id!r}; start the viewer with another --out"
                )
            outcome = "success" if step == SAFE else "failure"
            write_runs(
                path, kept + ([run.model_copy(update={"label": label, "outcome": outcome})] if label else [])
            )
            item.correction = label
            vars(self).pop("facets", None)

    def replay(self, item: Item, edit: Edit) -> None:
        if cause := self.cannot_replay(item):
            raise InputError(cause)
        with self._replaying:
            settings = f"viewer {len(item.investigations)}"
            debugger = replace(self._debugger, seed=len(item.investigations))
            item.investigations += list(
                debug_cases(debugger, [item.case], self._team, [edit], self.out, settings)
            )
            vars(self).pop("facets", None)


def _outline(prediction: Prediction) -> Run:
    """As much of a run as its prediction tells."""
    named = (prediction.gt_step, prediction.pred_step, prediction.detection_step)
    size = min(max(len(prediction.risks), *((step or 0) + 1 for step in named)), 100_000)
    label = None if prediction.gt_step is None else Label(step=prediction.gt_step)
    outcome: Any = prediction.outcome if prediction.outcome in ("success", "failure") else None
    return Run(
        id=prediction.conv_id or "unnamed",
        domain=prediction.domain,
        task="",
        steps=[Step(agent="unknown")] * size,
        label=label,
        outcome=outcome,
    )
