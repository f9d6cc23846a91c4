"""Teams of agents that can be run, saved at a step and resumed."""

from forewarn.teams.graders import grader
from forewarn.teams.protocol import Snapshot, Team

__all__ = ["Snapshot", "Team", "grader"]
