"""Counting the tools that the practice teams really run."""

from contextlib import contextmanager
from unittest.mock import Mock, patch

from forewarn.teams.practice.crew import Crew


@contextmanager
def counted_tools():
    """Gives a mock that is called each time a tool runs, and not when its result comes from the journal."""
    tools, respond = Mock(side_effect=lambda run_tool: run_tool()), Crew._respond
    with patch.object(Crew, "_respond", lambda crew, name, run: respond(crew, name, lambda: tools(run))):
        yield tools
