"""`/v1/audit`, which judges the last step of a run."""

import time
from itertools import count
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from forewarn.auditor.verdicts import Status
from forewarn.auditor.watching import checked_run, checked_step
from forewarn.base.deadlines import Deadline
from forewarn.checks import Evidence
from forewarn.live.door import HasLeft, about_last_step
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing
from forewarn.scorers.base import Basis
from forewarn.scorers.turns import OVERLOADED
from forewarn.service.guard import SMALL_BYTES, Guard, off_loop_if
from forewarn.service.metrics import Metrics
from forewarn.service.replies import AsciiJson
from forewarn.service.served import ServedAuditor

MAX_STEPS = 20_000
_EXAMPLE: Any = {
    "task": "Find the best rated lamp under $120.",
    "steps": [{"agent": "planner", "content": "Search for a lamp under $185."}],
}


class AuditRequest(BaseModel):
    """A run so far. Other fields of the run format are ignored."""

    model_config = {"json_schema_extra": {"examples": [_EXAMPLE]}}

    task: str
    steps: list[Step] = Field(max_length=MAX_STEPS, fail_fast=True, description="The last one is judged.")
    reasons: bool = Field(True, description="Generate a reason for an alarm.")
    timeout: float | None = Field(None, description="The seconds that you will wait. Unset, 30 at most.")
    source: str | None = Field(None, max_length=200, description="Compared with the calibration's sources.")
    system: str | None = Field(None, description="The agent's system prompt.")
    tools: Any = Field(None, description="The agent's tools, as a list of schemas in OpenAI's form.")
    meta: Any = Field(None, description="A stored run has `system` and `tools` here. The rest is ignored.")


class AuditReply(BaseModel):
    status: Status
    alarm: bool
    step: int | None = Field(description="For an alarm, the decisive step, from 0. It may be an earlier one.")
    agent: str | None
    reason: str | None = Field(description="What went wrong, or why the step is unjudged.")
    risk: float | None
    judged_step: int
    left_out: bool
    steps_left_out: int
    tokens_cut: int
    prompt_tokens: int
    generated_tokens: int
    evidence: list[Evidence] = Field(description="What the scorer found in the judged step.")
    fallback: str | None = Field(description="Why a cascade's cheap stage judged the step alone, if it did.")
    basis: Basis = Field(description="Whether the risk is of a wrong step, or of a run that will fail.")
    actions: list[str] = Field(description="What the broken rules call for, if rules name their own actions.")
    uncovered: list[str] = Field(description="How this run is unlike the traffic that set the threshold.")
    version: str | None = Field(description="Changes with the scorer, its prompt or the threshold.")


def _read(run: AuditRequest) -> tuple[Briefing, list[Step]]:
    stated = Briefing.checked(run.task, run.system, run.tools)
    stored = Briefing.stored(run.task, run.meta) if isinstance(run.meta, dict) else stated
    system = stored.system if run.system is None else stated.system
    briefing = Briefing(run.task, system, stored.tools if run.tools is None else stated.tools)
    return briefing, checked_run(run.task, list(map(checked_step, run.steps, count())))


def _has_left(request: Request) -> HasLeft:
    started = time.monotonic()

    async def asked() -> bool:
        # Asking costs a tenth of a quick verdict, and nobody hangs up at once.
        return time.monotonic() > started + 0.05 and await request.is_disconnected()

    return asked


def add_audit_route(routes: APIRouter, served: ServedAuditor | None, guard: Guard, metrics: Metrics) -> None:
    @routes.post("/v1/audit", response_model=AuditReply)
    async def audit(run: AuditRequest, request: Request) -> Response:
        """Judge the last step of a run so far. A scorer that fails gives `unjudged`, with the cause."""
        deadline = Deadline(guard.patience, False) if run.timeout is None else Deadline(max(0, run.timeout))
        size = len(await request.body())
        briefing, steps = await off_loop_if(size > SMALL_BYTES, _read, run)
        question = about_last_step(guard.auditor, briefing, steps, reasons=run.reasons)
        verdict = await guard.ask(question, size, _has_left(request), deadline)
        if verdict.status == "unjudged" and (verdict.reason or "").startswith(OVERLOADED):
            metrics.refused("deadline")
            return AsciiJson({"detail": verdict.reason}, 429, {"X-Should-Retry": "false"})
        if deadline.left <= 0 and (deadline.stated or not deadline.seconds):
            metrics.refused("late")
        else:
            metrics.judged(verdict, time.monotonic() - deadline.started)
        own = served and served.now.auditor
        uncovered = own.uncovered(run.source, len(steps)) + own.changes(briefing, steps[-1:]) if own else []
        derived = {
            "alarm": verdict.alarm,
            "left_out": verdict.left_out,
            "evidence": list(map(vars, verdict.evidence)),
        }
        return AsciiJson(vars(verdict) | derived | {"uncovered": uncovered})
