"""Shares and paired differences, with their 95% intervals."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

Z = 1.959964


def wilson(hits: float, total: float) -> tuple[float, float]:
    centre, spread = hits + Z**2 / 2, Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4)
    return (centre - spread) / (total + Z**2), (centre + spread) / (total + Z**2)


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def wilson_interval(hits: int, total: int) -> list[float]:
    return [round(100 * end, 2) + 0.0 for end in wilson(hits, total)]


def paired_hits(hits: Sequence[bool], others: Sequence[bool]) -> dict[str, Any]:
    """The difference in success, with Agresti and Min's interval, which stays wide when few pairs differ."""
    changes = Counter(hit - other for hit, other in zip(hits, others, strict=True))
    gained, lost, total = changes[1], changes[-1], len(hits) + 2
    spread = Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / total)
    ends = [round(100 * max(-1, min(1, (gained - lost + side * spread) / total)), 2) for side in (-1, 1)]
    return {"points": percent(gained - lost, len(hits)), "interval": ends, "saved": gained, "harmed": lost}


def told_change(change: dict[str, Any]) -> str:
    return "{:+.1f} ({:.1f} to {:.1f})".format(change["points"], *change["interval"])
