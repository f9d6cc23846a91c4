"""The HTTP API. It keeps no state but caches, so any replica can take any call."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from forewarn.auditor import Auditor
from forewarn.auditor.verdicts import Status
from forewarn.errors import InputError, describe
from forewarn.models import ModelFailure
from forewarn.runs import Step
from forewarn.service.gate import Gate, Policy
from forewarn.service.metrics import Metrics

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
    source: str | None = Field(None, max_length=200, description="Compared with the calibration's sources.")


class AuditReply(BaseModel):
    status: Status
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
    uncovered: list[str] = Field(description="How this run is unlike the traffic that set the threshold.")
    version: str = Field(description="Changes with the weights, the prompt or the threshold.")


class Problem(BaseModel):
    detail: str


class _AsciiJson(JSONResponse):
    """Escaped, because users' text may hold half of an emoji, which UTF-8 cannot carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def _malformed(request: Request, error: Exception) -> Response:
    if not isinstance(error, RequestValidationError):
        return _AsciiJson({"detail": str(error)}, 422)
    if isinstance(error.body, bytes):
        return _AsciiJson({"detail": "send JSON, with `Content-Type: application/json`"}, 415)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return _AsciiJson(
            {"detail": f"invalid JSON at character {first['loc'][1]}: {first['ctx']['error']}"}, 400
        )
    return _AsciiJson({"detail": describe(error).replace("body.", "")}, 422)


def create_app(auditor: Auditor, policy: Policy | None = None) -> FastAPI:
    policy, metrics, version = policy or Policy(), Metrics(auditor), auditor.version
    at_once = getattr(getattr(auditor.model, "client", None), "concurrency", 1)
    turns, workers = asyncio.Semaphore(at_once), ThreadPoolExecutor(at_once, "forewarn-audit")
    app = FastAPI(
        title="Forewarn", summary="Audits a multi-agent run step by step.", version="1", redoc_url=None
    )
    app.add_middleware(Gate, policy=policy, on_status=metrics.responded, on_pending=metrics.pending.set)
    app.add_exception_handler(RequestValidationError, _malformed)
    app.add_exception_handler(InputError, _malformed)
    problems = {
        401: "The API key is missing or wrong.",
        413: f"The request is over {policy.max_bytes:,} bytes.",
        422: "A field is missing or malformed.",
        429: f"{policy.max_pending} audits are already in progress.",
    }

    @app.post(
        "/v1/audit",
        response_model=AuditReply,
        responses={code: {"model": Problem, "description": text} for code, text in problems.items()},
        # The gate checks the key. This shows it in the docs.
        dependencies=[Security(HTTPBearer(auto_error=False))],
    )
    async def audit(run: AuditRequest, request: Request) -> Response:
        """Judge the last step of a run so far. A model that fails gives `unjudged`, with the cause."""
        started = time.perf_counter()
        async with turns:
            # Work for a caller who has given up would only keep an overloaded service overloaded.
            if await request.is_disconnected():
                return Response(status_code=499)
            verdict = await asyncio.wrap_future(
                workers.submit(auditor.judge, run.task, run.steps, reasons=run.reasons)
            )
        metrics.judged(verdict, time.perf_counter() - started)
        uncovered = auditor.uncovered(run.source, len(run.steps))
        return _AsciiJson(
            asdict(verdict) | {"left_out": verdict.left_out, "uncovered": uncovered, "version": version}
        )

    @app.get("/healthz", responses={503: {"description": "The model's server is down."}})
    def health() -> Response:
        try:
            auditor.model.check_health()
        except ModelFailure as failure:
            return _AsciiJson({"status": "down", "detail": str(failure), "version": version}, 503)
        return _AsciiJson({"status": "ok", "version": version})

    @app.get("/metrics")
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
