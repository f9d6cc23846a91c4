"""Making failed twins: copies of safe runs with one faulty step, verified if the team can resume."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from forewarn.base.errors import InputError
from forewarn.labelling.faults import MODEL_WRITTEN, RULES, FaultyStep, RuleFaults, written_edit
from forewarn.labelling.simulate import simulate_task
from forewarn.models import PromptFailure
from forewarn.models.chat import ChatModel
from forewarn.runs import SAFE, Label, Run, Step
from forewarn.teams import Team
from forewarn.teams.practice import DOMAINS, practice_team

_TRIES_PER_FAULT = 4


def _texts(steps: Sequence[Step]) -> list[str]:
    return [step.as_text() for step in steps]


def _cut_short(run: Run, edits: Iterator[FaultyStep]) -> Iterator[tuple[FaultyStep, dict[str, Any]]]:
    """Ends each twin at its fault, since the later steps come from a team that never saw it."""
    return ((edit, {"steps": [*run.steps[: edit.index], edit.step], "outcome": None}) for edit in edits)


@dataclass
class Injector:
    faults: int = 1
    kinds: Sequence[str] = RULES
    seed: int = 0
    team: Team | None = None
    writer: ChatModel | None = None
    budget: int = 6000
    counts: Counter[str] = field(default_factory=Counter)
    reply_tokens: int | None = None
    """By default, a little more than the step's length."""

    def inject(self, runs: Sequence[Run]) -> list[Run]:
        """Every run given, each safe one followed by its twins."""
        if unknown := set(self.kinds) - {*RULES, MODEL_WRITTEN}:
            raise InputError(
                f"no fault kind {min(unknown)!r}; choose from {', '.join(RULES)}, {MODEL_WRITTEN}"
            )
        if MODEL_WRITTEN in self.kinds and not self.writer:
            raise InputError("model-written faults need --model")
        if not (safe := [run for run in runs if run.true_step == SAFE]):
            raise InputError("no run is labelled safe; find the safe ones with `forewarn data filter`")
        rules, taken = RuleFaults(safe), {run.id for run in runs}

        def twins(run: Run) -> list[Run]:
            return self._twins(run, rules) if run.true_step == SAFE else []

        # A team works on one run at a time.
        made = (
            self.writer.each(twins, runs, "inject") if self.writer and not self.team else [*map(twins, runs)]
        )
        for twin in (twin for own in made for twin in own):
            while twin.id in taken:
                twin.id += "+"
            taken.add(twin.id)
        return [item for run, own in zip(runs, made, strict=True) for item in (run, *own)]

    def _twins(self, run: Run, rules: RuleFaults) -> list[Run]:
        if self.kinds == RULES and not self.team and (replayed := self._practice_twins(run)) is not None:
            return replayed
        start, extra = run, []
        if self.team:
            start = self.team.run(run.task)
            if start.outcome != "success":
                self.counts["tasks that the team fails without a fault"] += 1
                return []
            if _texts(start.steps) != _texts(run.steps):
                # The twins branch from this attempt, which no filter has seen.
                extra = [
                    run.model_copy(update={"id": f"{run.id}-again", "steps": start.steps, "label": None})
                ]
        edits = self._edits(start, rules, random.Random(f"{self.seed}/{run.id}"))
        tried = islice(edits, self.faults * _TRIES_PER_FAULT)
        failures = self._replayed(self.team, start, tried) if self.team else _cut_short(start, tried)
        twins = [
            run.model_copy(update=fields | {"id": f"{run.id}-fault{number}", "label": self._label(edit)})
            for number, (edit, fields) in enumerate(islice(failures, self.faults), 1)
        ]
        self.counts["safe runs that gave no fault"] += not twins
        return extra + twins

    def _replayed(
        self, team: Team, start: Run, edits: Iterator[FaultyStep]
    ) -> Iterator[tuple[FaultyStep, dict[str, Any]]]:
        # All at once, because a replay becomes the team's latest run.
        after = [team.snapshot(index) for index in range(1, len(start.steps))]
        for edit in edits:
            if edit.index == len(after):
                self.counts["faults in the last step, from which the team cannot resume"] += 1
                continue
            steps = [*start.steps[: edit.index], edit.step]
            replay = team.resume(after[edit.index].model_copy(update={"steps": list(steps)}))
            if _texts(replay.steps[: len(steps)]) != _texts(steps):
                raise InputError(
                    "the team's `resume` must go on from the snapshot's steps, which were edited"
                )
            if replay.outcome == "failure":
                yield edit, {"steps": replay.steps, "outcome": "failure"}
            else:
                self.counts["faults that did not flip the outcome"] += 1

    def _label(self, edit: FaultyStep) -> Label:
        written = self.writer and edit.kind == MODEL_WRITTEN
        fields = {"step": edit.index, "agent": edit.step.agent, "reason": edit.reason, "fault": edit.kind}
        author = f"{self.writer.name}, model-labelled" if self.writer and written else "data inject: a rule"
        return Label.model_validate(
            fields | {"origin": "injected", "labelled_by": author, "verified": bool(self.team)}
        )

    def _practice_twins(self, run: Run) -> list[Run] | None:
        """Twins of a simulated run, made by its own practice team. None for any other run."""
        if run.domain not in DOMAINS or not (run.source or "").startswith("simulated/practice"):
            return None
        team = practice_team(run.domain, "unseen" if str(run.source).endswith("unseen") else "seen")
        found = simulate_task(team, run.id.removeprefix(f"{run.domain}-"), self.faults, self.counts)
        return found[1:] if found and found[0].steps == run.steps else None

    def _edits(self, run: Run, rules: RuleFaults, draw: random.Random) -> Iterator[FaultyStep]:
        """Cycles through the kinds and the steps, so that none is favoured for having more edits."""
        possible = list(rules.edits(run, draw))
        draw.shuffle(possible)
        used, ranked = Counter[tuple[str, int]](), []
        for edit in possible:
            ranked.append((used[edit.kind, edit.index], edit))
            used[edit.kind, edit.index] += 1
        ranked.sort(key=lambda pair: pair[0])
        queues = [
            self._written(run, draw)
            if kind == MODEL_WRITTEN
            else iter([edit for _, edit in ranked if edit.kind == kind])
            for kind in draw.sample(list(self.kinds), len(self.kinds))
        ]
        while queues:
            if found := next(queue := queues.pop(0), None):
                queues.append(queue)
                yield found

    def _written(self, run: Run, draw: random.Random) -> Iterator[FaultyStep]:
        assert self.writer
        spoken = [index for index, outside in enumerate(run.input_steps()) if not outside]
        for index in draw.sample(spoken, min(len(spoken), self.faults * _TRIES_PER_FAULT)):
            try:
                edit = written_edit(self.writer, run, index, self.seed, self.budget, self.reply_tokens)
            except PromptFailure as failure:
                self.counts[f"steps skipped: {failure}"] += 1
                continue
            if edit:
                yield edit
            else:
                self.counts["model-written faults that were unusable"] += 1
