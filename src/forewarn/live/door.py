"""How a live step gets its answer in time: the deadline, the queue, and every way of ending up `unjudged`."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from forewarn.auditor import Verdict
from forewarn.auditor.watching import AnyAuditor
from forewarn.base.background import in_thread
from forewarn.base.deadlines import LONGEST_WAIT, USUAL_SECONDS, Deadline, current_deadline, until
from forewarn.base.errors import with_kind
from forewarn.base.secrets import callers_secrets
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing
from forewarn.scorers.turns import Overloaded

Answer = TypeVar("Answer")
HasLeft = Callable[[], Awaitable[bool]] | None

_LOOK_SECONDS, _UNLIMITED = 0.25, 2**30


@dataclass(frozen=True)
class Question(Generic[Answer]):
    """A call that judges a step, and a function that makes an unjudged answer from a failure's cause."""

    work: Callable[[], Answer]
    unjudged: Callable[[str], Answer]
    asked: str = "the auditor"
    secrets: tuple[str, ...] = field(default_factory=callers_secrets.get, repr=False)

    def answered(self, deadline: Deadline | None = None) -> Answer:
        """In this thread, and never an exception. The default deadline is the thread's own."""
        callers_secrets.set(self.secrets)
        try:
            with until(deadline or current_deadline()):
                return self.work()
        except Overloaded as refusal:
            return self.unjudged(str(refusal))
        except Exception as error:
            return self.unjudged(f"{self.asked} failed: {with_kind(error)}")


def unjudged_step(index: int, cause: str) -> Verdict:
    return Verdict("unjudged", index, reason=cause)


def about_last_step(
    auditor: AnyAuditor, briefing: Briefing, steps: Sequence[Step], **options: Any
) -> Question[Verdict]:
    return Question(
        lambda: auditor.judge(briefing.task, steps, **briefing.keywords, **options),
        partial(unjudged_step, len(steps) - 1),
    )


class Door:
    """Answers questions in other threads, and stops waiting after `timeout` seconds.

    `at_once` are worked on at a time, and the rest wait here, where a late one costs the auditor nothing.
    Beyond `most_calls` a question is refused. One that was given up counts until its work has ended.
    """

    def __init__(
        self,
        timeout: float = USUAL_SECONDS,
        at_once: int = _UNLIMITED,
        most_calls: int = _UNLIMITED,
        start: Callable[..., Future[Any]] = in_thread,
    ) -> None:
        self._timeout, self._start = timeout, start
        self._turns, self._places = threading.Semaphore(at_once), threading.Semaphore(most_calls)
        self._one_a_turn = asyncio.Lock()

    def ask(self, question: Question[Answer]) -> Answer:
        deadline = Deadline(self._timeout)
        try:
            return self._begin(question, deadline).result(deadline.left)
        except TimeoutError:
            return _late(question, deadline)

    async def aask(
        self, question: Question[Answer], deadline: Deadline | None = None, has_left: HasLeft = None
    ) -> Answer:
        """`has_left` says whether the caller has hung up. Work for such a caller is dropped."""
        deadline = deadline or Deadline(self._timeout)
        work = asyncio.wrap_future(self._begin(question, deadline))
        try:
            while True:
                left = deadline.left if deadline.stated else math.inf
                if (await asyncio.wait([work], timeout=max(0, min(left, _LOOK_SECONDS))))[0]:
                    return work.result()
                if left <= _LOOK_SECONDS or (has_left and await has_left()):
                    return _late(question, deadline)
        finally:
            if work.cancel():
                deadline.cancel()

    async def on_loop(
        self, question: Question[Answer], deadline: Deadline | None = None, has_left: HasLeft = None
    ) -> Answer:
        """For work that costs less than handing it to a thread.

        One is answered in each turn of the loop, so that new calls are counted or refused meanwhile.
        The work gets no deadline, under which it would start a thread to write an alarm's reason.
        """
        async with self._one_a_turn:
            await asyncio.sleep(0)
            if has_left and await has_left():
                if deadline:
                    deadline.cancel()
                return question.unjudged("the caller has hung up")
            if deadline and deadline.stated and deadline.left <= 0:
                return _late(question, deadline)
            return question.answered()

    def in_turn(self, question: Question[Answer], deadline: Deadline | None = None) -> Answer:
        """In this thread, once there is room. With no deadline it takes as long as it needs."""
        if not self._turns.acquire(timeout=max(0, deadline.left) if deadline else LONGEST_WAIT):
            return _late(question, deadline or Deadline(LONGEST_WAIT))
        try:
            return question.answered(deadline)
        finally:
            self._turns.release()

    def _begin(self, question: Question[Answer], deadline: Deadline) -> Future[Answer]:
        if not self._places.acquire(blocking=False):
            refused = Future[Answer]()
            refused.set_result(question.unjudged(str(Overloaded("too many steps are waiting"))))
            return refused
        work = self._start(self.in_turn, question, deadline)
        work.add_done_callback(lambda _: self._places.release())
        return work


def _late(question: Question[Answer], deadline: Deadline) -> Answer:
    return question.unjudged(f"there was no verdict in {deadline.seconds:g} seconds")
