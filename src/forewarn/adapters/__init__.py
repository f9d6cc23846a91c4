"""Auditing a live team. Each framework has a module here, with one function: `audited`."""

from forewarn.adapters.gating import GatedRecording, Rejected
from forewarn.adapters.monitor import Monitor
from forewarn.adapters.recording import Alarm, Recording, TeamStopped

__all__ = ["Alarm", "GatedRecording", "Monitor", "Recording", "Rejected", "TeamStopped"]
