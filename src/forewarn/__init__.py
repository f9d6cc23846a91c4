"""Forewarn: small models that watch a team of LLM agents and name the step that dooms the run."""

from importlib import import_module
from typing import TYPE_CHECKING

from forewarn.base.errors import InputError

if TYPE_CHECKING:
    from forewarn.auditor import Auditor, RemoteAuditor, Verdict, Watch
    from forewarn.runs import Label, Run, Step, ToolCall, read_runs, write_runs
else:

    def __getattr__(name: str) -> object:
        """Loaded at first use, so that the command line starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'forewarn' has no attribute {name!r}")
        auditing = name in ("Auditor", "RemoteAuditor", "Verdict", "Watch")
        return getattr(import_module("forewarn.auditor" if auditing else "forewarn.runs"), name)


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
