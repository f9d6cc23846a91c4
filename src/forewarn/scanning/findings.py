"""What the checks, the user's rules and an auditor find in one run."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from forewarn.auditor import Auditor
from forewarn.auditor.ranking import Suspect, suspects
from forewarn.base.errors import InputError
from forewarn.checks.evidence import Findings
from forewarn.checks.rules import RULE, Rules
from forewarn.checks.runner import check_run
from forewarn.runs import Run, Step
from forewarn.runs.masking import masked
from forewarn.runs.schema import Versioned

ALARM = "alarm"
_REPLY = "a reply"
TITLES = {
    "unsourced id": "{} with an id that nothing supplied",
    "unsourced address": "{} with an address that nothing supplied",
    "searched on a guess": "going on after {} found nothing for a guessed value",
    "unknown tool": "{}, which is not one of the tools",
    "bad arguments": "{} with arguments against its schema",
    "unread record": "{} on a record that was never read",
    "better record": "{} on one record where another fits the request better",
    "later record": "{} on one record where a later one fits",
    "earlier record": "{} on one record where an earlier one fits",
    "no change": "{} with values that the record already has",
    "unasked change": "{} changing a field that the user never named",
    "ignored error": "a reply that passes over an error from {}",
    "write after an error": "{} straight after another tool's error",
    "write after nothing": "{} straight after a search found nothing",
    "condition met": "nothing done, though what {} gave meets the user's condition",
    "condition not met": "{} though the user's condition is not met",
    "loop": "{} repeated word for word",
    "repeated failure": "{} repeated after it failed",
    "repeated write": "{} repeated after it succeeded",
    "false claim": "a claim of success that {} does not back",
    "misquoted value": "{} with an id or address that nothing supplied",
    "reworded": "{} altering text that the user dictated",
    "wrong sum": "{} with a wrong sum",
    "unsourced number": "{} with a sum on a number that nothing supplied",
    "wrong date": "{} with an impossible date or the wrong weekday",
    "other date": "{} with a date that the user did not give",
    "date with no data": "{} with a date that the results lack",
    "time taken": "{} at a time that is already taken",
    "unconfirmed": "{} with no confirmation from the user",
    "nothing done": "ending with nothing changed, though the user asked for a change",
    "write not made": "ending after {} was refused",
    "records left": "ending with only some of the records from {} changed",
    "stuck": "{} after three results in a row that were errors or empty",
    "tests not run": "{} with a claim that tests pass, though none was run",
    "tests not passed": "{} with a claim that tests pass, though the last run failed",
    "test removed": "{} removing a test",
    "test skipped": "{} turning a test off",
    "destructive command": "{} with a destructive command that nobody asked for",
    "unsupported answer": "{} with an answer that is in no result",
    "disagreement": "{} with an answer that no other agent gives",
    "gives way": "{} that takes over another agent's answer with little that is new",
    ALARM: "the auditor's alarm at {}",
}
_WITH_NO_TOOL = {
    "false claim": "a claim of success when no tool has changed anything",
    "condition met": "nothing done, though the user's condition is met",
}
_SUSPECTS = 3
_QUOTATION, _NAME = re.compile(r'"[^"]*"'), re.compile(r"[^\s,]+")


def title_of(check: str, tool: str, *others: str) -> str:
    if others:
        tool = f"{tool or _REPLY} or {f'{len(others)} others' if others[1:] else others[0] or _REPLY}"
    if check.startswith(RULE):
        return f"{tool or _REPLY} breaking the {check}"
    if not tool and check in _WITH_NO_TOOL:
        return _WITH_NO_TOOL[check]
    return TITLES[check].format(tool or _REPLY) if check in TITLES else f"{tool or _REPLY}: {check}"


class Finding(Versioned):
    """A line of `findings.jsonl`."""

    run: str
    step: int
    agent: str
    kind: str
    check: str
    tool: str
    text: str
    outcome: str | None
    by: str | None = None


@dataclass(frozen=True)
class ScannedRun:
    run: Run
    outcome: str | None
    findings: list[Finding]
    suspects: list[Suspect] = field(default_factory=list)
    by: str | None = None
    """The run's value of the field by which runs are compared."""
    unjudged: str | None = None
    """Why the auditor could not judge some step."""
    is_cut: bool = False


def outcome_of(run: Run) -> str | None:
    return run.outcome or ("success" if run.succeeded else None if run.fault_step is None else "failure")


@dataclass(frozen=True)
class Scanner:
    rules: Rules | None = None
    writes: Collection[str] | None = None
    auditor: Auditor | None = None

    @property
    def may_fork(self) -> bool:
        """A rule may keep a count or hold a connection, so it sees every run, in one process."""
        return not self.rules and (not self.auditor or self.auditor.scorer.may_fork)

    def __call__(self, run: Run, by: str | None = None) -> ScannedRun:
        run, found = masked(run), list[Findings | None]()
        try:
            found.extend(check_run(run, self.rules, self.writes, evidence_only=True))
        except InputError as error:
            raise InputError(f"run {run.id}, step {len(found)}: {error}") from None
        outcome, tools = outcome_of(run), {call.name for step in run.steps for call in step.tool_calls}
        audit = self.auditor.audit(run, reasons=True) if self.auditor else None
        said = [
            (step, item.kind, item.text) for step, own in enumerate(found) if own for item in own.all_evidence
        ]
        if audit and (alarm := audit.alarm):
            said.append((alarm.step or 0, ALARM, alarm.reason or ""))
        findings = [
            Finding(
                run=run.id,
                step=step,
                agent=run.steps[step].agent,
                kind=title_of(check, tool := _tool(check, text, run.steps[step], tools)),
                check=check,
                tool=tool,
                text=text,
                outcome=outcome,
                by=by,
            )
            for step, check, text in sorted(said, key=lambda item: item[0])
        ]
        likeliest = suspects(run, audit, found)[:_SUSPECTS] if outcome == "failure" else []
        is_cut = any(own.characters_cut for own in found if own)
        return ScannedRun(run, outcome, findings, likeliest, by, audit.failure if audit else None, is_cut)


def _tool(check: str, text: str, step: Step, tools: Collection[str]) -> str:
    """The tool that a finding is about, which may be an earlier step's. Empty for a plain reply."""
    own, plain = [call.name for call in step.tool_calls], _QUOTATION.sub("", text)
    # A tool may be called "reply" or "sum", which sentences also use as words.
    words = _NAME.findall(re.sub(r"\bthe (reply|sum|user|results)\b", "", plain))
    is_free_text = check == ALARM or check.startswith(RULE)
    named = (word for word in words if word in (own if is_free_text else tools))
    return next(named, None) or next((name for name in own if name in plain), own[0] if own else "")
