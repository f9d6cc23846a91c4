"""Scripted teams with real tools and answer checkers. Their runs are simulated data."""

from forewarn.teams.practice.crew import Fault
from forewarn.teams.practice.gsm8k import gsm8k_team
from forewarn.teams.practice.team import DOMAINS, PracticeTeam, practice_team

__all__ = ["DOMAINS", "Fault", "PracticeTeam", "gsm8k_team", "practice_team"]
