"""The viewer's routes for routing traces."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from forewarn.router import Trace
from forewarn.router.footage import Footage, load_footage
from forewarn.service.replies import AsciiJson, paged
from forewarn.service.viewer.items import searchable, terms_of


def _row(key: int, trace: Trace) -> dict[str, Any]:
    row = trace.model_dump(include={"status", "t_s", "e_k", "r_hat_k", "review"})
    return row | {
        "key": key,
        "scene": trace.scene.id,
        "question": trace.question and trace.question.text[:200],
    }


def _searched_text(trace: Trace) -> str:
    question, flags = trace.question.text if trace.question else "", " ".join(trace.flags)
    return searchable(trace.id, trace.scene.id, question, trace.answer or "", flags, flags.replace("_", " "))


def trace_routes(traces: Sequence[Trace]) -> APIRouter:
    """A trace's key is its place in the files, which only grow."""
    routes = APIRouter(prefix="/api")
    texts = list(map(_searched_text, traces))

    def trace_at(key: int) -> Trace:
        if not 0 <= key < len(traces):
            raise HTTPException(404, "there is no such trace in the files that are open")
        return traces[key]

    @lru_cache(4)
    def footage(key: int) -> Footage:
        return load_footage(trace_at(key).scene)

    @routes.get("/traces")
    def listing(q: str = "", review: bool = False, page: Annotated[int, Query(ge=0)] = 0) -> Response:
        terms, keys = terms_of(q), (key for key, trace in enumerate(traces) if trace.review or not review)
        found = [key for key in keys if all(term in texts[key] for term in terms)]
        shown, counts = paged(found, page)
        return AsciiJson({"rows": [_row(key, traces[key]) for key in shown], "total": len(traces)} | counts)

    @routes.get("/trace")
    def one(key: int) -> Response:
        return AsciiJson(trace_at(key).model_dump() | {"total": len(traces)})

    @routes.get("/image")
    def image(key: int, name: str) -> Response:
        from forewarn.router.views import as_jpeg

        if name not in footage(key).images:
            raise HTTPException(404, "the scene has no such image")
        # Encoded again, so that a trace cannot make the viewer hand out any other kind of file.
        return Response(as_jpeg(footage(key).images[name]), media_type="image/jpeg")

    return routes
