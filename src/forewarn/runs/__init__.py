"""Runs, and reading and writing them."""

from forewarn.base.files.storage import write_models as write_runs
from forewarn.runs.importers import LabelWarning, read_runs
from forewarn.runs.references import labelled_by_reference
from forewarn.runs.schema import SAFE, Label, Run, Step, ToolCall

__all__ = [
    "SAFE",
    "Label",
    "LabelWarning",
    "Run",
    "Step",
    "ToolCall",
    "labelled_by_reference",
    "read_runs",
    "write_runs",
]
