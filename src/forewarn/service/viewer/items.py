"""One run as the viewer shows it, with its label, risks, alarm and replays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from forewarn.base.files.plain import json_of
from forewarn.debugger import Investigation
from forewarn.debugger.job import Case, earliest_labels
from forewarn.evaluation.predictions import Prediction
from forewarn.runs import SAFE, Label, Run
from forewarn.scanning.findings import outcome_of

_CITED = re.compile(r'\b[Ss]teps? \d+|"([^"]+)"|(\w*\d(?:[\w.,@/:-]*\w)?|(?<=[a-z] )[A-Z]\w+)')
_CONTRASTED = re.compile(r"\bused (\w+) instead of (\w+)\.?$")
_TERM = re.compile(r'["“]([^"”]*)["”]?|(\S+)')
_TASK_CHARACTERS = 160


def searchable(*texts: str) -> str:
    """A line for each text, so that a phrase is found across a line break but not across two texts."""
    return "\n".join(" ".join(text.split()) for text in texts).casefold()


def terms_of(query: str) -> list[str]:
    """A search's words, and its phrases in quotation marks. One that is still being typed counts too."""
    return [term for phrase, word in _TERM.findall(query) if (term := searchable(phrase or word))]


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
        if true_step in (None, SAFE):
            return "alarm" if true_step is None else "false alarm"
        return "hit" if self.alarm["step"] == true_step else "misplaced"


def _risks(found: Sequence[Any]) -> list[float | None]:
    return [risk if isinstance(risk, int | float) and 0 <= risk <= 1 else None for risk in found]


def words_of(run: Run) -> list[str]:
    return [run.task, *(step.as_text() for step in run.steps)]


@dataclass
class Item:
    key: str
    case: Case
    investigations: list[Investigation] = field(default_factory=list)
    correction: Label | None = None
    has_text: bool = True
    evaluations: list[Audited] = field(default_factory=list)
    """One for each file of predictions that has the run."""

    @property
    def replay_label(self) -> Label | None:
        return next((run.label for run in earliest_labels(self.investigations)), None)

    @property
    def label(self) -> Label | None:
        return self.correction or self.case.run.label or self.replay_label

    @property
    def outcome(self) -> str | None:
        if self.correction:
            return "success" if self.correction.step == SAFE else "failure"
        return outcome_of(self.case.run) or ("failure" if self.replay_label else None)

    @property
    def conflict(self) -> str | None:
        """A sentence on how a replay contradicts the label, if it does."""
        label, replayed = self.label, self.replay_label
        if label is None:
            return None
        whose = "Your correction" if self.correction else "The run's own label"
        claim = f"{whose} says {'that the run is safe' if label.step == SAFE else f'step {label.step}'}"
        if replayed and replayed.step != label.step:
            return f"{claim}, but a replay labelled step {replayed.step}."
        repairs = [found.no_later_than for found in self.investigations if found.no_later_than is not None]
        if repairs and not 0 <= label.step <= min(repairs):
            return f"{claim}, but an edit at step {min(repairs)} repairs the run."
        return None

    @property
    def briefing(self) -> dict[str, str]:
        """The system prompt and the tools as they were stored, in whatever form."""
        given = {name: self.case.run.meta.get(name) for name in ("system", "tools")}
        return {
            name: part if isinstance(part, str) else json_of(part) for name, part in given.items() if part
        }

    def place_of(self, terms: Sequence[str]) -> dict[str, Any]:
        """The step at which a search opens the run, or None for its head, and the terms that it can mark."""
        run, briefing = self.case.run, searchable(*self.briefing.values())
        texts = [*(searchable(step.agent, step.as_text()) for step in run.steps), searchable(run.task)]
        counts = [sum(term in text for term in (*terms, " ".join(terms))) for text in texts]
        # The conversation comes before a system message, and words that stand together count for more.
        is_system = [*(step.agent == "system" for step in run.steps), False]
        best = max(range(len(texts)), key=lambda at: (counts[at] > 0 and not is_system[at], counts[at]))
        shown = [term for term in terms if any(term in text for text in (briefing, *texts))]
        return {"step": best if counts[best] and best < len(run.steps) else None, "terms": shown}

    @property
    def attempts(self) -> list[dict[str, Any]]:
        given = self.case.run.meta.get("attempts")
        if not isinstance(given, list):
            return []
        return [item for item in given if isinstance(item, dict) and isinstance(item.get("position"), int)]

    @property
    def audits(self) -> list[Audited]:
        return self.evaluations or self._recorded

    @cached_property
    def _recorded(self) -> list[Audited]:
        """The verdicts that a monitor or a gate left in the run."""
        own = [(step.model_extra or {}).get("verdict") for step in self.case.run.steps]
        verdicts = [verdict if isinstance(verdict, dict) else {} for verdict in own]
        for attempt in self.attempts:
            if attempt.get("delivered") and attempt["position"] < len(verdicts):
                verdicts[attempt["position"]] = {"risk": attempt.get("risk")}
        return [Audited.recorded(verdicts)] if any(verdicts) else []

    @property
    def standings(self) -> list[str]:
        """How each auditor's alarm stands to the label and the outcome."""
        label, outcome = self.label, self.outcome
        true_step = label.step if label else SAFE if outcome == "success" else None
        has_failed = outcome == "failure" or true_step not in (None, SAFE)
        return [audited.standing(true_step, has_failed) for audited in self.audits]

    @property
    def is_disputed(self) -> bool:
        return len({audited.alarm and audited.alarm["step"] for audited in self.audits}) > 1

    def row(self) -> dict[str, Any]:
        run, label = self.case.run, self.label
        return {
            "key": self.key,
            "task": run.task[:_TASK_CHARACTERS] + "…" * (len(run.task) > _TASK_CHARACTERS),
            "domain": run.domain,
            "steps": len(run.steps),
            "outcome": self.outcome,
            "label": label.step if label else None,
            "audits": [
                {"name": audited.name, "step": audited.alarm and audited.alarm["step"], "standing": standing}
                for audited, standing in zip(self.audits, self.standings, strict=True)
            ],
            "marks": self.marks,
        }

    @property
    def marks(self) -> list[str]:
        has = {
            "corrected": self.correction,
            "debugged": self.investigations,
            "conflict": self.conflict,
            "auditors disagree": self.is_disputed,
            "gated": any(attempt.get("outcome") != "pass" for attempt in self.attempts),
            "unlabelled": self.label is None,
        }
        return [name for name, present in has.items() if present]
