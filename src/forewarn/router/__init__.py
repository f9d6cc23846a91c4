"""The debate router: two debaters and a judge choose the vision expert for a driving question."""

from forewarn.router.reading import read_scenes
from forewarn.router.router import Router
from forewarn.router.scenes import Box, Picture, Question, Scene
from forewarn.router.traces import Trace, TraceError, read_traces

__all__ = [
    "Box",
    "Picture",
    "Question",
    "Router",
    "Scene",
    "Trace",
    "TraceError",
    "read_scenes",
    "read_traces",
]
