"""Whether the auditor can give verdicts now. A server may list models while every completion fails."""

import threading
import time
from typing import Literal

from forewarn.auditor import Auditor, Verdict
from forewarn.base.deadlines import USUAL_SECONDS, Deadline, until
from forewarn.models import ModelFailure
from forewarn.models.client import HEALTH_SECONDS
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing
from forewarn.scorers import Score
from forewarn.scorers.cascade import CascadeScorer
from forewarn.scorers.guarded import NO_TIME, in_time
from forewarn.scorers.turns import OVERLOADED

State = Literal["ok", "degraded", "down"]

# With a prompt and a tool, which a scorer would otherwise warn that it misses.
PROBE = Briefing.checked("Add 2 and 3.", "Be exact.", ["add"]).run([Step(agent="solver", content="It is 5.")])
_FAILURES, _QUIET_SECONDS, _STALLED_SECONDS = 3, 10, 60


class Health:
    """Tracks the outcomes of real calls, and probes when in doubt, since a replica that is down gets none."""

    def __init__(self, auditor: Auditor) -> None:
        self._scorer, self._probing = auditor.scorer, threading.Lock()
        self._model = self._scorer.costly if isinstance(self._scorer, CascadeScorer) else self._scorer
        self._failures, self._cause, self._answered = 0, "", -float("inf")
        self._longest = _STALLED_SECONDS * (10 if self._model.stops_at_alarm else 1)

    def note(self, verdict: Verdict) -> None:
        cause = verdict.reason if verdict.status == "unjudged" else verdict.fallback
        if cause and not cause.startswith((OVERLOADED, NO_TIME)):
            self._failures, self._cause = self._failures + 1, cause
        # A cascade asks its model about few steps.
        elif not cause and (verdict.prompt_tokens or not self._scorer.fallback):
            self._failures, self._answered = 0, time.monotonic()

    def state(self) -> tuple[State, str]:
        """The state and, unless it is ok, the cause."""
        failed: State = "degraded" if self._scorer.fallback else "down"
        try:
            self._scorer.check_health()
        except ModelFailure as failure:
            return failed, str(failure)
        if (seconds := self._scorer.turns.stalled_seconds) > self._longest:
            return failed, f"no call has ended in {seconds:.0f} seconds"
        if self._is_in_doubt() and self._probing.acquire(blocking=False):
            try:
                self._probe()
            finally:
                self._probing.release()
        return (failed, self._cause) if self._failures >= _FAILURES else ("ok", "")

    def _is_in_doubt(self) -> bool:
        """One token from an engine is cheap enough to ask for whenever it has been quiet."""
        is_cheap = self._model.server and not self._model.stops_at_alarm
        is_quiet = time.monotonic() > self._answered + _QUIET_SECONDS and not self._model.turns.is_busy
        return self._failures >= _FAILURES or bool(is_cheap and (self._failures or is_quiet))

    def _probe(self) -> None:
        def asked() -> Score:
            with self._model.turn():
                return self._model.score(PROBE)

        with until(Deadline(USUAL_SECONDS if self._model.stops_at_alarm else HEALTH_SECONDS + 1)):
            score = in_time(asked)
        if score.risk is not None:
            self._failures, self._answered = 0, time.monotonic()
        elif not score.reason.startswith(OVERLOADED):
            self._failures, self._cause = _FAILURES, score.reason
