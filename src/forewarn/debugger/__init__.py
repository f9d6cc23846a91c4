"""Debugging by intervention: edit a suspected step, replay from there, and see whether the run succeeds."""

from forewarn.debugger.checkpoints import Checkpoints, read_checkpoints
from forewarn.debugger.debugger import Debugger
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.results import Edit, Investigation

__all__ = ["Checkpoints", "Debugger", "Edit", "Investigation", "Replayable", "read_checkpoints"]
