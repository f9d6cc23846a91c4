"""The settings in a trained judge's folder: its prompt's version, its threshold for Low, and its card."""

from typing import Any, Literal

from pydantic import Field

from forewarn.auditor.folder import ModelSettings, is_judge, settings_file
from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_model
from forewarn.router.counting import Count
from forewarn.router.judge_format import JudgeFormat
from forewarn.runs.schema import Record

Decider = Literal["judge", "count", "measurements"]


class JudgeCalibration(Record):
    high_routed_low: float
    confidence: float
    scenes: int
    scenes_above: int
    rounds: int
    sources: list[str]
    doubts_measured_low: bool = False
    """The limit holds only if scenes that are measured as Low are debated too."""
    scene_keys: list[str] = Field(default_factory=list, repr=False)


class JudgeSettings(ModelSettings):
    prompt_format: Literal["judge"] = "judge"
    threshold: float = Field(0, ge=0, le=1)
    """A ruling of Low stands only if its probability is above this."""
    calibration: JudgeCalibration | None = None
    count: Count = Count()
    decider: Decider = "judge"

    @property
    def statement(self) -> str:
        if self.decider == "measurements":
            return "The router holds no debate, since these debaters add nothing to the measurements."
        if not (held := self.calibration):
            return "It is not calibrated. Run `forewarn calibrate` on held-out debates."
        return (
            f"At most {100 * held.high_routed_low:g}% of High scenes go to the smallest expert, with "
            f"{held.confidence:.0%} confidence, as calibrated on {held.scenes} from "
            f"{', '.join(held.sources)}. The bound holds only for scenes and debaters like those."
        ) + (" The router counts the votes instead, which did better." if self.decider == "count" else "")

    def build_format(self, tokenizer: Any) -> JudgeFormat:
        return JudgeFormat(tokenizer, self.limits)

    def uncovered(self, source: str | None, rounds: int) -> list[str]:
        """The ways in which a debate is unlike the calibration's."""
        if not (held := self.calibration):
            return []
        source = source or "unknown"
        causes = {
            f"scenes from {source!r}, only from {', '.join(held.sources)}": source not in held.sources,
            f"debates of more than {held.rounds} rounds": rounds > held.rounds,
        }
        return [cause for cause, applies in causes.items() if applies]

    def card(self) -> str:
        return f"""---
tags: [forewarn, judge]
---

# Forewarn judge

It reads a debate about a driving scene, and says how high the risk is and whether the evidence is enough.
Give it to `forewarn route --judge`; it is not a chat model, and must not control a vehicle.

{self.facts()}
- A ruling of Low needs a probability above {self.threshold:.6g}

{self.statement}
"""


def read_judge_settings(model: str) -> JudgeSettings | None:
    """None for a plain language model."""
    if not (path := settings_file(model)):
        return None
    if not is_judge(path):
        raise InputError(f"{model} is an auditor, not a judge; train one with `forewarn train judge`")
    settings = read_model(path, JudgeSettings)
    settings.check_prompt_version(model, JudgeFormat.version)
    return settings
