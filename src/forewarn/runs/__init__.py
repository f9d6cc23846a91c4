"""Runs, and reading and writing them."""

from forewarn.runs.files import write_models as write_runs
from forewarn.runs.importers import read_runs
from forewarn.runs.schema import SAFE, Label, Run, Step, ToolCall

__all__ = ["SAFE", "Label", "Run", "Step", "ToolCall", "read_runs", "write_runs"]
