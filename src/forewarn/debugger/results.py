"""What the debugger tried and found. This is the format of `debug.jsonl`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from forewarn.runs import SAFE, Label, Run, Step
from forewarn.runs.schema import Record, Versioned

EditKind = Literal["instruction", "plan", "replace", "redo", "keep"]
Verdict = Literal["validated", "partially validated", "refuted", "inconclusive"]


class Edit(Record):
    """A change to one step. `keep` is the control: the step stays, and only what follows runs again."""

    step: int = Field(ge=0)
    kind: EditKind
    message: Step | None = None
    """For `replace` and `plan`, what the step says instead."""
    instruction: str = ""
    """What the step's agent is told before it does the step again."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.message is not None) != (self.kind in ("replace", "plan")):
            raise ValueError("`replace` and `plan` need a message, and the other kinds take none")
        if bool(self.instruction.strip()) != (self.kind == "instruction"):
            raise ValueError("`instruction` needs an instruction, and the other kinds take none")
        return self


class Branch(Record):
    steps: list[Step]
    """From the edited step on."""
    outcome: Literal["success", "failure", "stopped"]
    cause: str = ""
    """Why it stopped."""
    followed: bool | None = None
    progress: float | None = None


class Experiment(Record):
    edit: Edit
    branches: list[Branch] = Field(default_factory=list)
    controls: list[Branch] = Field(default_factory=list)
    unaided: list[Branch] = Field(default_factory=list)
    """For an instruction that seemed to help, replays in which the agent is only asked again."""
    verdict: Verdict | None = None
    """None for an edit that is only a suggestion."""
    p_value: float | None = None
    confirmed: bool = False
    conclusion: str = "unverified"


class Hypothesis(Record):
    step: int
    agent: str
    reason: str = ""
    risk: float | None = None
    trial: int = 0
    experiments: list[Experiment] = Field(default_factory=list)


class Investigation(Versioned):
    """All that the debugger tried and found for one run."""

    run: Run
    trials: list[int]
    """The step at which each trial begins. A trial follows one plan."""
    hypotheses: list[Hypothesis]
    milestones: list[str] = Field(default_factory=list)
    replayed: bool
    label: Label | None = None
    no_later_than: int | None = None
    """The earliest step at which an edit repairs the run."""
    calls: int = 0
    fingerprint: str | None = None
    notes: list[str] = Field(default_factory=list)

    @property
    def is_verified(self) -> bool:
        """A label that is only a guess is no training data."""
        return self.label is not None and getattr(self.label, "verified", True)

    def labelled_run(self) -> Run | None:
        labelled = {"label": self.label, "outcome": "failure"}
        return self.run.model_copy(update=labelled) if self.is_verified else None

    def repaired_run(self) -> Run | None:
        """The labelled run made safe: its steps up to the fault, and then a replay that succeeded."""
        if self.label is None or not self.is_verified:
            return None
        step = self.label.step
        repairs = (
            branch.steps
            for hypothesis in self.hypotheses
            for experiment in hypothesis.experiments
            if experiment.confirmed and experiment.edit.step == step
            for branch in experiment.branches
            if branch.outcome == "success" and branch.steps
            if branch.steps[0].as_text() != self.run.steps[step].as_text()
        )
        if (steps := next(repairs, None)) is None:
            return None
        label = Label(step=SAFE, labelled_by="the debugger, a successful replay")
        twin = {"id": f"{self.run.id}-repaired", "steps": [*self.run.steps[:step], *steps], "meta": {}}
        return self.run.model_copy(update=twin | {"label": label, "outcome": "success"})
