"""The `think` format for a chat model whose tokenizer we do not have, and a graded risk from its reply."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from forewarn.base.files.storage import write_json
from forewarn.models.forms import json_objects
from forewarn.runs.schema import Versioned
from forewarn.scorers.base import Score
from forewarn.scorers.language.prompted import PromptedFormat
from forewarn.scorers.language.prompts import Limits, Prompt
from forewarn.scorers.language.think import ThinkScorer, reply_score

_KEY = re.compile(r'"answer"\s*:')
_STATED_CONFIDENCE = re.compile(r"([0-9]*\.?[0-9]+)\s*(%?)")
HOSTED, HOSTED_FILE = "hosted", "hosted.json"
# Some providers list no more.
_RIVALS = 5
_SOURCES = ("log-probabilities", "stated confidence", "answer")
_CONFIDENCE = ' End the object with "confidence": the chance that your answer is right, from 0 to 1.'

text_pieces = re.compile(r" ?[A-Za-z]{1,6}|[0-9]{1,2}|.", re.DOTALL).findall
"""Cuts text into pieces about the size of real tokens."""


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
    if not (stated := _STATED_CONFIDENCE.fullmatch(str(fields.get("confidence")).strip())):
        return None
    confidence = float(stated[1]) / (100 if stated[2] or float(stated[1]) > 1 else 1)
    return None if confidence > 1 else confidence if alarm else 1 - confidence


class HostedSetup(Versioned):
    """What a hosted model's calibration holds for."""

    model: str
    limits: Limits
    template: str | None = None
    risk_from: str | None = None
    """Which of `_SOURCES` gave most of the calibration's risks. They are on different scales."""


class TextFormat(PromptedFormat):
    """Its limits count pieces of text, and its prompts hold those pieces in place of token ids."""

    instruction = PromptedFormat.instruction + _CONFIDENCE

    def __init__(self, limits: Limits, template: str | None = None) -> None:
        super().__init__(None, limits, template)

    def _special_tokens(self) -> set[str]:
        # Most chat models' special tokens open like this.
        return {"<|"}

    def encode(self, text: str, special_tokens: bool = False) -> list[Any]:
        return text_pieces(text.encode("utf-8", "replace").decode())

    def decode(self, ids: Sequence[Any]) -> str:
        return "".join(ids)

    def prompt_ids(self, prompt: Prompt) -> list[Any]:
        return self.encode(json.dumps(self.messages(prompt), ensure_ascii=False))


class HostedScorer(ThinkScorer):
    """Until it is calibrated, the model's own answer decides, whatever the risk."""

    format: TextFormat
    graded = True
    decides = True
    risk_from: str | None = None

    @cached_property
    def _sources(self) -> Counter[str]:
        return Counter()

    def _ask(self, session: Any, prompt: Prompt) -> Score:
        form = self.format
        reply = session.reply(form.messages(prompt), form.limits.answer, logprobs=True, top_logprobs=_RIVALS)
        score = reply_score(form, prompt, form.encode(reply.text))
        if score.risk is None:
            return score
        alarm = bool(score.risk)
        risks = (token_risk(reply.logprobs), stated_risk(reply.text, alarm), score.risk)
        known = {source: risk for source, risk in zip(_SOURCES, risks, strict=True) if risk is not None}
        self._sources[source := self.risk_from or next(iter(known))] += 1
        if source not in known:
            return replace(score, risk=None, reason=f"the reply has no {source}, which the calibration had")
        return replace(score, risk=known[source], alarm=alarm)

    @cached_property
    def version(self) -> str:
        template = hashlib.sha256(ascii(self.format.template).encode()).hexdigest()[:16]
        return f"{super().version} graded {template}"

    def save(self, folder: Path) -> None:
        """Neither the address nor the key is kept: a folder must not decide where a key is sent."""
        usual = max(self._sources, key=self._sources.__getitem__, default=None)
        kept = HostedSetup(
            model=self.name,
            limits=self.format.limits,
            template=self.format.template,
            risk_from=self.risk_from or usual,
        )
        write_json(folder / HOSTED_FILE, kept.model_dump())
