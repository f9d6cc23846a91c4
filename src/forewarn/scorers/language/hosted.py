"""The `think` format for a chat model whose tokenizer we do not have."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from forewarn.base.files.storage import write_json
from forewarn.runs.schema import Versioned
from forewarn.scorers.base import Score
from forewarn.scorers.language.hosted_risk import stated_risk, token_risk
from forewarn.scorers.language.prompted import PromptedFormat
from forewarn.scorers.language.prompts import Limits, Prompt
from forewarn.scorers.language.think_scorer import ThinkScorer, reply_score

HOSTED, HOSTED_FILE = "hosted", "hosted.json"
# Some providers list no more.
_RIVALS = 5
_SOURCES = ("log-probabilities", "stated confidence", "answer")
_CONFIDENCE = ' End the object with "confidence": the chance that your answer is right, from 0 to 1.'

text_pieces = re.compile(r" ?[A-Za-z]{1,6}|[0-9]{1,2}|.", re.DOTALL).findall
"""Cuts text into pieces about the size of real tokens."""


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
