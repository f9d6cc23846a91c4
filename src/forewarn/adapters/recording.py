"""Recording one live run: each step is judged, and then delivered or held back."""

import asyncio
import inspect
import logging
import threading
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from forewarn.auditor import Verdict
from forewarn.auditor.watching import GivenStep, Steps, as_step
from forewarn.live.door import Door, Question, about_last_step, unjudged_step
from forewarn.live.enforcement import Enforcement
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, GivenTools
from forewarn.runs.instructions import Instructions

log = logging.getLogger("forewarn.monitor")
Draft = TypeVar("Draft")

STOPS = ("block", "stop")
"""The monitor's action, and the word that a handler may return for it."""


@dataclass(frozen=True)
class Alarm:
    """What a monitor's `on_alarm` function is given."""

    verdict: Verdict
    run: Run
    """The run so far. Its last step is the one that was judged."""


class TeamStopped(RuntimeError):
    """A step was held back. It is a RuntimeError because frameworks do not retry those."""

    def __init__(self, verdict: Verdict, run: Run) -> None:
        super().__init__(verdict, run)
        self.verdict, self.run = verdict, run

    def __str__(self) -> str:
        return f"Forewarn stopped the team: {_describe(self.verdict)}"


class Keeper(Protocol):
    """What a recording needs of its monitor."""

    auditor: Any
    stated: Briefing
    enforcement: Enforcement
    handler: Callable[[Alarm], Any] | None
    door: Door
    shadow: bool
    timeout: float
    domain: str
    places: threading.Semaphore

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def keep(self, recording: "Recording", run: Run) -> None: ...


def _describe(verdict: Verdict) -> str:
    if not verdict.alarm:
        return f"step {verdict.judged_step} is unjudged: {verdict.reason}"
    where = f"step {verdict.step} by {verdict.agent!r}"
    return f"{where} looks wrong (risk {verdict.risk or 0:.2f}): {verdict.reason!r}"


def note_of(verdict: Verdict) -> dict[str, Any]:
    """A verdict as a step's field. Evidence is a list, so that a run equals itself read from a file."""
    lists = {"evidence": list(map(asdict, verdict.evidence)), "actions": list(verdict.actions)}
    return {"verdict": vars(verdict) | lists}


async def awaited(result: Any) -> Any:
    """The result of a function that may be sync or async."""
    return await result if inspect.isawaitable(result) else result


class Recording:
    """One live run. Call `review` or `areview` before each step is delivered. Its `with` block ends it."""

    def __init__(
        self,
        monitor: Keeper,
        task: str,
        history: Steps,
        source: str,
        *,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> None:
        self.stopped: Exception | None = None
        self.paused = False
        """Set it before the end if the team is only waiting for a person, so that it gets no outcome."""
        self._monitor = monitor
        self._run = Run(id=uuid.uuid4().hex, domain=monitor.domain, task=task, steps=[], source=source)
        self._steps = [as_step(step, number).model_copy() for number, step in enumerate(history)]
        self._notes: dict[int, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self._queue: deque[int] = deque()
        self._ended: str | None = None
        self._kept = self._warned = False
        given = Briefing.checked(task, system, tools)
        self._stated_system, self._told = given.system or monitor.stated.system, Instructions()
        self._told.add_tools([*given.tools, *monitor.stated.tools])
        self._briefing = Briefing(task, self._stated_system, self._told.tools)

    @property
    def task(self) -> str:
        return self._run.task

    def brief(
        self, system: str | None = None, tools: GivenTools | None = None, agent: str | None = None
    ) -> None:
        """Add what `agent`, or else the whole team, was told. It counts from the next step on."""
        prompt = Briefing.checked(self.task, system).system
        with self._lock:
            had_faults = bool(self._told.notes)
            self._told.add_system(prompt, agent)
            self._told.add_tools(tools)
            self._briefing = Briefing(self.task, self._stated_system or self._told.system, self._told.tools)
            faults = [] if had_faults else list(self._told.notes.items())
        for cause, count in faults:
            log.warning(f"Forewarn, run {self._run.id[:8]}: {count} {cause}")

    @property
    def delivered(self) -> list[Step]:
        return [self._steps[index] for index in self._delivered_before(len(self._steps))]

    def review(self, step: GivenStep) -> Verdict | None:
        """Raises TeamStopped if the step must not be delivered. None if there is no verdict to wait for."""
        index = self._add(step)
        if self._monitor.shadow or self._monitor.auditor is None:
            return None
        with self._undelivered_on_error([index]):
            verdict = self._monitor.door.ask(self._question(index))
            return self._act(verdict, self._waited_for(self._decide(verdict)))

    async def areview(self, step: GivenStep) -> Verdict | None:
        index = self._add(step)
        if self._monitor.shadow or self._monitor.auditor is None:
            return None
        with self._undelivered_on_error([index]):
            verdict = await self._monitor.door.aask(self._question(index))
            return self._act(verdict, await awaited(self._decide(verdict)))

    def review_together(self, steps: Iterable[GivenStep]) -> None:
        """For steps that are delivered all or not at all, as the parts of one reply are."""
        with self._undelivered_on_error(passed := list[int]()):
            for step in steps:
                if verdict := self.review(step):
                    passed.append(verdict.judged_step)

    async def areview_together(self, steps: Iterable[GivenStep]) -> None:
        with self._undelivered_on_error(passed := list[int]()):
            for step in steps:
                if verdict := await self.areview(step):
                    passed.append(verdict.judged_step)

    def rectify(
        self, write: Callable[[str | None], Draft], steps_of: Any = None, repeatable: Any = None
    ) -> Draft:
        """Without a gate, or with one in shadow mode, the first draft stands."""
        return write(None)

    async def arectify(
        self, write: Callable[[str | None], Awaitable[Draft]], steps_of: Any = None, repeatable: Any = None
    ) -> Draft:
        return await write(None)

    def end(self, error: BaseException | None = None) -> None:
        broken = "error" if isinstance(error, Exception) else "interrupted"
        whole = "paused" if self.paused else "finished"
        with self._lock:
            self._ended = self._ended or ("stopped" if self.stopped else broken if error else whole)
            waiting = bool(self._queue)
        if not self._monitor.shadow:
            self._keep()
        elif not waiting:
            self._monitor.submit(self._keep)

    def abandon(self) -> None:
        """Keep the run as it stands, because the process is ending."""
        with self._lock:
            self._ended = self._ended or "interrupted"
        self._keep()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.end(error)
        # Frameworks wrap or swallow the exceptions of their agents.
        if self.stopped and error is not self.stopped and (error is None or isinstance(error, Exception)):
            raise self.stopped from None

    @contextmanager
    def _undelivered_on_error(self, indices: list[int]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for index in indices:
                self._notes[index]["delivered"] = False
            raise

    def _delivered_before(self, end: int) -> list[int]:
        return [index for index in range(end) if "delivered" not in self._notes.get(index, ())]

    def _refuse_if_stopped(self) -> None:
        if self.stopped:
            raise self.stopped

    def _add(self, step: GivenStep) -> int:
        with self._lock:
            self._refuse_if_stopped()
            index = len(self._steps)
            if self._monitor.auditor is not None:
                self._notes[index] = note_of(unjudged_step(index, "the verdict had not come yet"))
            self._steps.append(as_step(step, index))
            if not self._monitor.shadow or self._monitor.auditor is None:
                return index
            if has_place := self._monitor.places.acquire(blocking=False):
                self._queue.append(index)
                if len(self._queue) == 1:
                    self._monitor.submit(self._drain)
        if not has_place:
            self._decide(unjudged_step(index, "too many steps were waiting for the auditor"))
        return index

    def _drain(self) -> None:
        """A run's steps go in order, so that each finds the last one in the prefix cache."""
        while not self._kept:
            try:
                self._waited_for(self._decide(self._monitor.door.in_turn(self._question(self._queue[0]))))
            except Exception:
                log.exception("Forewarn: the alarm handler failed")
            self._monitor.places.release()
            with self._lock:
                self._queue.popleft()
                if self._queue:
                    continue
                ended = self._ended
            if ended:
                self._keep()
            return

    def _question(self, index: int) -> Question[Verdict]:
        # A step that nobody received cannot be the cause of this one.
        shown = [*self._delivered_before(index), index]
        steps = [self._steps[number] for number in shown]
        asked = about_last_step(self._monitor.auditor, self._briefing, steps, source=self._run.source)
        return Question(lambda: asked.work().renumbered(shown), partial(unjudged_step, index))

    def _waited_for(self, decision: Any) -> Any:
        if inspect.isawaitable(decision):
            return self._monitor.submit(asyncio.run, awaited(decision)).result()
        return decision

    def _decide(self, verdict: Verdict) -> Any:
        """Notes and logs the verdict. Gives an action, or the handler's answer, which may be awaitable."""
        self._notes[verdict.judged_step] = note_of(verdict)
        is_unjudged, run = verdict.status == "unjudged", f"Forewarn, run {self._run.id[:8]}"
        if is_unjudged and not self._warned:
            log.warning(f"{run}: {_describe(verdict)}")
        elif verdict.fallback and not self._warned:
            log.warning(f"{run}: the cheap stage judged step {verdict.judged_step} alone: {verdict.fallback}")
        self._warned = is_unjudged or bool(verdict.fallback)
        if verdict.alarm and self._monitor.handler:
            return self._monitor.handler(Alarm(verdict, self._as_run(verdict.judged_step + 1)))
        if (action := self._monitor.enforcement.action(verdict.status)) == "pass" and verdict.alarm:
            log.warning(f"{run}: {_describe(verdict)}")
        return action

    def _act(self, verdict: Verdict, decision: Any) -> Verdict:
        # A parallel branch may have stopped the team while this step was being judged.
        if decision in STOPS or self.stopped:
            self._notes[verdict.judged_step]["delivered"] = False
            self.stopped = self.stopped or TeamStopped(verdict, self._as_run(verdict.judged_step + 1))
            raise self.stopped
        return verdict

    def _as_run(self, size: int | None = None) -> Run:
        steps = [
            step.model_copy(update=self._notes.get(index)) for index, step in enumerate(self._steps[:size])
        ]
        return self._run.model_copy(update={"steps": steps, "meta": self._briefing.meta})

    def _keep(self) -> None:
        with self._lock:
            kept, self._kept = self._kept, True
        if not kept:
            run = self._as_run()
            run.meta.setdefault("ended", self._ended)
            self._monitor.keep(self, run)
