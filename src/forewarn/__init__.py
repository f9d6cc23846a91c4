"""Forewarn: small models that watch a team of LLM agents and name the step that dooms the run."""

from forewarn.auditor import Auditor, RemoteAuditor, Verdict, Watch
from forewarn.errors import InputError
from forewarn.runs import Label, Run, Step, ToolCall, read_runs, write_runs

__all__ = [
    "Auditor",
    "InputError",
    "Label",
    "RemoteAuditor",
    "Run",
    "Step",
    "ToolCall",
    "Verdict",
    "Watch",
    "read_runs",
    "write_runs",
]
