"""The HTTP API. Its own routes keep no state but caches, so any replica can take any call."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, field_validator

from forewarn.auditor.auditor import Auditable, as_auditor
from forewarn.base.errors import InputError
from forewarn.checks.rules import RuleSet
from forewarn.live.door import Door
from forewarn.live.handling import Handling
from forewarn.router import Question, Router, Scene, Trace, TraceError
from forewarn.service.admission import Admission, Policy
from forewarn.service.auditing import add_audit_route
from forewarn.service.guard import Guard
from forewarn.service.guardrail import add_guardrail_route
from forewarn.service.metrics import Metrics
from forewarn.service.replies import AsciiJson, Problem, malformed
from forewarn.service.served import ServedAuditor
from forewarn.service.tracing.live import LiveTraces, add_trace_routes
from forewarn.service.tracing.otlp import REQUESTS
from forewarn.service.tracing.reporter import Reporter

REMEMBERING = ("/beta/", *REQUESTS, "/v1/route", "/openapi.json")
"""The routes whose calls build on earlier ones, and their list, since only one worker has the router."""


class RouteRequest(BaseModel, extra="forbid"):
    scene: Scene
    question: Question

    @field_validator("scene")
    @classmethod
    def _inline(cls, scene: Scene) -> Scene:
        if any(picture.path for picture in scene.images):
            raise ValueError("the service reads no file for a caller; send each image as base64 `data`")
        return scene


def _add_router_route(routes: APIRouter, router: Router) -> None:
    problems = {
        502: {"model": Trace, "description": "No expert answered. The body is the trace."},
        507: {"model": Problem, "description": "The trace could not be written, so the answer is withheld."},
    }

    @routes.post("/v1/route", response_model=Trace, responses=problems)  # type: ignore[arg-type]
    def route(request: RouteRequest) -> Response:
        """Debate the scene, or reuse its debate, and have the right expert answer."""
        try:
            trace = router.route(request.scene, request.question)
        except TraceError as error:
            return AsciiJson({"detail": str(error)}, 507)
        # Where the images are kept is no business of the caller's.
        fields = trace.model_dump(exclude={"scene": {"images": {"__all__": {"path"}}}})
        return AsciiJson(fields, 200 if trace.status == "answered" else 502)


def create_app(
    auditor: Auditable | ServedAuditor | None,
    policy: Policy | None = None,
    router: Router | None = None,
    reporter: Reporter | None = None,
    rules: RuleSet | None = None,
    handling: Handling | None = None,
) -> FastAPI:
    policy = policy or Policy()
    if not isinstance(auditor, ServedAuditor | None):
        auditor = ServedAuditor(as_auditor(auditor), policy.max_pending)
    served, metrics = auditor, Metrics(auditor)
    threads = ThreadPoolExecutor(policy.max_pending, "forewarn-audit")
    guard = Guard(served, rules, metrics, Door(most_calls=policy.max_pending, start=threads.submit))
    traces = LiveTraces(guard, metrics, reporter)
    metrics.lost = reporter.lost if reporter else {}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await traces.close()
        if reporter:
            reporter.close()

    app = FastAPI(
        lifespan=lifespan,
        title="Forewarn",
        summary="Audits a multi-agent run step by step, and routes driving questions.",
        version="1",
        redoc_url=None,
    )
    app.add_middleware(Admission, policy=policy, metrics=metrics, batch_paths=REQUESTS)
    app.add_exception_handler(RequestValidationError, malformed)
    app.add_exception_handler(InputError, malformed)
    problems = {
        401: "The API key is missing or wrong.",
        413: f"The request is over {policy.max_bytes:,} bytes.",
        422: "A field is missing or malformed.",
        429: f"There is no time for this call, or {policy.max_pending} are already in progress.",
    }
    routes = APIRouter(
        responses={code: {"model": Problem, "description": text} for code, text in problems.items()},
        # Admission checks the key. This shows it in the docs.
        dependencies=[Security(HTTPBearer(auto_error=False))],
    )
    if served or rules:
        add_audit_route(routes, served, guard, metrics)
        add_guardrail_route(routes, guard, handling or Handling())
        add_trace_routes(routes, traces, policy.for_batches)
    if router:
        _add_router_route(routes, router)
    app.include_router(routes)

    @app.get("/healthz", responses={503: {"description": "The auditor cannot give verdicts."}})
    def health() -> Response:
        status, cause = served.now.health.state() if served else ("ok", "")
        fields = {"status": status, "version": guard.version} | ({"detail": cause} if cause else {})
        return AsciiJson(fields, 503 if status == "down" else 200)

    @app.get("/metrics")
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
