"""`POST /v1/route`, which has the router answer a question about a driving scene."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, field_validator

from forewarn.router import Question, Router, Scene, Trace, TraceError
from forewarn.service.replies import AsciiJson, Problem


class RouteRequest(BaseModel, extra="forbid"):
    scene: Scene
    question: Question

    @field_validator("scene")
    @classmethod
    def _inline(cls, scene: Scene) -> Scene:
        if any(picture.path for picture in scene.images):
            raise ValueError("the service reads no file for a caller; send each image as base64 `data`")
        return scene


def routing_routes(router: Router) -> APIRouter:
    routes = APIRouter()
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

    return routes
