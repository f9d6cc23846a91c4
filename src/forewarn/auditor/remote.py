"""An auditor behind `forewarn serve`. This needs only the base install."""

import asyncio
import json
import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from forewarn.auditor.calibration import CoverageWarner
from forewarn.auditor.verdicts import Verdict
from forewarn.auditor.watching import BaseWatch, Steps, checked_run
from forewarn.base.background import wait_for
from forewarn.base.deadlines import USUAL_SECONDS, Deadline, seconds_left, until
from forewarn.base.files.plain import json_of
from forewarn.models import ModelFailure
from forewarn.models.client import Client, Json, Refused
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing, GivenTools, as_read
from forewarn.runs.masking import masked_briefing, masked_steps

KEY_VARIABLE = "FOREWARN_API_KEY"
_END_CHARACTERS, _END_ITEMS = 25_000, 5000
_CHARACTERS_A_TOKEN = 4
# More than a service takes, so that calls queue there, where the wait is known and a late one is refused.
_CALLS_AT_ONCE = 512
_VERDICT = TypeAdapter(Verdict)


class _Sendable:
    """Fields as plain JSON. A huge text or list loses its middle, to keep within the service's limit."""

    def __init__(self, fields: Json) -> None:
        self.characters_cut = 0
        text = json_of(fields, ensure_ascii=True)
        self.fields: Json = json.loads(text, parse_constant=str)
        if len(text) > 2 * _END_CHARACTERS or "\\ud" in text:
            self.fields = self._fitted(self.fields)

    def _fitted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._fitted(key): self._fitted(item) for key, item in self._ends([*value.items()])}
        if isinstance(value, list):
            return [self._fitted(item) for item in self._ends(value)]
        if not isinstance(value, str):
            return value
        if (excess := len(value) - 2 * _END_CHARACTERS) > 0:
            self.characters_cut += excess
            value = value[:_END_CHARACTERS] + value[-_END_CHARACTERS:]
        return value.encode("utf-8", "replace").decode("utf-8")

    def _ends(self, items: list[Any]) -> list[Any]:
        if len(items) <= 2 * _END_ITEMS:
            return items
        self.characters_cut += len(json.dumps(items[_END_ITEMS:-_END_ITEMS]))
        return items[:_END_ITEMS] + items[-_END_ITEMS:]


def _step_fields(step: Step) -> Json:
    """Only what a scorer reads leaves this process."""
    return {"content": ""} | as_read(step).model_dump(exclude_defaults=True)


class RemoteAuditor:
    """Calls `forewarn serve`. An outage, overload or missed `timeout` gives `unjudged`, and never raises."""

    def __init__(self, url: str, api_key: str | None = None, *, timeout: float = USUAL_SECONDS) -> None:
        key = os.environ.get(KEY_VARIABLE, "") if api_key is None else api_key
        self.client = Client(url, key, concurrency=_CALLS_AT_ONCE, timeout=timeout)
        self.version: str | None = None
        """Of the auditor that gave the latest verdict."""
        self._timeout, self._warn_once = timeout, CoverageWarner()

    def watch(
        self,
        task: str,
        *,
        source: str | None = None,
        reasons: bool = True,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> "RemoteWatch":
        return RemoteWatch(partial(self.judge, source=source, reasons=reasons), task, system, tools)

    def judge(
        self,
        task: str,
        steps: Steps,
        *,
        source: str | None = None,
        reasons: bool = True,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> Verdict:
        """Judge the last step of a run so far."""
        return wait_for(self.ajudge(task, steps, source=source, reasons=reasons, system=system, tools=tools))

    async def ajudge(
        self,
        task: str,
        steps: Steps,
        *,
        source: str | None = None,
        reasons: bool = True,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> Verdict:
        told = masked_briefing(Briefing.checked(task, system, tools))
        briefing = _Sendable({"task": told.task} | told.meta)
        sent = [_Sendable(_step_fields(step)) for step in masked_steps(checked_run(task, steps))]
        body = briefing.fields | {"source": source, "reasons": reasons}
        deadline = Deadline(min(self._timeout, seconds_left()))
        try:
            with until(deadline):
                async with asyncio.timeout(deadline.left):
                    reply, dropped = await self._post_what_fits(body, [step.fields for step in sent])
            verdict = _VERDICT.validate_python(reply).renumbered(range(dropped, len(sent)))
            self.version = verdict.version
            self._warn_once(map(str, reply.get("uncovered") or ()))
            cut = sum(part.characters_cut for part in (briefing, *sent[dropped:]))
            return replace(
                verdict,
                steps_left_out=verdict.steps_left_out + dropped,
                tokens_cut=verdict.tokens_cut + math.ceil(cut / _CHARACTERS_A_TOKEN),
            )
        except TimeoutError:
            cause = f"{self.client.base_url} gave no verdict in {deadline.seconds:.3g} seconds"
        except ValidationError:
            cause = f"{self.client.base_url} did not reply with a verdict"
        except ModelFailure as failure:
            cause = str(failure)
        return Verdict("unjudged", len(sent) - 1, reason=cause)

    async def _post_what_fits(self, body: Json, steps: list[Json]) -> tuple[Json, int]:
        """Halves a run until the service takes its size. Returns the reply and how many steps were cut."""
        kept = len(steps)
        while True:
            try:
                sent = body | {"steps": steps[-kept:], "timeout": seconds_left}
                return await self.client.post("/audit", sent), len(steps) - kept
            except Refused as refusal:
                if refusal.status != 413 or kept == 1:
                    raise
                kept //= 2


class RemoteWatch(BaseWatch):
    """One live run. The service keeps no state, so the steps are kept here."""

    def __init__(
        self, judge: Callable[..., Verdict], task: str, system: str | None, tools: GivenTools | None
    ) -> None:
        super().__init__(task, system, tools)
        self._judge_run = judge
        self._steps: list[Step] = []

    def _judge(self, step: Step, keep: bool) -> Verdict:
        steps = [*self._steps, step]
        verdict = self._judge_run(self._briefing.task, steps, **self._briefing.keywords)
        if keep:
            self._steps = steps
        return verdict
