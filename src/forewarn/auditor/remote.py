"""An auditor behind `forewarn serve`. This needs only the base install."""

import asyncio
import os
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from forewarn.auditor.coverage import CoverageWarner
from forewarn.auditor.verdicts import Verdict
from forewarn.auditor.watching import BaseWatch, Steps, checked_run
from forewarn.models import ModelFailure
from forewarn.models.background import wait_for
from forewarn.models.client import Client, Json, Refused
from forewarn.runs import Step

KEY_VARIABLE = "FOREWARN_API_KEY"
_END_CHARACTERS = 25_000
_VERDICT = TypeAdapter(Verdict)


def _sendable(text: str) -> str:
    """The auditor reads only the ends of a long text, whose middle could push a run past the size limit."""
    if len(text) > 2 * _END_CHARACTERS:
        text = text[:_END_CHARACTERS] + text[-_END_CHARACTERS:]
    return text.encode("utf-8", "replace").decode("utf-8")


class RemoteAuditor:
    """A service that is down, overloaded or slower than `timeout` gives `unjudged`, never an exception."""

    def __init__(self, url: str, api_key: str | None = None, *, timeout: float = 30) -> None:
        key = os.environ.get(KEY_VARIABLE, "") if api_key is None else api_key
        self.client = Client(url, key, concurrency=64, timeout=timeout)
        self.version: str | None = None
        """Of the auditor that gave the latest verdict."""
        self._timeout, self._warn_once = timeout, CoverageWarner()

    def watch(self, task: str, *, source: str | None = None, reasons: bool = True) -> "RemoteWatch":
        return RemoteWatch(self, task, source, reasons)

    def judge(self, task: str, steps: Steps, *, source: str | None = None, reasons: bool = True) -> Verdict:
        """Judge the last step of a run so far."""
        return wait_for(self.ajudge(task, steps, source=source, reasons=reasons))

    async def ajudge(
        self, task: str, steps: Steps, *, source: str | None = None, reasons: bool = True
    ) -> Verdict:
        # Only what the auditor reads leaves this process.
        sent = [
            {"agent": _sendable(step.agent), "content": _sendable(step.as_text())}
            for step in checked_run(task, steps)
        ]
        body = {"task": _sendable(task), "source": source, "reasons": reasons}
        try:
            async with asyncio.timeout(self._timeout):
                reply, dropped = await self._post_what_fits(body, sent)
            verdict = _VERDICT.validate_python(reply).renumbered(range(dropped, len(sent)))
            self.version = reply.get("version")
            self._warn_once(map(str, reply.get("uncovered") or ()))
            return replace(verdict, steps_left_out=verdict.steps_left_out + dropped)
        except TimeoutError:
            cause = f"{self.client.base_url} gave no verdict in {self._timeout:g} seconds"
        except ValidationError:
            cause = f"{self.client.base_url} did not reply with a verdict"
        except ModelFailure as failure:
            cause = str(failure)
        return Verdict("unjudged", len(sent) - 1, reason=cause)

    async def _post_what_fits(self, body: Json, steps: list[Json]) -> tuple[Json, int]:
        """The reply, and how many early steps were left out. Else a long run would never be judged again."""
        kept = len(steps)
        while True:
            try:
                return await self.client.post("/audit", body | {"steps": steps[-kept:]}), len(steps) - kept
            except Refused as refusal:
                if refusal.status != 413 or kept == 1:
                    raise
                kept //= 2


class RemoteWatch(BaseWatch):
    """One live run. The service keeps no state, so the steps are kept here."""

    def __init__(self, auditor: RemoteAuditor, task: str, source: str | None, reasons: bool) -> None:
        super().__init__(task)
        self._auditor, self._task, self._source, self._reasons = auditor, task, source, reasons
        self._steps: list[Step] = []

    def _judge(self, step: Step, keep: bool) -> Verdict:
        steps = [*self._steps, step]
        verdict = self._auditor.judge(self._task, steps, source=self._source, reasons=self._reasons)
        if keep:
            self._steps = steps
        return verdict
