"""Benchmarks of a live audit's time and tokens: against the published procedure, and as a run grows."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import psutil

from forewarn.auditor import Auditor
from forewarn.auditor.watching import checked_run
from forewarn.base.errors import InputError
from forewarn.base.progress import Progress
from forewarn.models import ModelFailure, Session, Usage
from forewarn.models.served import ServedModel
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.runs.summary import agents_steps
from forewarn.scorers.language.scorer import MODEL_FAILED, PromptCache
from forewarn.scorers.language.stream import StreamScorer
from forewarn.scorers.language.think import ThinkFormat

BASELINE_TOKENS = 128
_LONG_RUN_REPEATS = 10
_WARM_UP = Run(id="warm-up", task="Add 2 and 3.", steps=[Step(agent="solver", content="2 + 3 is 5.")] * 2)


class _Meter:
    def __init__(self, auditor: Auditor, progress: Progress | None = None) -> None:
        self.seconds: list[float] = []
        self.usage = Usage()
        self.resident_bytes = 0
        self._model, self._progress = auditor.model, progress

    @contextmanager
    def step(self) -> Iterator[None]:
        before, started = self._model.usage, time.perf_counter()
        try:
            yield
        except ModelFailure as failure:
            raise InputError(f"the model failed, so there is no figure: {failure}") from None
        self.seconds.append(time.perf_counter() - started)
        self.usage += self._model.usage - before
        self.resident_bytes = max(self.resident_bytes, psutil.Process().memory_info().rss)
        if self._progress:
            self._progress.update(len(self.seconds))

    @property
    def tokens(self) -> int:
        return self.usage.uncached_tokens + self.usage.generated_tokens

    def summary(self) -> dict[str, float]:
        return {
            "count": len(self.seconds),
            "seconds": round(sum(self.seconds), 3),
            "median_seconds": round(float(np.median(self.seconds)), 4),
            "p95_seconds": round(float(np.percentile(self.seconds, 95)), 4),
            "uncached_tokens": self.usage.uncached_tokens,
            "cached_tokens": self.usage.cached_tokens,
            "generated_tokens": self.usage.generated_tokens,
        }


def _stream_scorer(auditor: Auditor) -> StreamScorer:
    if not isinstance(auditor.scorer, StreamScorer):
        raise InputError(
            "the benchmark times a language model in the `stream` format; give a model that uses it"
        )
    return auditor.scorer


def _cold_session(auditor: Auditor, stateless: bool = False) -> Session:
    model = auditor.model
    if isinstance(model, ServedModel):
        return ServedModel(model.client, model.name, model.tokenizer, salt=uuid.uuid4().hex)
    if stateless and (shared := auditor.scorer.prefix_cache):
        return shared.emptied()
    return model.session()


def _ends(run: Run) -> list[int]:
    """The run's length at each agent's step. Both sides judge only those, so that their medians compare."""
    return [step + 1 for step in agents_steps(run)]


def _walk(
    auditor: Auditor, run: Run, stateless: bool, steps: _Meter, alarms: _Meter | None = None
) -> int | None:
    """Scores a run as a live audit does. Returns the tokens of one pass, if the run fits the context."""
    scorer, session, briefing = _stream_scorer(auditor), _cold_session(auditor, stateless), Briefing.of(run)
    reading, prompts, ends = scorer.start(briefing), PromptCache(scorer.format), _ends(run)
    for start, end in pairwise([0, *ends]):
        with steps.step():
            if stateless:
                prompt = prompts.prompt(briefing, checked_run(run.task, run.steps[:end]))
            else:
                *_, prompt = (reading.read(step, keep=True) for step in run.steps[start:end])
            if (score := scorer.score_prompt(session, prompt)).risk is None:
                raise ModelFailure(score.reason.removeprefix(f"{MODEL_FAILED}: "))
        if alarms and score.explain and (score.risk > auditor.settings.threshold or end == ends[-1]):
            with alarms.step():
                calls = auditor.model.usage.calls
                score.explain(True)
                if auditor.model.usage.calls == calls:
                    raise ModelFailure("it gave no explanation")
            alarms = None
    return None if prompt.first_step else score.prompt_tokens


def _walk_published(auditor: Auditor, form: ThinkFormat, run: Run, steps: _Meter) -> None:
    session, prompts = _cold_session(auditor), list(form.walk(run))
    for end in _ends(run):
        with steps.step():
            session.generate(form.prompt_ids(prompts[end]), BASELINE_TOKENS, lambda answer: False)


def bench(auditor: Auditor, runs: Sequence[Run], stateless: bool = False) -> dict[str, Any]:
    """Times Forewarn and the baseline on each run in turn, from a cold cache, so drift affects both."""
    limits = _stream_scorer(auditor).format.limits
    published = ThinkFormat(auditor.model.tokenizer, limits.model_copy(update={"answer": BASELINE_TOKENS}))
    _walk(auditor, _WARM_UP, stateless, _Meter(auditor), _Meter(auditor))
    total = sum(len(_ends(run)) for run in runs)
    ours, alarms, baseline = _Meter(auditor), _Meter(auditor), _Meter(auditor, Progress("bench", total))
    encoded = one_pass = fitting = 0
    for run in runs:
        before = ours.usage.uncached_tokens
        if size := _walk(auditor, run, stateless, ours, alarms):
            encoded += ours.usage.uncached_tokens - before
            one_pass, fitting = one_pass + size, fitting + 1
        _walk_published(auditor, published, run, baseline)
    served, notes = isinstance(auditor.model, ServedModel), []
    if served and not ours.usage.cached_tokens:
        notes.append(
            "The server reported no cached token, so token counts may be too high. "
            "vLLM needs --enable-prompt-tokens-details."
        )
    if baseline.usage.generated_tokens != BASELINE_TOKENS * total:
        notes.append(f"The server did not generate {BASELINE_TOKENS} tokens at each of the baseline's steps.")
    return {
        "speedup": round(sum(baseline.seconds) / sum(ours.seconds), 2),
        "median_speedup": round(float(np.median(baseline.seconds) / np.median(ours.seconds)), 2),
        "token_ratio": round(baseline.tokens / ours.tokens, 2) if ours.tokens else None,
        "one_pass_ratio": round(encoded / one_pass, 3) if one_pass else None,
        "model_share": round(ours.usage.model_seconds / sum(ours.seconds), 4),
        "runs": len(runs),
        "runs_that_fit": fitting,
        "steps": total,
        "forewarn": ours.summary(),
        "baseline": baseline.summary(),
        "explaining": alarms.summary() if alarms.seconds else None,
        "engine": "server" if served else "in process",
        "limits": limits.model_dump(),
        "notes": notes,
    }


def growth(auditor: Auditor, run: Run, stateless: bool = False) -> dict[str, Any]:
    """The long run repeats the steps under new numbers, so no cache has seen them."""
    _stream_scorer(auditor)
    _walk(auditor, _WARM_UP, stateless, _Meter(auditor))
    longer = run.model_copy(update={"steps": run.steps * _LONG_RUN_REPEATS})
    short, long = _Meter(auditor), _Meter(auditor, Progress("long run", len(_ends(longer))))
    fits = _walk(auditor, run, stateless, short)
    _walk(auditor, longer, stateless, long)
    note = "The short run fits the context. Past it a token is read about twice, and the cache is full."
    return {
        "time_ratio": round(sum(long.seconds) / sum(short.seconds), 2),
        "memory_ratio": round(long.resident_bytes / short.resident_bytes, 3),
        "model_share": round(long.usage.model_seconds / sum(long.seconds), 4),
        "short": short.summary() | {"resident_mb": round(short.resident_bytes / 1e6)},
        "long": long.summary() | {"resident_mb": round(long.resident_bytes / 1e6)},
        "notes": [note] if fits else [],
    }
