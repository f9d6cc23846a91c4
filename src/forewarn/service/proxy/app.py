"""The proxy's routes. All but its own few go to the model's server."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field, StrictInt
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from forewarn.base.errors import RecordError, with_kind
from forewarn.base.progress import log
from forewarn.runs.reports import Report
from forewarn.runs.schema import SAFE
from forewarn.service.admission import Admission, Policy
from forewarn.service.guard import off_loop_if
from forewarn.service.proxy.apis import api_at
from forewarn.service.proxy.apis.base import error_body
from forewarn.service.proxy.deliveries import MALFORMED, Caller, Failed
from forewarn.service.proxy.events import Event, Unusable
from forewarn.service.proxy.recorder import AN_ID
from forewarn.service.proxy.relay import Exchange, Proxy
from forewarn.service.proxy.upstream import UPSTREAM_FAULTS, passed_on, uncompressed
from forewarn.service.replies import AsciiJson, malformed

_OWN = "/forewarn/"
_JSON_TYPE = [(b"content-type", b"application/json")]


class OutcomeRequest(BaseModel, extra="forbid"):
    id: str = Field(min_length=1, max_length=1000)
    outcome: bool | int | float | str | None = None
    step: StrictInt | str | None = None
    reason: str | None = Field(None, max_length=10_000)
    group: str | None = Field(None, max_length=1000, coerce_numbers_to_str=True)

    def report(self) -> Report:
        given = self.model_dump(exclude={"id"}, exclude_none=True)
        try:
            report = Report.read({key: str(value).strip() for key, value in given.items()})
        except RecordError as error:
            raise HTTPException(422, str(error)) from None
        if report == Report(reason=report.reason):
            raise HTTPException(422, "give an `outcome`, a `step` or a `group`")
        if report.step is not None and report.outcome == ("failure" if report.step == SAFE else "success"):
            raise HTTPException(
                422, "a run that passed has no decisive step, and one that failed is not safe"
            )
        return report


def create_proxy(proxy: Proxy, policy: Policy | None = None) -> ASGIApp:
    own, policy = _own_routes(proxy), policy or Policy()

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"].startswith(_OWN):
            return await own(scope, receive, send)
        caller, headers = Caller(send), Headers(scope=scope)
        if headers.get("upgrade", "").lower() == "websocket":
            # On this status, clients fall back to HTTP at once.
            return await AsciiJson(error_body("the proxy takes no WebSocket"), 426)(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
            if "content-encoding" in headers and api_at(scope["path"]):
                scope, body = await off_loop_if(True, uncompressed, scope, body, policy)
        except Refusal as refusal:
            return await caller.answer(refusal.status_code, _JSON_TYPE, error_body(refusal.detail))
        except ClientDisconnect:
            return None
        return await _while_connected(_relay(proxy, scope, body, caller), receive)

    return Admission(
        route,
        policy,
        proxy.metrics,
        open_paths=[f"{_OWN}healthz"],
        is_json=lambda path: path.startswith(_OWN) or api_at(path) is not None,
        key_advice="`X-Forewarn-Key: KEY`",
    )


async def _while_connected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Cancels the work if the client disconnects, so that the model stops writing."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        if not working.cancel():
            working.result()


async def _relay(proxy: Proxy, scope: Scope, body: bytes, caller: Caller) -> None:
    api = api_at(scope["path"]) if scope["method"] == "POST" else None
    try:
        if api:
            return await Exchange(proxy, api, scope, body, caller).run()
        async with await proxy.upstream.send(scope, body, False) as response:
            await caller.begin(response.status, passed_on(response.raw_headers))
            async for chunk in response.content.iter_any():
                await caller.write(chunk)
        return await caller.write(b"", is_last=True)
    except Failed:
        return None
    except UPSTREAM_FAULTS as error:
        status, cause = proxy.upstream.failure(error)
    except Unusable as error:
        status, cause = 502, str(error)
    except MALFORMED as error:
        status, cause = 502, f"the model's reply cannot be rewritten ({with_kind(error)})"
    log.warning(f"warning: {cause}")
    said = error_body(f"Forewarn's proxy: {cause}")
    if not caller.has_begun:
        await caller.answer(status, _JSON_TYPE, said)
    elif api:
        await caller.write_events([Event.of(said, api.names_events)], is_last=True)
    # Any other body is left unfinished, which breaks the client's connection as the upstream broke ours.
    return None


def _own_routes(proxy: Proxy) -> FastAPI:
    recorder = proxy.recorder

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        trying = asyncio.create_task(recorder.keep_trying()) if recorder else None
        yield
        await asyncio.gather(*proxy.background, return_exceptions=True)
        await proxy.upstream.close()
        if recorder and trying:
            trying.cancel()
            recorder.close()
        if proxy.reporter:
            proxy.reporter.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_exception_handler(RequestValidationError, malformed)
    proxy.metrics.lost = proxy.reporter.lost if proxy.reporter else {}
    if recorder:
        proxy.metrics.unwritten.set_function(lambda: len(recorder.backlog))
        proxy.metrics.dropped.set_function(lambda: recorder.backlog.dropped)

    @app.post(f"{_OWN}outcomes")
    async def add_outcome(given: OutcomeRequest) -> Response:
        if not recorder:
            raise HTTPException(409, "nothing is being recorded; start the proxy with --record FILE")
        report, runs = given.report(), await recorder.runs_named(given.id)
        # Behind a load balancer it may be in another proxy's file, so the report is kept for the import.
        if not (runs or AN_ID.fullmatch(given.id)):
            raise HTTPException(404, f"no recorded run or reply has the id {given.id!a}")
        if len(runs) > 1:
            raise HTTPException(
                409, f"{given.id!a} may be of several runs; use the last reply's X-Forewarn-Run header"
            )
        run = min(runs, default=given.id)
        if (size := recorder.sizes.get(run)) and (report.step or 0) >= size:
            raise HTTPException(
                422, f"{run} has steps 0 to {size - 1}; if it went on, use its last reply's id"
            )
        if not await recorder.add_report(run, given.id, report):
            raise HTTPException(507, f"{recorder.backlog.failure}; make room and repeat this call")
        return AsciiJson({"id": run} | report.model_dump(exclude_defaults=True), 200 if runs else 202)

    @app.get(f"{_OWN}healthz")
    async def health() -> Response:
        cause = recorder.backlog.failure if recorder else ""
        return AsciiJson({"status": "degraded", "detail": cause} if cause else {"status": "ok"})

    @app.get(f"{_OWN}metrics")
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(proxy.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
