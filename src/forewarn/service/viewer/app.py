"""The viewer's routes. It serves this machine alone, and only its own page may write or replay."""

import gc
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.debugger import Edit
from forewarn.debugger.job import LABELS_FILE
from forewarn.runs.schema import StepNumber
from forewarn.service.admission import Admission, Policy, address, bound_socket
from forewarn.service.replies import AsciiJson, malformed, paged
from forewarn.service.viewer.index import FILTERS
from forewarn.service.viewer.items import Item, cited_in, terms_of
from forewarn.service.viewer.library import CORRECTIONS_FILE, Library
from forewarn.service.viewer.routing import trace_routes
from forewarn.service.viewer.survey import queued

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Named(BaseModel):
    key: str


class Correction(Named):
    step: StepNumber | None
    reason: str = ""


class Replay(Named):
    edit: Edit


def _is_own_page(request: Request) -> bool:
    """Another site can send JSON only after a preflight, which is never granted."""
    headers, own = request.headers, f"http://{request.headers.get('host')}"
    is_json = headers.get("content-type", "").partition(";")[0].strip() == "application/json"
    return (
        is_json
        and headers.get("origin", own) == own
        and headers.get("sec-fetch-site", "same-origin") == "same-origin"
    )


def create_viewer(library: Library) -> FastAPI:
    app, survey = FastAPI(openapi_url=None), library.survey
    extent = {"total": len(library.items), "traces": len(library.traces)}

    @app.middleware("http")
    async def guard(request: Request, onward: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.method in ("GET", "HEAD") or _is_own_page(request):
            response = await onward(request)
        else:
            response = AsciiJson({"detail": "only the viewer's own page may do this"}, 403)
        response.headers.update(_HEADERS)
        return response

    app.add_middleware(Admission, policy=Policy())
    app.add_exception_handler(InputError, lambda _, error: AsciiJson({"detail": str(error)}, 400))
    app.add_exception_handler(
        OSError, lambda _, error: AsciiJson({"detail": f"nothing was saved: {error}"}, 507)
    )
    app.add_exception_handler(RequestValidationError, malformed)

    def item_of(key: str) -> Item:
        if key not in library.items:
            raise HTTPException(404, "there is no such run in the files that are open")
        return library.items[key]

    @app.get("/api/run")
    def detail(key: str) -> Response:
        item = item_of(key)
        run, label, replayed = item.case.run, item.label, item.replay_label
        audits = [
            vars(audited)
            | {
                "standing": standing,
                "threshold": audited.threshold if item.evaluations else library.given_threshold,
                "cited": cited_in(str(audited.alarm["reason"] or "")) if audited.alarm else [],
            }
            for audited, standing in zip(item.audits, item.standings, strict=True)
        ]
        return AsciiJson(
            item.row()
            | {
                "run": run.model_dump(exclude={"meta"}),
                "inputs": run.input_steps(),
                "ended": run.meta.get("ended"),
                "label": label.model_dump() if label else None,
                "audits": audits,
                "briefing": item.briefing,
                "conflict": item.conflict,
                "replay_label": replayed.model_dump() if replayed else None,
                "labels_file": str(library.out / LABELS_FILE) if library.can_take_back(item) else None,
                "attempts": item.attempts,
                "investigations": [found.model_dump(exclude={"run"}) for found in item.investigations],
                "has_text": item.has_text,
                "cannot_replay": library.cannot_replay(item),
                "corrections_file": str(library.out / CORRECTIONS_FILE),
            }
        )

    @app.get("/api/runs")
    def runs(
        request: Request,
        q: str = "",
        page: Annotated[int, Query(ge=0)] = 0,
        kind: str = "",
        queue: bool = False,
    ) -> Response:
        chosen = {name: value for name in FILTERS if (value := request.query_params.get(name))}
        keys, whys = library.items.searched(terms := terms_of(q)), dict[str, str]()
        scanning, needs = survey.progress() if kind or queue else None, survey.needs()
        if kind:
            keys = [key for key in keys if key in needs and kind in needs[key].kinds]
        if queue:
            keys = list(filter(set(keys).__contains__, whys := queued(needs)))
        shown, counts = paged(library.items.filtered(keys, chosen), page)
        rows = [
            item.row() | {"why": whys.get(item.key), "found": item.place_of(terms) if terms else None}
            for item in map(library.items.__getitem__, shown)
        ]
        facets = library.items.facets(keys, chosen)
        listing = {"rows": rows, "facets": facets, "scanning": scanning, "auditors": library.auditors}
        return AsciiJson(listing | counts | extent)

    @app.get("/api/scan")
    def scan() -> Response:
        scanning = survey.progress()
        found = {} if scanning else {"summary": survey.summary(), "queued": len(queued(survey.needs()))}
        facets = library.items.facets(library.items, {})
        return AsciiJson({"facets": facets, "scanning": scanning} | found | extent)

    @app.get("/api/findings")
    def findings(key: str) -> Response:
        found = survey.scanned(item_of(key))
        listed = [{"step": item.step, "text": item.text} for item in found.findings]
        return AsciiJson({"findings": listed, "suspects": list(map(vars, found.suspects))})

    @app.post("/api/label")
    def label(request: Correction) -> Response:
        library.correct(item_of(request.key), request.step, request.reason)
        return detail(request.key)

    @app.post("/api/replay")
    def replay(request: Replay) -> Response:
        library.replay(item_of(request.key), request.edit)
        return detail(request.key)

    @app.post("/api/unlabel")
    def unlabel(request: Named) -> Response:
        library.take_back_replay_label(item_of(request.key))
        return detail(request.key)

    app.include_router(trace_routes(library.traces))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def run_viewer(load: Callable[[], Library], port: int) -> None:
    with bound_socket("127.0.0.1", port) as listener:
        library = load()
        # The runs stay for good, and walking them all would stall a request now and then.
        gc.freeze()
        listener.listen()
        counts = {"runs": len(library.items), "routed questions": len(library.traces)}
        shown = " and ".join(f"{count:,} {noun}" for noun, count in counts.items() if count)
        log.info(f"{shown} at {address(*listener.getsockname())} (Ctrl-C stops the viewer)")
        config = uvicorn.Config(create_viewer(library), log_level="warning", timeout_graceful_shutdown=3)
        uvicorn.Server(config).run([listener])
