"""The runs that the viewer shows, and the two things that it writes: labels and branches."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.journals import read_journal
from forewarn.base.files.storage import data_hash, exclusive, read_models
from forewarn.debugger import Case, Debugger, Edit, Investigation, Replayable, debug_cases
from forewarn.debugger.job import LABELS_FILE, RESULTS_FILE, saved_results, stream_cases, take_back_labels
from forewarn.evaluation.predictions import Prediction, stream_predictions
from forewarn.router import read_traces
from forewarn.runs import SAFE, Label, Run, Step, write_runs
from forewarn.runs.corrections import unified
from forewarn.service.viewer.index import Items
from forewarn.service.viewer.items import Audited, Item, words_of
from forewarn.service.viewer.sources import TEST_FILE, short_names, sorted_files, stated_threshold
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
        self.out, self._team, self._max_calls = out, team, max_calls
        self.items = Items()
        self._replaying, self._changing = threading.Lock(), threading.Lock()
        own = {(out / name).resolve() for name in (CORRECTIONS_FILE, RESULTS_FILE, LABELS_FILE)}
        if taken := [path for path in paths if path.resolve() in (*own, out.resolve())]:
            raise InputError(
                f"the viewer writes to {taken[0]}, and never changes what it shows; choose another --out"
            )
        files, self._by_id = sorted_files(paths, own), defaultdict[str, list[str]](list)
        self.given_threshold, self.survey = threshold, Survey(self.items)
        origins = self._add_runs(files["runs"])
        for found in (found for path in files["results"] for found in read_models(path, Investigation)):
            for item in self._same(found.run) or [self._new(Case(found.run))]:
                item.investigations.append(found)
                self.items.keep(item)
        self.auditors = short_names([path.resolve() for path in files["predictions"]])
        for name, path in zip(self.auditors, files["predictions"], strict=True):
            self._add_predictions(name, path, origins[path.with_name(TEST_FILE).resolve()])
        for found in saved_results(out):
            for item in self._same(found.run):
                item.investigations.append(found)
                self.items.keep(item)
        for run in self._corrections():
            for item in self._same(run):
                item.correction = run.label
                self.items.keep(item)
        self.traces = [trace for path in files["traces"] for trace in read_traces(path)]
        if not (self.items or self.traces):
            raise InputError(f"{paths[0]} holds nothing to show")

    def _add_runs(self, files: Sequence[Path]) -> dict[Path, dict[str, str]]:
        """Adds each run once, with its latest label. Returns each file's keys, by the runs' ids."""
        keys, origins = dict[str, str](), defaultdict[Path, dict[str, str]](dict)
        names = short_names([path.resolve().with_suffix("") for path in files])
        for path, name in zip(files, names, strict=True):
            own = origins[path.resolve()]
            for case in stream_cases([str(path)]):
                # Only runs that share an id are hashed.
                if len(named := self._by_id[case.run.id]) == 1:
                    keys[_digest(self.items[named[0]].case.run)] = named[0]
                if (digest := _digest(case.run) if named else case.run.id) not in keys:
                    self.items.keep(item := self._new(case, f"{name}:"))
                    keys[digest] = item.key
                else:
                    earlier = self.items[keys[digest]].case
                    joined = Case(unified(earlier.run, case.run), case.checkpoints or earlier.checkpoints)
                    self.items.keep(Item(keys[digest], joined))
                own[case.run.id] = keys[digest]
        return origins

    def _add_predictions(self, name: str, path: Path, beside: Mapping[str, str]) -> None:
        """Each goes to its run in the file beside it, or to another with its id, or else to an outline."""
        stated, given = stated_threshold(path), self.given_threshold
        for prediction in stream_predictions(path):
            size, key = len(prediction.risks), beside.get(prediction.conv_id)
            named = [self.items[key]] if key else self._named(prediction.conv_id)
            fitting = [item for item in named if size <= len(item.case.run.steps) or not item.has_text]
            item = min(fitting, key=lambda own: size != len(own.case.run.steps), default=None)
            if item is None or not item.has_text:
                outline = Case(_outline(prediction))
                item = item or self._new(outline, has_text=False)
                item.case = max(item.case, outline, key=lambda case: len(case.run.steps))
            threshold = stated(item.case.run) if given is None else given
            item.evaluations.append(Audited.predicted(prediction, name, threshold))
            self.items.keep(item)

    def _new(self, case: Case, prefix: str = "", has_text: bool = True) -> Item:
        """Its key is the run's id, with the prefix if that is taken. The caller must `keep` the item."""
        key = prefix * (case.run.id in self.items) + case.run.id
        while key in self.items:
            key += "+"
        self._by_id[case.run.id].append(key)
        return Item(key, case, has_text=has_text)

    def _named(self, run_id: str) -> list[Item]:
        return [self.items[key] for key in self._by_id[run_id]]

    def _same(self, run: Run) -> list[Item]:
        return [item for item in self._named(run.id) if _is_same(item.case.run, run)]

    def _corrections(self) -> list[Run]:
        return read_journal(self.out / CORRECTIONS_FILE, Run)

    @contextmanager
    def _changed(self, key: str) -> Iterator[Item]:
        """The item as it is now, since another request may have changed it. It is stored afterwards."""
        with self._changing:
            yield (item := self.items[key])
            self.items.keep(item)
            self.survey.update(item)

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
        with self._changed(item.key) as latest, exclusive(path):
            kept = [other for other in self._corrections() if not _is_same(other, run)]
            if label and any(other.id == run.id for other in kept):
                raise InputError(
                    f"{path} holds another run with the id {run.id!r}; start the viewer with another --out"
                )
            latest.correction = label
            corrected = run.model_copy(update={"label": label, "outcome": latest.outcome})
            write_runs(path, [*kept, corrected] if label else kept)

    def replay(self, item: Item, edit: Edit) -> None:
        if cause := self.cannot_replay(item):
            raise InputError(cause)
        with self._replaying:
            earlier = len(self.items[item.key].investigations)
            debugger, name = Debugger(max_calls=self._max_calls, seed=earlier), f"viewer {earlier}"
            found = list(debug_cases(debugger, [item.case], self._team, [edit], self.out, name))
            with self._changed(item.key) as latest:
                latest.investigations += found

    def can_take_back(self, item: Item) -> bool:
        """Whether its replay's label is in the viewer's own folder, the only place that may change."""
        saved = saved_results(self.out) if item.replay_label else ()
        return any(found.label and _is_same(found.run, item.case.run) for found in saved)

    def take_back_replay_label(self, item: Item) -> None:
        with self._replaying, self._changed(item.key) as latest:
            if not self.can_take_back(latest):
                raise InputError(f"{self.out / LABELS_FILE} holds no label for this run")
            saved = take_back_labels(self.out, lambda run: _is_same(run, item.case.run))
            now = {found.fingerprint: found for found in saved}
            latest.investigations = [now.get(found.fingerprint, found) for found in latest.investigations]


def _digest(run: Run) -> str:
    """Without what a person, a sheet or `learn` adds to a copy of the run."""
    return data_hash([run.model_copy(update=dict.fromkeys(("label", "outcome", "group", "split")))])


def _is_same(one: Run, other: Run) -> bool:
    """Compares the text too, since another data set may use the same id."""
    return one.id == other.id and words_of(one) == words_of(other)


def _outline(prediction: Prediction) -> Run:
    """A run with no text, to show a prediction whose run was not given."""
    named = (prediction.gt_step, prediction.pred_step, prediction.detection_step)
    size = min(max(len(prediction.risks), *((step or 0) + 1 for step in named)), 100_000)
    label = None if prediction.gt_step is None else Label(step=prediction.gt_step)
    outcome: Any = prediction.outcome if prediction.outcome in ("success", "failure") else None
    name, steps = prediction.conv_id or "unnamed", [Step(agent="unknown")] * size
    return Run(id=name, domain=prediction.domain, task="", steps=steps, label=label, outcome=outcome)
