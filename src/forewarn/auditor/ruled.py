"""An auditor that applies a user's rules first, and then asks another auditor if it has one."""

import logging
from typing import Any

from forewarn.auditor.verdicts import Verdict
from forewarn.auditor.watching import AnyAuditor, Steps, checked_run
from forewarn.base.deadlines import current_deadline
from forewarn.checks.rules import RuleSet
from forewarn.runs.briefing import Briefing, GivenTools, as_read

log = logging.getLogger("forewarn.monitor")


class RuledAuditor:
    """Gives an alarm for a broken rule. If a rule fails to run, a step with no alarm is unjudged."""

    def __init__(self, rules: RuleSet, auditor: AnyAuditor | None = None) -> None:
        self.rules, self.auditor = rules, auditor

    def judge(
        self,
        task: str,
        steps: Steps,
        *,
        source: str | None = None,
        system: str | None = None,
        tools: GivenTools | None = None,
        **options: Any,
    ) -> Verdict:
        briefing, read = Briefing.checked(task, system, tools), list(map(as_read, checked_run(task, steps)))
        last, is_input = len(read) - 1, briefing.run(read).input_steps()[-1]
        # A slow rule must leave time to give another's alarm, or to ask the auditor.
        seconds = deadline.left / 2 if (deadline := current_deadline()) else None
        before = briefing.run(read[:-1])
        broken, failures = ([], []) if is_input else self.rules.findings(read[-1], before, seconds)
        verdict = Verdict("continue", last)
        actions = {self.rules.actions.get(item.kind, "alarm") for item in broken}
        # A rule that only logs or asks must not let through what the auditor would stop.
        if self.auditor and not actions & {"alarm", "block"}:
            verdict = self.auditor.judge(task, read, source=source, **briefing.keywords, **options)
        if broken:
            reasons = [*(item.text for item in broken), verdict.alarm and verdict.reason]
            actions |= {verdict.status, "unjudged" if failures else "continue"} - {"continue"}
            named = tuple(sorted(actions)) if self.rules.actions else ()
            reason, agent = "; ".join(text for text in reasons if text), read[-1].agent
            verdict = Verdict("alarm", last, 1.0, last, agent, reason, evidence=tuple(broken), actions=named)
        if failures and not verdict.alarm:
            return Verdict("unjudged", last, reason="; ".join(failures))
        for failure in failures:
            log.warning(f"Forewarn: {failure}")
        return verdict
