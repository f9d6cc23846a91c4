"""The runs that the viewer shows, and the two things that it writes: labels and branches."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.journals import read_journal
from forewarn.base.files.storage import data_hash, exclusive
from forewarn.debugger import Debugger, Edit, Replayable
from forewarn.debugger.job import (
    LABELS_FILE,
    RESULTS_FILE,
    Case,
    debug_cases,
    saved_results,
    take_back,
    take_back_labels,
)
from forewarn.evaluation.predictions import Prediction
from forewarn.runs import SAFE, Label, Run, Step, write_runs
from forewarn.runs.briefing import Briefing
from forewarn.service.viewer.index import Items
from forewarn.service.viewer.items import Audited, Item, words_of
from forewarn.service.viewer.sources import Sources, read_sources, short_names
from forewarn.service.viewer.survey import Survey

CORRECTIONS_FILE = "corrected.jsonl"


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
        self.items = Items()
        self._writing, self._replaying, self._changing = (threading.Lock() for _ in range(3))
        own = {(out / name).resolve() for name in (CORRECTIONS_FILE, RESULTS_FILE, LABELS_FILE)}
        if taken := [path for path in paths if path.resolve() in (*own, out.resolve())]:
            raise InputError(
                f"the viewer writes to {taken[0]}, and never changes what it shows; choose another --out"
            )
        sources = read_sources(paths, own)
        self._evaluations = sources.evaluations
        self.given_threshold, self.auditors = threshold, list(sources.evaluations)
        self._by_id: dict[str, list[str]] = {}
        unmatched = self._open(sources)
        for found in sources.investigations:
            for item in self._same(found.run) or [self._new(Case(found.run))]:
                item.investigations.append(found)
                self.items.keep(item)
        for name, place in unmatched:
            self._match(name, sources.predictions[place])
        for found in saved_results(out):
            for item in self._same(found.run):
                item.investigations.append(found)
                self.items.keep(item)
        for run in self._corrections():
            for item in self._same(run):
                item.correction = run.label
                self.items.keep(item)
        self.traces = sources.traces
        if not (self.items or self.traces):
            raise InputError(f"{paths[0]} holds nothing to show")
        self.survey = Survey(self.items)

    def _open(self, sources: Sources) -> list[tuple[str, int]]:
        """Adds each run once, with the predictions that are surely its own. Returns the others."""
        counts, keys = Counter(sources.run_ids), dict[str, str]()
        repeated = (case.run for _, case in sources.cases if counts[case.run.id] > 1)
        distinct = {data_hash([run]): run.id for run in (repeated if counts.total() > len(counts) else ())}
        versions = Counter(distinct.values())
        files = list({path: None for path, _ in sources.cases}) if distinct else []
        prefixes = dict(zip(files, short_names([path.with_suffix("") for path in files]), strict=True))
        for path, case in sources.cases:
            run = case.run
            digest = data_hash([run]) if run.id in versions else None
            is_ambiguous = versions[run.id] > 1
            if digest in keys:
                item = self.items[keys[digest]]
                item.case = case if case.checkpoints else item.case
            else:
                item = self._new(case, f"{prefixes[path]}:" if is_ambiguous else "")
                keys |= {digest: item.key} if digest else {}
            for name, evaluation in sources.evaluations.items():
                place = evaluation.places.get(run.id)
                if place is None or (is_ambiguous and path != evaluation.runs_file):
                    continue
                if len((prediction := sources.predictions[place]).risks) <= len(run.steps):
                    del evaluation.places[run.id]
                    self._attach(item, name, prediction)
            self.items.keep(item)
        return [(name, place) for name, own in sources.evaluations.items() for place in own.places.values()]

    def _attach(self, item: Item, name: str, prediction: Prediction) -> None:
        file, threshold = self._evaluations[name], self.given_threshold
        if threshold is None:
            held = file.calibration
            domain = held.domain_of(Briefing.of(item.case.run)) if held and held.domains else None
            threshold = domain.threshold if domain else file.threshold
        item.evaluations.append(Audited.predicted(prediction, name, threshold))
        item.evaluations.sort(key=lambda audited: self.auditors.index(audited.name))

    def _match(self, name: str, prediction: Prediction) -> None:
        """Gives a prediction to the run with its id and as many steps as it has risks, or to an outline."""
        size, named = len(prediction.risks), self._named(prediction.conv_id)
        fitting = [item for item in named if size <= len(item.case.run.steps) or not item.has_text]
        exact = [item for item in fitting if size == len(item.case.run.steps)]
        outline = Case(_outline(prediction))
        item = next(iter(exact or fitting), None) or self._new(outline, has_text=False)
        if not item.has_text and len(outline.run.steps) > len(item.case.run.steps):
            item.case = outline
        self._attach(item, name, prediction)
        self.items.keep(item)

    def _new(self, case: Case, prefix: str = "", has_text: bool = True) -> Item:
        """An item with an unused key. The caller must store it with `items.keep`."""
        key = prefix + case.run.id
        while key in self.items:
            key += "+"
        self._by_id.setdefault(case.run.id, []).append(key)
        return Item(key, case, has_text=has_text)

    def _named(self, run_id: str) -> list[Item]:
        return [self.items[key] for key in self._by_id.get(run_id, ())]

    def _same(self, run: Run) -> list[Item]:
        return [item for item in self._named(run.id) if _is_same(item.case.run, run)]

    def _corrections(self) -> list[Run]:
        return read_journal(self.out / CORRECTIONS_FILE, Run)

    def _change(self, item: Item, change: Callable[[Item], None]) -> None:
        """Changes both the caller's copy and the stored one, which another request may have changed."""
        with self._changing:
            change(item)
            change(latest := self.items[item.key])
            self.items.keep(latest)
            self.survey.update(latest)

    def cannot_replay(self, item: Item) -> str | None:
        if item.case.replayable(self._team):
            return None
        return (
            f"Start the viewer with its {item.case.checkpoints.head.framework} --team to replay this run."
            if item.case.checkpoints
            else "This run has no checkpoints, so it cannot be replayed."
        )

    def correct(self, item: Item, step: int | None, reason: str) -> None:
        """Saves the label that a person gave. A `step` of None takes it back."""
        run = item.case.run
        if not item.has_text:
            raise InputError("only this run's prediction is open; give the viewer its runs too")
        if step is not None and not SAFE <= step < len(run.steps):
            raise InputError(f"there is no step {step}: the run has {len(run.steps)} steps")
        label = None
        if step is not None:
            # Confirming a label keeps all that it knew, such as the kind of fault.
            known = (own for own in (run.label, item.replay_label) if own and own.step == step)
            label = next(known, Label(step=step)).model_copy(
                update={"reason": reason.strip(), "labelled_by": "a person, in the viewer"}
            )
            if step != SAFE:
                label.agent, label.origin = run.steps[step].agent, label.origin or "natural"
        path = self.out / CORRECTIONS_FILE
        with self._writing, exclusive(path):
            kept = [other for other in self._corrections() if not _is_same(other, run)]
            if label and any(other.id == run.id for other in kept):
                raise InputError(
                    f"{path} holds another run with the id {run.id!r}; start the viewer with another --out"
                )
            outcome = "success" if step == SAFE else "failure"
            if label:
                kept.append(run.model_copy(update={"label": label, "outcome": outcome}))
            write_runs(path, kept)
            self._change(item, lambda own: setattr(own, "correction", label))

    def replay(self, item: Item, edit: Edit) -> None:
        if cause := self.cannot_replay(item):
            raise InputError(cause)
        with self._replaying:
            earlier = len(self.items[item.key].investigations)
            debugger = replace(self._debugger, seed=earlier)
            name = f"viewer {earlier}"
            found = list(debug_cases(debugger, [item.case], self._team, [edit], self.out, name))
            self._change(item, lambda own: own.investigations.extend(found))

    def can_take_back(self, item: Item) -> bool:
        """Whether its replay's label is in the viewer's own folder, the only place that may change."""
        if not item.replay_label:
            return False
        return any(found.label and _is_same(found.run, item.case.run) for found in saved_results(self.out))

    def take_back_replay_label(self, item: Item) -> None:
        with self._replaying:
            if not self.can_take_back(item):
                raise InputError(f"{self.out / LABELS_FILE} holds no label for this run")
            own = {found.fingerprint for found in saved_results(self.out)}
            take_back_labels(self.out, lambda run: _is_same(run, item.case.run))

            def change(copy: Item) -> None:
                for found in copy.investigations:
                    if found.fingerprint in own:
                        take_back(found)

            self._change(item, change)


def _is_same(one: Run, other: Run) -> bool:
    """Compares the text too, since another data set may use the same id."""
    return one.id == other.id and words_of(one) == words_of(other)


def _outline(prediction: Prediction) -> Run:
    """A run with no text, to show a prediction whose run was not given."""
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
