"""The judge: a trained one, or any chat model with a prompt."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from forewarn.auditor.serving import connecting, find_served, served_model
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.labelling.rendering import RECORD_NOTE
from forewarn.models import LanguageModel, ModelFailure, Usage
from forewarn.models.chat import ChatModel
from forewarn.models.client import Client
from forewarn.models.hub import ADAPTER_FILE, find_file
from forewarn.router.config import JudgeConfig
from forewarn.router.counting import COUNT, Count
from forewarn.router.debates import Cost, RiskReply, Round, Ruling, cited, evidence_for, reply_schema
from forewarn.router.judge_folder import JudgeSettings, read_judge_settings
from forewarn.router.judge_format import transcript
from forewarn.router.scenes import RISK_GUIDE, RISKS, Scene
from forewarn.scorers.language.hosted import TextFormat
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.language.stream import NO_SCORE

_PROMPT = """Two colleagues are debating the risk of a driving scene. {guide} A cited box comes with \
its seconds to collision, if they were measured. {note}

{debate}
Judge by the cited boxes, not by how sure anyone sounds, and add no evidence of your own. Reply with a JSON \
object. Under "risk" give Low, Medium or High, under "boxes" list the cited boxes that show it, and under \
"sufficient" give true if the evidence settles the risk, or false if another round is needed."""
_IN_WORDS = 2
"""The last version of the prompt that has no codes, and whose answers name boxes."""
_PROMPTED_LIMITS = Limits(context=3072, step=256, answer=256)


class Judge(Protocol):
    threshold: float

    def rule(self, scene: Scene, rounds: Sequence[Round]) -> Ruling:
        """A ruling on the rounds so far. It may raise ModelFailure."""


class TrainedJudge:
    def __init__(self, model: LanguageModel, settings: JudgeSettings, price: float = 1) -> None:
        self.model, self.settings, self.price, self.threshold = model, settings, price, settings.threshold
        self.format = settings.build_format(model.tokenizer)
        self.reverse = False
        """Reads each round's assessments in the other order, to measure how much the order matters."""

    def rule(self, scene: Scene, rounds: Sequence[Round]) -> Ruling:
        form, session, started = self.format, self.model.shared_session(), time.perf_counter()
        prompt = form.prompts(transcript(scene, rounds, self.reverse, self.settings.prompt_version))[-1]
        ids, answer, chances = form.prompt_ids(prompt), list[int](), list[float]()
        for options in (form.risk_tokens, form.sufficiency_tokens):
            (scores,) = session.logits(ids + answer, [len(ids + answer) - 1], options)
            if not all(map(math.isfinite, scores)):
                raise ModelFailure(NO_SCORE)
            weights = [math.exp(score - max(scores)) for score in scores]
            chances.append(weights[0] / sum(weights))
            answer.append(options[scores.index(max(scores))])
        risk = RISKS[form.risk_tokens.index(answer[0])]
        sufficient = answer[1] == form.sufficiency_tokens[True]
        writes = self.settings.prompt_version <= _IN_WORDS
        if sufficient and writes:
            answer += session.generate(
                ids + answer, form.limits.answer - 2, lambda more: more[-1] in form.end_tokens
            )
        return Ruling(
            status="sufficient" if sufficient else "insufficient",
            risk=risk,
            boxes=form.named_boxes(answer[2:]) if writes else evidence_for(risk, scene, rounds),
            low_chance=chances[0],
            left_out=prompt.left_out,
            cost=Cost.of(Usage(1, len(ids), 0, len(answer), time.perf_counter() - started), self.price),
        )


class _Said(RiskReply):
    sufficient: bool


class PromptedJudge:
    threshold = 0.0

    def __init__(self, model: ChatModel, price: float = 1, limits: Limits = _PROMPTED_LIMITS) -> None:
        self.model, self.price, self._window = model, price, TextFormat(limits)

    def rule(self, scene: Scene, rounds: Sequence[Round]) -> Ruling:
        run, window = transcript(scene, rounds, version=_IN_WORDS), self._window
        prompt = window.prompt_for(run, len(run.steps))
        text = _PROMPT.format(guide=RISK_GUIDE, note=RECORD_NOTE, debate=window.decode(prompt.body))
        schema = reply_schema(cited(rounds), sufficient={"type": "boolean"})
        said, reply = self.model.fill(text, _Said, window.limits.answer, schema)
        cost = Cost.of(reply.usage, self.price)
        if said is None:
            return Ruling(status="unjudged", reason="the judge's reply could not be read", cost=cost)
        return Ruling(
            status="sufficient" if said.sufficient else "insufficient",
            risk=said.risk,
            boxes=said.boxes,
            left_out=prompt.left_out,
            cost=cost,
        )


def load_judge(config: JudgeConfig, timeout: float = 120, cache: Path | None = None) -> Judge:
    """A folder that `forewarn train judge` made is a trained judge. Any other model is prompted."""
    if (name := config.model) == COUNT and not Path(name).is_dir():
        return Count()
    if config.base_url is None:
        if config.served_name:
            raise InputError("a served name needs the server's address; add judge.base_url")
        if settings := read_judge_settings(name):
            from forewarn.models.local import LocalModel

            return TrainedJudge(LocalModel.load(name), settings, config.price)
    else:
        with connecting():
            listing = find_served(
                name, config.served_name, client := Client(config.base_url, timeout=timeout)
            )
            name, source = listing.name, listing.source or ""
            if listing.reachable and (settings := read_judge_settings(source)):
                return TrainedJudge(served_model(listing, source, settings, client), settings, config.price)
        # Beside a served name, the model stands for that one's files.
        names_files = config.served_name and config.model not in (name, listing.root)
        if names_files and not any(find_file(config.model, file) for file in ("config.json", ADAPTER_FILE)):
            raise InputError(
                f"{config.model} is no model's folder or Hugging Face name; give a copy of the judge that is "
                f"served as {name}, or give {name} itself to judge by a prompt"
            )
        if source and not listing.reachable:
            log.warning(
                f"warning: if {name} is a trained judge, give a copy of its folder and judge.served_name"
            )
    log.info(f"{name} judges by a prompt, with no calibrated limit")
    (model := ChatModel(name, config.base_url, cache, timeout=timeout)).load()
    return PromptedJudge(model, config.price)
