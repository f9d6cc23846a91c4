"""One live run behind a gate. A draft is checked before its framework ever sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from forewarn.adapters.recording import STOPS, Alarm, Draft, Keeper, Recording, TeamStopped, awaited, log
from forewarn.auditor import Verdict
from forewarn.auditor.watching import GivenStep, Steps, as_step
from forewarn.live.attempts import TOO_FEW, as_meta, reasons_for, too_few_survived, verdict_of
from forewarn.rectifier import Attempt, Gate, TooFewSurvived
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, GivenTools, Tool
from forewarn.runs.importers.messages import merged

NOTICE = "(This message was withheld.)"
"""Stands for a rejected message where a framework needs every turn to say something."""
CHECKER = "checker"


class Rejected(Exception):
    """The gate passed no draft of a message. `draft` is the last one."""

    def __init__(self, attempt: Attempt, draft: Any) -> None:
        super().__init__(f"the gate withheld a message by {attempt.step.agent!r}")
        self.attempt, self.draft = attempt, draft


@contextmanager
def swapped(owner: Any, **attributes: Any) -> Iterator[None]:
    own = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(own)


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _one_step(draft: Any) -> list[Step]:
    return [draft]


def _verdict_on(attempt: Attempt) -> Verdict:
    return verdict_of(attempt, attempt.position, attempt.step.agent)


class ShadowGate:
    """Lets a gate act as an auditor in shadow mode: a step that it would send back only gets an alarm."""

    def __init__(self, gate: Gate, seconds: float) -> None:
        self._inspect = gate.inspect.within(seconds)

    def judge(
        self, task: str, steps: Sequence[Step], *, system: str = "", tools: Sequence[Tool] = (), **_: object
    ) -> Verdict:
        briefing, (*sent, draft) = Briefing(task, system, tools), steps
        if briefing.run(steps).input_steps()[-1]:
            return Verdict("continue", len(sent))
        return verdict_of(self._inspect(briefing, sent, draft), len(sent), draft.agent)


class GatedRecording(Recording):
    """A live run behind a gate. `rectify` asks for drafts until one passes, and `review` only records."""

    def __init__(
        self,
        monitor: Keeper,
        gate: Gate,
        task: str,
        history: Steps,
        source: str,
        *,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> None:
        super().__init__(monitor, task, history, source, system=system, tools=tools)
        self.attempts: list[Attempt] = []
        self._gate, self._inspect = gate, gate.inspect.within(monitor.timeout)

    def review(self, step: GivenStep) -> None:
        if as_step(step, len(self._steps)).as_text() != NOTICE:
            self._add(step)

    async def areview(self, step: GivenStep) -> None:
        self.review(step)

    def rectify(
        self,
        write: Callable[[str | None], Draft],
        steps_of: Callable[[Draft], Sequence[Step]] = _one_step,
        repeatable: Callable[[], bool] = lambda: True,
    ) -> Draft:
        """`write` takes the feedback on its last draft, or None at first. Raises Rejected."""
        self._refuse_if_stopped()
        feedback = None
        for retries in count():
            draft = write(feedback)
            if (check := self._start(steps_of(draft), retries, repeatable())) is None:
                break
            attempt = check.result()
            if (feedback := self._settle(attempt, draft, self._waited_for(self._heed(attempt)))) is None:
                break
        return draft

    async def arectify(
        self,
        write: Callable[[str | None], Awaitable[Draft]],
        steps_of: Callable[[Draft], Sequence[Step]] = _one_step,
        repeatable: Callable[[], bool] = lambda: True,
    ) -> Draft:
        self._refuse_if_stopped()
        feedback = None
        for retries in count():
            draft = await write(feedback)
            if (check := self._start(steps_of(draft), retries, repeatable())) is None:
                break
            attempt = await asyncio.wrap_future(check)
            if (feedback := self._settle(attempt, draft, await awaited(self._heed(attempt)))) is None:
                break
        return draft

    def halt(self, rejected: Rejected) -> Exception:
        """What to raise when the team cannot go on without the message."""
        verdict, run = _verdict_on(rejected.attempt), self._as_run()
        self.stopped = TooFewSurvived(run) if self._silenced() else TeamStopped(verdict, run)
        return self.stopped

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None and not self.stopped and not self.paused and self._silenced():
            self.stopped = TooFewSurvived(self._as_run())
        super().__exit__(kind, error, trace)

    def _silenced(self) -> bool:
        return too_few_survived(self.attempts, self._gate.min_messages)

    def _start(self, steps: Sequence[Step], retries: int, repeatable: bool) -> Future[Attempt] | None:
        """Start checking a draft. None if it holds only tools' results, which the team cannot rewrite."""
        self._refuse_if_stopped()
        results = [step for step in steps if step.tool_call_id]
        if not (own := [step for step in steps if step not in results]):
            return None
        step, delivered = own[0] if len(own) == 1 else merged(own, own[-1].agent), self.delivered

        def check(briefing: Briefing) -> Attempt:
            finding = self._inspect(briefing, delivered + results, step)
            if retries and finding.status == "unjudged":
                # A draft that was flagged does not get through by being repeated until a check fails.
                same = [item for item in self.attempts if item.step.as_text() == step.as_text()]
                flags = [flag for item in same[-1:] for flag in item.checks if flag.status == "flagged"]
                finding = finding.model_copy(update={"checks": [*flags, *finding.checks]})
            return self._gate.decide(finding, len(delivered), step, retries, bool(results) or not repeatable)

        return self._monitor.submit(check, self._briefing)

    def _heed(self, attempt: Attempt) -> Any:
        """Notes and logs the attempt. Gives an action or the handler's answer, which may stop the team."""
        self.attempts.append(attempt)
        if attempt.outcome in ("reject", "unjudged"):
            what = "rejected" if attempt.outcome == "reject" else "unjudged"
            whose = f"run {self._run.id[:8]}: a message by {attempt.step.agent!r}"
            log.warning(f"Forewarn, {whose} is {what}: {'; '.join(reasons_for(attempt)[:1])!r}")
        if attempt.status != "flagged" or not (handler := self._monitor.handler):
            return self._monitor.enforcement.action(attempt.status)
        run = self._as_run()
        run.steps.append(attempt.step)
        return handler(Alarm(_verdict_on(attempt), run))

    def _settle(self, attempt: Attempt, draft: Any, decision: Any) -> str | None:
        """The feedback for a retry, or None if the draft may be sent."""
        if decision in STOPS:
            attempt.outcome = "reject" if attempt.outcome == "retry" else attempt.outcome
            attempt.delivered = False
            self.stopped = self.stopped or TeamStopped(_verdict_on(attempt), self._as_run())
            raise self.stopped
        if attempt.outcome == "retry":
            return attempt.feedback
        if not attempt.delivered:
            raise Rejected(attempt, draft)
        return None

    def _as_run(self, size: int | None = None) -> Run:
        run = super()._as_run(size)
        run.meta |= as_meta(self.attempts)
        if isinstance(self.stopped, TooFewSurvived):
            run.meta["ended"] = TOO_FEW
        return run
