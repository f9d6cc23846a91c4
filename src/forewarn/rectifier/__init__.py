"""Rectify or reject: a gate that passes, retries or rejects each message before it spreads."""

from forewarn.live.attempts import Attempt, Check, Finding, TooFewSurvived, attempts_of
from forewarn.rectifier.gate import Gate
from forewarn.rectifier.indicators import Indicator
from forewarn.rectifier.pool import Pool

__all__ = ["Attempt", "Check", "Finding", "Gate", "Indicator", "Pool", "TooFewSurvived", "attempts_of"]
