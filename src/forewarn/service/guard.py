"""Judging a model's replies from an event loop, which a slow auditor or rule must not hold up."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, TypeVar

from cachetools import TTLCache

from forewarn.auditor import Verdict
from forewarn.auditor.ruled import RuledAuditor
from forewarn.auditor.watching import AnyAuditor
from forewarn.base.background import in_thread
from forewarn.base.deadlines import USUAL_SECONDS, Deadline
from forewarn.checks.rules import RuleSet
from forewarn.live.door import Door, HasLeft, Question, about_last_step, unjudged_step
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.service.metrics import Metrics
from forewarn.service.served import ServedAuditor

Result = TypeVar("Result")

SMALL_BYTES = 200_000


async def off_loop_if(is_slow: bool, work: Callable[..., Result], *arguments: object) -> Result:
    """For quick work, handing over to a thread would cost more than it saves."""
    return await asyncio.wrap_future(in_thread(work, *arguments)) if is_slow else work(*arguments)


class Guard:
    """Asks an auditor and rules through one `Door`, for `/v1/audit`, the guardrail, traces and the proxy."""

    def __init__(
        self, auditor: AnyAuditor | None, rules: RuleSet | None, metrics: Metrics, door: Door
    ) -> None:
        self._asked = auditor
        self._rules_alone = RuledAuditor((rules or RuleSet({})).without_history())
        self.auditor = RuledAuditor(rules, auditor) if rules else auditor or self._rules_alone
        self._metrics, self._door = metrics, door
        self.actions = set(rules.actions.values() if rules else ())
        """Those that rules name for their own alarms."""
        self.has_auditor = auditor is not None
        self._hung_up_after: TTLCache[float, float] = TTLCache(16, ttl=120)

    @property
    def is_quick(self) -> bool:
        return isinstance(self.auditor, ServedAuditor) and self.auditor.is_quick

    @property
    def version(self) -> str | None:
        """It changes when the auditor's folder is replaced."""
        return getattr(self._asked, "version", None)

    @property
    def patience(self) -> float:
        """How long callers lately waited. With a longer queue, each would hang up just as its turn came."""
        waits = list(filter(None, map(self._hung_up_after.get, list(self._hung_up_after))))
        return min(max(1, median(waits)), USUAL_SECONDS) if len(waits) >= 3 else USUAL_SECONDS

    async def ask(
        self, asked: Question[Verdict], size: int, has_left: HasLeft = None, deadline: Deadline | None = None
    ) -> Verdict:
        """A verdict that is not yet counted. `size` is about the bytes of the whole run."""
        if has_left and not deadline:
            # A guess must not stop work that its caller is still waiting for.
            deadline = Deadline(self.patience, stated=self.patience == USUAL_SECONDS)
        answer = self._door.on_loop if self.is_quick and size <= SMALL_BYTES else self._door.aask
        verdict = await answer(asked, deadline, has_left)
        if has_left and deadline and not deadline.seconds and await has_left():
            self._hung_up_after[deadline.started] = time.monotonic() - deadline.started
        return verdict if verdict.version else replace(verdict, version=self.version)

    async def judge(
        self, before: Run, steps: Sequence[Step], size: int, gap: str = "", unread: str = "", **options: Any
    ) -> list[Verdict]:
        """A verdict for each of the agent's own steps. `gap` and `unread` say what was not seen, if any.

        An auditor would take what a gap in `before` hides for made up, so only the rules that need no history
        are asked. If a part of the reply is unread, its whole calls can still get any alarm.
        """
        # The importers have put the tools in OpenAI's form already.
        verdicts, told = [], before.meta
        briefing = Briefing(before.task, told.get("system", ""), told.get("tools", ()))
        about = partial(about_last_step, briefing=briefing, source=before.source)
        for count, step in enumerate(steps):
            if not step.tool_call_id and step.agent != "system":
                started, earlier = time.monotonic(), [*before.steps, *steps[:count]]
                asked = self._rules_alone if gap or unread else self.auditor
                verdict = await self.ask(about(asked, steps=[*earlier, step]), size, **options)
                calls = [call for call in step.tool_calls if isinstance(call.arguments, dict)]
                if unread and calls and not (gap or verdict.alarm):
                    bare = Step(agent=step.agent, tool_calls=calls)
                    verdict = await self.ask(about(self.auditor, steps=[*earlier, bare]), size, **options)
                if (gap or unread) and verdict.status == "continue":
                    verdict = replace(verdict, status="unjudged", risk=None, reason=unread or gap)
                self._metrics.judged(verdict, time.monotonic() - started)
                verdicts.append(verdict)
        return verdicts

    def unjudged(self, index: int, cause: str) -> Verdict:
        self._metrics.judged(verdict := replace(unjudged_step(index, cause), version=self.version), 0)
        return verdict
