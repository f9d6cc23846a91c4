"""Checks that look for evidence of a mistake in a step. Each file checks for one kind."""

from forewarn.checks.evidence import Evidence

__all__ = ["Evidence"]
