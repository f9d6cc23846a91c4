"""Debugging by intervention: edit a suspected step, replay from there, and see whether the run succeeds."""

from forewarn.debugger.checkpoints import Checkpoints, read_checkpoints
from forewarn.debugger.debugger import Debugger
from forewarn.debugger.job import Case, debug_cases
from forewarn.debugger.replayable import Replayable
from forewarn.debugger.results import Edit, Investigation
from forewarn.debugger.tape import Codec, Tape, tool_channel

__all__ = [
    "Case",
    "Checkpoints",
    "Codec",
    "Debugger",
    "Edit",
    "Investigation",
    "Replayable",
    "Tape",
    "debug_cases",
    "read_checkpoints",
    "tool_channel",
]
