"""What the scorers that prompt a language model share."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from cachetools import LRUCache

from forewarn.checks.pool import RunnerPool
from forewarn.checks.runner import CheckRunner
from forewarn.models import LanguageModel, ModelFailure, Session, Usage
from forewarn.models.hub import file_stamps, model_hash
from forewarn.models.served import HostedModel, ServedModel
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, prefix_keys
from forewarn.scorers.base import Score, Scorer, unversioned
from forewarn.scorers.language.answers import Answer
from forewarn.scorers.language.noting import grounded, noted
from forewarn.scorers.language.prompts import Prompt, PromptFormat
from forewarn.scorers.turns import Turns

_PROMPTS_KEPT = 512
if TYPE_CHECKING:
    from forewarn.models.prefix_cache import PrefixCache

LANGUAGE_MODEL = "language-model"
MODEL_FAILED = "the model failed"
# A pass over no new token still costs about as much as this many.
_CALL_TOKENS = 16

Format = TypeVar("Format", bound=PromptFormat)


def opening_prompt(form: PromptFormat, briefing: Briefing) -> Prompt:
    """The prompt before any step. Live, stateless and one-pass scoring all start here."""
    return form.start(briefing.task, briefing.system, briefing.tools)


class PromptCache:
    def __init__(self, form: PromptFormat) -> None:
        self._form, self._runners = form, RunnerPool()
        self._prompts = LRUCache[int, Prompt](_PROMPTS_KEPT)
        self._lock = threading.Lock()

    def prompt(self, briefing: Briefing, steps: Sequence[Step]) -> Prompt:
        keys = prefix_keys(briefing, steps)
        with self._lock:
            known = next((self._prompts[key] for key in reversed(keys) if key in self._prompts), None)
        prompt = known or opening_prompt(self._form, briefing)
        new = steps[prompt.step_count :]
        if new and self._form.reads_checks:
            findings = self._runners.findings(briefing, steps, prompt.step_count)
            new = [noted(step, found, self._form.signs) for step, found in zip(new, findings, strict=True)]
        for step in new:
            prompt = self._form.extend(prompt, step)
        with self._lock:
            self._prompts[keys[-1]] = prompt
        return prompt


class LanguageModelScorer(Scorer, Generic[Format]):
    kind = LANGUAGE_MODEL
    takes_turns = True

    def __init__(self, model: LanguageModel | HostedModel, form: Format, name: str = "") -> None:
        """`name` is the folder or hub name of the weights."""
        # A hosted model's scorer asks its session for whole replies, and never for tokens.
        self.model, self.format, self.name = cast(LanguageModel, model), form, name
        self._prompts, self._client = PromptCache(form), getattr(model, "client", None)
        self._files = file_stamps(name) if name else None
        # Not a cached property, which several first calls could each build.
        self.turns = Turns(self.calls_at_once, independent=isinstance(model, HostedModel))

    @abstractmethod
    def _ask(self, session: Session, prompt: Prompt) -> Score:
        """May raise ModelFailure."""

    def score_prompt(self, session: Session, prompt: Prompt) -> Score:
        try:
            return self._ask(session, prompt)
        except ModelFailure as failure:
            return prompt_score(prompt, len(self.format.prompt_ids(prompt)), None, model_failed(failure))

    def score(self, run: Run) -> Score:
        prompt = self._prompts.prompt(Briefing.of(run), run.steps)
        lines = [prompt.preface.ids + prompt.task.ids + prompt.note.ids, *(line.ids for line in prompt.lines)]
        with self.turns.take(((ids, len(ids)) for ids in lines), _CALL_TOKENS):
            score = self.score_prompt(self.model.shared_session(), prompt)
        return replace(score, explain=partial(self._explained, score.explain)) if score.explain else score

    def _explained(self, explain: Callable[[bool], Score], reasons: bool) -> Score:
        with self.turns.take_next():
            return explain(reasons)

    def start(self, briefing: Briefing) -> "PromptReading":
        return PromptReading(self, briefing)

    @cached_property
    def version(self) -> str:
        # Files that changed after loading are not the weights in memory.
        if not self.name or file_stamps(self.name) != self._files:
            return unversioned()
        form = self.format
        return f"{model_hash(self.name)} {type(form).__name__} {form.version} {form.evidence} {form.limits}"

    @property
    def usage(self) -> Usage:
        return self.model.usage

    def check_health(self) -> None:
        self.model.check_health()

    @property
    def calls_at_once(self) -> int:
        return self._client.concurrency if self._client else 1

    @property
    def prefix_cache(self) -> "PrefixCache | None":
        return getattr(self.model, "prefix_cache", None)

    @property
    def server(self) -> str | None:
        if isinstance(self.model, ServedModel | HostedModel):
            return f"{self.model.client.base_url} {self.model.name}"
        return self._client.base_url if self._client else None

    @property
    def reuses_risks(self) -> bool:
        # An engine can be restarted on other weights.
        return super().reuses_risks and not isinstance(self.model, ServedModel)


class PromptReading:
    """One live run, with its own key-value cache."""

    def __init__(self, scorer: LanguageModelScorer, briefing: Briefing) -> None:
        self.session = scorer.model.session()
        self._scorer, self._prompt = scorer, opening_prompt(scorer.format, briefing)
        self._runner = CheckRunner(briefing) if scorer.format.reads_checks else None

    def score(self, step: Step, keep: bool) -> Score:
        return self._scorer.score_prompt(self.session, self.read(step, keep))

    def read(self, step: Step, keep: bool) -> Prompt:
        shown = noted(step, self._runner.check(step), self._scorer.format.signs) if self._runner else step
        prompt = self._scorer.format.extend(self._prompt, shown)
        if keep:
            self._prompt = prompt
            if self._runner:
                self._runner.keep(step)
        return prompt


def model_failed(failure: ModelFailure) -> str:
    return f"{MODEL_FAILED}: {failure}"


def prompt_score(prompt: Prompt, size: int, risk: float | None, reason: str = "") -> Score:
    """With what the prompt, of `size` tokens, left out."""
    evidence = prompt.lines[-1].evidence if prompt.lines else ()
    return Score(risk, reason, None, evidence, prompt.first_step, prompt.tokens_cut, size)


def checked_reason(form: PromptFormat, prompt: Prompt, answer: Answer) -> str:
    place = answer.step - prompt.first_step
    evidence = prompt.lines[place].evidence if place >= 0 else ()
    return grounded(answer.reason, form.decode(prompt.body), evidence, answer.step)
