"""What people later say of a run: its outcome, its group, its decisive step, or that an alarm was false."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from forewarn.base.errors import RecordError
from forewarn.runs.schema import SAFE, Label, Run, Step

Outcome = Literal["success", "failure"]
Review = Literal["sound", "wrong"]

REPLY_ID, REVIEW = "reply_id", "review"
"""Fields of a step: the provider's id of its reply, and what a person said of it."""

_SUCCESS = "success succeeded successful pass passed true yes y ok correct 1 1.0 1,0".split()
_FAILURE = "failure failed fail false no n wrong incorrect 0 0.0 0,0".split()
_FALSE_ALARM = re.compile(r"false[ _-]?alarm", re.IGNORECASE)
_STEP = re.compile(r"(-1|safe)(?:[.,]0+)?|([0-9]{1,9})(?:[.,]0{1,2})?", re.IGNORECASE)


def as_outcome(value: Any) -> Outcome | None:
    word = str(value).strip().lower()
    return "success" if word in _SUCCESS else "failure" if word in _FAILURE else None


def reviewed(step: Step, review: Review | None) -> Step:
    return step.model_copy(update={REVIEW: review}) if review else step


class Report(BaseModel, frozen=True):
    """A field that is given replaces the run's value."""

    outcome: Outcome | None = None
    step: int | None = None
    """The decisive step or SAFE. With `false_alarm`, the step whose alarm was false."""
    false_alarm: bool = False
    agent: str = ""
    reason: str = ""
    group: str = ""

    @classmethod
    def read(cls, cells: Mapping[str, str], first_step: int = 0) -> "Report":
        """From a sheet's row or a request, either of which may say "false alarm" as its outcome or step."""
        said = {key: text for key, text in cells.items() if text}
        false = [said.pop(key) for key in ("outcome", "step") if _FALSE_ALARM.fullmatch(said.get(key, ""))]
        fields: dict[str, Any] = said | {"false_alarm": bool(false)}
        if stated := said.get("outcome"):
            fields["outcome"] = as_outcome(stated)
            if not fields["outcome"]:
                raise RecordError(f"cannot read the outcome {stated!r}; write pass or fail, or false alarm")
        if stated := said.get("step"):
            if not (number := _STEP.fullmatch(stated)) or (number[2] and int(number[2]) < first_step):
                raise RecordError(
                    f"cannot read the step {stated!r}; write a number from {first_step}, or safe"
                )
            fields["step"] = SAFE if number[1] else int(number[2]) - first_step
        return cls.model_validate(fields)

    def misses(self, run: Run) -> bool:
        """Whether it names a step that the run lacks, or clears one that no agent took."""
        if self.step in (None, SAFE, *(draft["position"] for draft in _drafts(run))):
            return False
        is_input = run.input_steps()[self.step :][:1]
        return not is_input or (self.false_alarm and is_input[0])

    def apply(self, run: Run, name: str, by: str, time: str = "~") -> Run:
        """`name` is the id of the run or of a reply. No alarm that came after `time` is meant."""
        run = run.model_copy(
            update={"outcome": self.outcome or run.outcome, "group": self.group or run.group}
        )
        drafts = [own for own in _drafts(run) if own["position"] == self.step]
        is_withheld = bool(drafts) and drafts[-1].get("outcome") != "retry"
        if self.false_alarm or self.step == SAFE:
            run = _with_review(run, self._alarms_meant(run, name, time), "sound")
        elif is_withheld and self.step is not None:
            # That step is only the notice, and the error is in the draft that it stands for.
            return _with_review(run, {self.step}, "wrong")
        label = run.label if self.false_alarm and self.step != SAFE else self._label(run.label, by)
        given = {key: text for key, text in (("agent", self.agent), ("reason", self.reason)) if text}
        if label and (label.step != SAFE or not self.agent) and not self.false_alarm:
            label = label.model_copy(update=given)
        elif given:
            run.meta = run.meta | {"outcome_note": given}
        return run.model_copy(update={"label": label})

    def _label(self, own: Label | None, by: str) -> Label | None:
        if self.step is None or (own and own.step == self.step):
            return own
        fields = {"step": self.step, "agent": None, "labelled_by": by}
        if self.step != SAFE and own and own.step != SAFE:
            return own.model_copy(update=fields | {"origin": own.origin or "natural"})
        return Label.model_validate(fields | {"origin": None if self.step == SAFE else "natural"})

    def _alarms_meant(self, run: Run, name: str, time: str) -> set[int]:
        """The named step's or reply's, or else all. If none was recorded, any step may have had it."""
        if self.step not in (None, SAFE):
            return {self.step or 0}
        notes = [step.model_extra or {} for step in run.steps]
        earlier = {at for at, own in enumerate(notes) if str(own.get("time", "")) <= time}
        alarms = alarms_in(run).keys() & earlier
        named = {at for at in alarms if notes[at].get(REPLY_ID) == name and self.false_alarm}
        return named or alarms or (earlier - {run.fault_step} if self.false_alarm else set())


def alarms_in(run: Run) -> dict[int, str]:
    """The reasons of the recorded alarms, by the step that has one or stands for a draft that had one."""
    verdicts = enumerate((step.model_extra or {}).get("verdict") for step in run.steps)
    found = [(at, own) for at, own in verdicts if isinstance(own, dict)]
    found += [(draft["position"], check) for draft in _drafts(run) for check in draft.get("checks", ())]
    alarms = ((at, own) for at, own in found if own.get("status") in ("alarm", "flagged"))
    return {at: own.get("reason") or own.get("rationale") or "" for at, own in alarms}


def _drafts(run: Run) -> list[dict[str, Any]]:
    """The attempts that were withheld. A stored run's `meta` may hold anything."""
    attempts = given if isinstance(given := run.meta.get("attempts"), list) else []
    drafts = (own for own in attempts if isinstance(own, dict) and isinstance(own.get("step"), dict))
    return [own for own in drafts if "position" in own and not own.get("delivered")]


def _with_review(run: Run, places: set[int], review: Review) -> Run:
    """Where a draft was withheld, the alarm was on that, and not on the step that took its place."""
    run = run.model_copy(deep=bool(places))
    drafts = [own for own in _drafts(run) if own["position"] in places]
    for draft in drafts:
        draft["step"][REVIEW] = review
    places = places - {draft["position"] for draft in drafts}
    for at, is_input in enumerate(run.input_steps() if places else ()):
        run.steps[at] = reviewed(run.steps[at], review if at in places and not is_input else None)
    return run


def reviewed_runs(run: Run) -> Iterator[Run]:
    """What people have said of single steps, as runs to learn from. A withheld draft ends a run of its own.

    In those that are SAFE, only the steps that have a review are known to be sound.
    """
    ends = [at for at, step in enumerate(run.steps) if is_sound(step) and at != run.fault_step]
    branches = [run.steps[: ends[-1] + 1]] if ends else []
    for draft in _drafts(run):
        if draft["step"].get(REVIEW):
            branches.append([*run.steps[: draft["position"]], Step.model_validate(draft["step"])])
    for number, own in enumerate(branches):
        label = Label(step=SAFE if is_sound(own[-1]) else len(own) - 1, labelled_by="a person's review")
        fields = {"id": f"{run.id}#review-{number}", "steps": own, "label": label, "outcome": None}
        yield run.model_copy(update=fields | {"split": "train", "meta": run.meta | {REVIEW: True}})


def is_sound(step: Step) -> bool:
    return (step.model_extra or {}).get(REVIEW) == "sound"
