"""A graded risk from a chat model's yes or no: from its log-probabilities, or the confidence it states."""

import math
import re
from collections.abc import Sequence
from typing import Any

from forewarn.models.forms import json_objects

_KEY = re.compile(r'"answer"\s*:')
_CONFIDENCE = re.compile(r"([0-9]*\.?[0-9]+)\s*(%?)")


def _means_alarm(value: str) -> bool | None:
    """`value` is the start of what follows the key. None if it could still become either answer."""
    opening = value.strip().lstrip('"').strip()[:1]
    return True if opening.isdigit() else False if opening.upper() == "S" else None


def _rival_means_alarm(value: str) -> bool | None:
    """A rival token has no continuation to look at. A quote opens "SAFE", and a lone space a number."""
    if (known := _means_alarm(value)) is not None:
        return known
    return {'"': False, "": True}.get(value.strip()) if value else None


def token_risk(tokens: Sequence[dict[str, Any]]) -> float | None:
    """The chance that the last "answer" would have been a step, or None if the tokens do not show it."""
    try:
        return _token_risk(tokens)
    except (LookupError, TypeError, AttributeError, OverflowError):
        return None


def _token_risk(tokens: Sequence[dict[str, Any]]) -> float | None:
    if not (keys := [*_KEY.finditer("".join(token["token"] for token in tokens))]):
        return None
    start, written, reach, chances = keys[-1].end(), "", 1.0, {True: 0.0, False: 0.0}
    for token in tokens:
        before, written = written, written + token["token"]
        if len(written) <= start:
            continue
        rivals = {rival["token"]: math.exp(rival["logprob"]) for rival in token.get("top_logprobs") or ()}
        own = math.exp(token["logprob"])
        unlisted = reach * min([max(0, 1 - sum((rivals | {token["token"]: own}).values())), *rivals.values()])
        for text, chance in rivals.items():
            if text != token["token"] and (side := _rival_means_alarm((before + text)[start:])) is not None:
                chances[side] += reach * chance
        reach *= own
        if (side := _means_alarm(written[start:])) is not None:
            chances[side] += reach
            # An answer outside the list is no likelier than the list's last, or than what the list leaves.
            chances[not side] = chances[not side] or unlisted
            return chances[True] / total if (total := sum(chances.values())) > 0 else None
    return None


def stated_risk(reply: str, alarm: bool) -> float | None:
    fields = next((found for found, _ in json_objects(reply) if "answer" in found), {})
    if not (stated := _CONFIDENCE.fullmatch(str(fields.get("confidence")).strip())):
        return None
    confidence = float(stated[1]) / (100 if stated[2] or float(stated[1]) > 1 else 1)
    return None if confidence > 1 else confidence if alarm else 1 - confidence
