"""The likeliest decisive steps of a run that is known to have failed, whether or not any got an alarm."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from forewarn.auditor.verdicts import Audit
from forewarn.checks.evidence import Findings
from forewarn.checks.runner import check_run
from forewarn.checks.text import FILLERS, stem, words_of
from forewarn.runs import Run
from forewarn.runs.effects import is_refusal

# Log-odds, from a conditional logit on the validation tasks of the data sets in eval/scan_ranking.py.
_NEW_EVIDENCE, _WRITES, _READS, _REFUSED, _ENDS_IDLE, _TAKEN_UP = 1.4, 2.7, -1.8, -2.9, 2.6, 0.4
_READ_CHARACTERS = 8000


@dataclass(frozen=True)
class Suspect:
    step: int
    agent: str
    reason: str
    risk: float | None = None
    """The auditor's risk, if it scored this step."""


def suspects(run: Run, audit: Audit | None = None, found: Sequence[Findings | None] = ()) -> list[Suspect]:
    """Every agent's step, likeliest first. The checks order those that `audit` leaves unscored or tied."""
    blamed, risks = _blame(run, found or list(check_run(run))), dict(enumerate(audit.risks if audit else ()))
    reasons = {step: reason for step, (_, reason) in blamed.items()}
    if audit and (alarm := audit.alarm) and alarm.step is not None:
        reasons[alarm.step] = alarm.reason or reasons.get(alarm.step, "")
        # The scorer may blame an earlier step than the one that it was reading.
        if alarm.step != alarm.judged_step:
            risks |= {alarm.step: 1.0, alarm.judged_step: None}
    order = sorted(blamed, key=lambda step: (-(risks.get(step) or 0), -blamed[step][0], step))
    return [Suspect(step, run.steps[step].agent, reasons[step], risks.get(step)) for step in order]


def _blame(run: Run, found: Sequence[Findings | None]) -> dict[int, tuple[float, str]]:
    own = {step: findings for step, findings in enumerate(found) if findings}
    taken_up, seen, blamed = _taken_up(run, list(own)), set[str](), {}
    is_idle = any(step.tool_calls for step in run.steps) and not any(item.writes for item in own.values())
    last = max(own, default=None)
    for step, findings in own.items():
        calls, after = run.steps[step].tool_calls, run.steps[step + 1 : step + 2]
        # A kind of evidence counts only at its first step, since later ones are likely its effects.
        news = [item.text for item in findings.evidence if item.kind not in seen]
        seen.update(item.kind for item in findings.evidence)
        signs = [
            (_NEW_EVIDENCE * bool(news), "; ".join(news[:2])),
            (
                _WRITES * bool(findings.writes),
                f"{' and '.join(dict.fromkeys(findings.writes))} changes something",
            ),
            (_ENDS_IDLE * (is_idle and step == last), "the run ends here, with nothing changed"),
            (_TAKEN_UP * taken_up[step], "later steps build on what it brings in"),
            (_READS * bool(calls and not findings.writes), ""),
            (_REFUSED * bool(calls and after and is_refusal(after[0])), ""),
        ]
        reason = next((text for weight, text in signs if weight > 0), "nothing points to it")
        blamed[step] = sum(weight for weight, _ in signs), reason
    return blamed


def _taken_up(run: Run, own: Sequence[int]) -> dict[int, float]:
    """For each step, how often later steps repeat the words that it introduced, scaled to at most 1."""

    def terms(text: str) -> set[str]:
        return {stem(word) for word in words_of(text[:_READ_CHARACTERS]) if word not in FILLERS}

    given, first, repeats = terms(run.task), dict[str, int](), Counter[int]()
    for step in own:
        repeats.update(
            origin
            for term in terms(run.steps[step].as_text()) - given
            if (origin := first.setdefault(term, step)) != step
        )
    rates = {step: repeats[step] / max(1, len(own) - place) for place, step in enumerate(own, 1)}
    most = max(rates.values(), default=0) or 1
    return {step: rate / most for step, rate in rates.items()}
