"""What an auditor made of one run, from a file of predictions or from the run's own recorded verdicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from forewarn.evaluation.predictions import Prediction
from forewarn.runs import SAFE

_CITED = re.compile(r'\b[Ss]teps? \d+|"([^"]+)"|(\w*\d(?:[\w.,@/:-]*\w)?|(?<=[a-z] )[A-Z]\w+)')
_CONTRASTED = re.compile(r"\bused (\w+) instead of (\w+)\.?$")


def cited_in(sentence: str) -> list[str]:
    """The quotations, numbers, ids and names in a reason, for the page to highlight."""
    found = ((quoted or value).rstrip("…") for quoted, value in _CITED.findall(sentence))
    contrasted = (word for pair in _CONTRASTED.findall(sentence) for word in pair)
    return list(dict.fromkeys(filter(None, (*found, *contrasted))))


@dataclass(frozen=True)
class Audited:
    name: str
    risks: list[float | None]
    alarm: dict[str, Any] | None
    is_unjudged: bool
    threshold: float | None = None

    @classmethod
    def predicted(cls, prediction: Prediction, name: str, threshold: float | None) -> Self:
        named = {"step": prediction.pred_step, "at": prediction.detection_step, "reason": prediction.reason}
        alarm = named if prediction.alarm else None
        return cls(name, _risks(prediction.risks), alarm, prediction.status == "unjudged", threshold)

    @classmethod
    def recorded(cls, verdicts: Sequence[dict[str, Any]]) -> Self:
        alarms = (
            {"step": verdict.get("step"), "at": at, "reason": verdict.get("reason")}
            for at, verdict in enumerate(verdicts)
            if verdict.get("status") == "alarm"
        )
        is_unjudged = any(verdict.get("status") == "unjudged" for verdict in verdicts)
        return cls("", _risks([verdict.get("risk") for verdict in verdicts]), next(alarms, None), is_unjudged)

    def standing(self, true_step: int | None, has_failed: bool) -> str:
        """Compares the alarm with what is known of the run: a hit, a miss, a false alarm and so on."""
        if not self.alarm:
            return "unjudged" if self.is_unjudged else "missed" if has_failed else "quiet"
        if true_step is None:
            return "alarm"
        return (
            "false alarm" if true_step == SAFE else "hit" if self.alarm["step"] == true_step else "misplaced"
        )


def _risks(found: Sequence[Any]) -> list[float | None]:
    return [risk if isinstance(risk, int | float) and 0 <= risk <= 1 else None for risk in found]
