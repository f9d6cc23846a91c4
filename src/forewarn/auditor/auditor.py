"""The auditor: it turns any scorer's risks into verdicts, live or over a finished run."""

import hashlib
import warnings
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import cast

from forewarn.auditor.calibration import CalibrationWarning, CoverageWarner
from forewarn.auditor.folder import DEFAULT_THRESHOLD, Settings
from forewarn.auditor.own_scorers import OwnScorer, as_scorer, has_method
from forewarn.auditor.scorer_loading import Options, open_scorer
from forewarn.auditor.traffic import NEW_PROMPT, NEW_TOOL, Traffic
from forewarn.auditor.verdicts import Audit, Verdict, verdict_for
from forewarn.auditor.watching import BaseWatch, Steps, checked_run
from forewarn.base.files.storage import located
from forewarn.models import LanguageModel, Session
from forewarn.models.served import HostedModel
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, GivenTools, as_read
from forewarn.runs.masking import masked_briefing, masked_steps
from forewarn.scorers import Score, Scorer
from forewarn.scorers.guarded import guarded, guarded_start, guarded_steps
from forewarn.scorers.language.prompts import PromptFormat
from forewarn.scorers.language.scorer import LanguageModelScorer, PromptReading


class Auditor:
    """Judges steps with a scorer and a threshold. `Auditor.load` opens a stored one."""

    def __init__(
        self, model: LanguageModel | HostedModel | OwnScorer, settings: Settings | None = None, name: str = ""
    ) -> None:
        """`model` is a scorer, an object with `score` or `judge`, or a language model to prompt."""
        settings = settings or Settings()
        is_model = isinstance(model, HostedModel) or hasattr(model, "tokenizer")
        if is_model and not (has_method(model, "score") or has_method(model, "judge")):
            self._scorer = settings.build_scorer(model, name)
        else:
            self._scorer = as_scorer(model)
            if self._scorer.kind != settings.scorer and settings.is_language_model:
                settings = settings.model_copy(update={"scorer": self._scorer.kind})
        self.settings = settings
        self.name = name if settings.is_language_model else name or type(model).__name__
        held = settings.calibration
        self._warn_once = CoverageWarner(held.title) if held else CoverageWarner()

    @classmethod
    def load(
        cls,
        model: str | PathLike[str],
        prompt_format: str | None = None,
        max_step_tokens: int | None = None,
        *,
        base_url: str | None = None,
        served_name: str | None = None,
        api_key: str | None = None,
        timeout: float = 120,
        template: str | None = None,
        max_context_tokens: int | None = None,
        max_answer_tokens: int | None = None,
    ) -> "Auditor":
        """Load an auditor, or a plain language model as an untrained one, from a folder or the hub.

        `file.py:Name` is a scorer of your own.
        With `base_url`, an OpenAI-compatible server runs the model. `template` is a prompt's text.
        """
        limits = {"step": max_step_tokens, "context": max_context_tokens, "answer": max_answer_tokens}
        options = Options(prompt_format, limits, template, base_url, served_name, api_key, timeout)
        scorer, settings, name = open_scorer(str(model), options)
        if settings.checks != settings.current_checks:
            warnings.warn(
                f"{model} was fitted to the checks of another version of Forewarn, so its false-alarm rate "
                "may have moved; learn or calibrate it again",
                CalibrationWarning,
                stacklevel=2,
            )
        return cls(scorer, settings, name)

    def with_settings(self, settings: Settings) -> "Auditor":
        """The same scorer under another threshold or calibration."""
        return Auditor(self.scorer, settings, self.name)

    @property
    def scorer(self) -> Scorer:
        return self._scorer

    @property
    def model(self) -> LanguageModel:
        """Only an auditor that prompts a language model has one."""
        return cast(LanguageModelScorer, self._scorer).model

    @property
    def format(self) -> PromptFormat:
        """Only an auditor that prompts a language model has one."""
        return cast(LanguageModelScorer, self._scorer).format

    @property
    def needs_calibration(self) -> bool:
        return self.scorer.graded and not self.scorer.decides and self.settings.calibration is None

    @cached_property
    def traffic(self) -> Traffic | None:
        """None if it is not calibrated, or was by a release that kept no note of its traffic."""
        settings = self.settings
        return settings.traffic.at(settings.threshold) if settings.calibration and settings.traffic else None

    @cached_property
    def version(self) -> str:
        """Changes with the scorer, its prompt or the threshold."""
        parts = (self.risk_version, self.settings.model_dump_json(exclude={"traffic"}))
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]

    @cached_property
    def risk_version(self) -> str:
        """Like `version`, but the same under every threshold."""
        undecided = self.settings.model_dump_json(exclude={"threshold", "calibration", "checks", "traffic"})
        parts = (self.scorer.version, undecided, self.settings.template, self.settings.current_checks)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]

    def judge(
        self,
        task: str,
        steps: Steps,
        *,
        source: str | None = None,
        reasons: bool = True,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> Verdict:
        """Judge the last step of a run so far. It needs no earlier call, and any thread may call it."""
        briefing = masked_briefing(Briefing.checked(task, system, tools))
        run = _as_scored(briefing, checked_run(task, steps))
        self._warn_once(self.uncovered(source, len(run.steps)) + self.changes(briefing, run.steps[-1:]))
        agents = [step.agent for step in run.steps]
        return self._verdict(guarded(self.scorer.score, run), self._threshold(briefing), agents, reasons)

    def watch(
        self,
        task: str,
        *,
        source: str | None = None,
        reasons: bool = True,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> "Watch":
        """Start auditing a live run. `source` is compared with the calibration's."""
        self._warn_once(self.uncovered(source=source))
        return Watch(self, task, reasons, system=system, tools=tools)

    def audit(self, run: Run, *, reasons: bool = False) -> Audit:
        """What `watch` would have said of a finished run, up to its first alarm."""
        with located("the run"):
            run = Run.model_validate(run)
        self._warn_once(self.uncovered(run.source or "unknown", len(run.steps), finished=True))
        if not run.steps:
            return Audit([], None, False, "the run has no step")
        risks: list[float | None] = []
        alarm, left_out, failure = None, False, None
        threshold = self._threshold(briefing := masked_briefing(Briefing.of(run)))
        self._warn_once(self.changes(briefing, run.steps))
        for score in guarded_steps(self.scorer, _as_scored(briefing, run.steps)):
            # A finished run can wait for the whole scorer, and a stored risk must be the whole scorer's.
            score = Score(None, score.fallback) if score.fallback else score
            risks.append(score.risk)
            left_out = left_out or score.steps_left_out > 0 or score.tokens_cut > 0
            if score.risk is None:
                failure = failure or score.reason
            elif alarm is None and self._alarms(score, threshold):
                agents = [step.agent for step in run.steps[: len(risks)]]
                alarm = self._verdict(score, threshold, agents, reasons)
                if self.scorer.stops_at_alarm:
                    break
        return Audit(risks, alarm, left_out, failure)

    def explain(self, run: Run, step: int, *, reasons: bool = False) -> Verdict | None:
        """The alarm for a step whose risk is known to raise one, or None if the scorer fails."""
        steps = run.steps[: step + 1]
        score = guarded(self.scorer.score, _as_scored(masked_briefing(Briefing.of(run)), steps))
        if score.risk is None:
            return None
        return verdict_for(score, True, [item.agent for item in steps], reasons)

    def uncovered(self, source: str | None = None, step_count: int = 0, finished: bool = False) -> list[str]:
        """The ways in which a run is unlike the calibration's traffic."""
        held = self.settings.calibration
        if held is None:
            return []
        causes = {
            f"runs from {source!r}, only from {', '.join(held.sources)}": source not in (None, *held.sources),
            f"runs of more than {held.longest} steps": step_count > held.longest,
            f"runs of fewer than {held.shortest} steps": finished and step_count < held.shortest,
            "other token limits than the calibration's": held.limits not in (None, self.settings.limits),
            "other code than the calibration's": held.code_version not in (None, self.settings.code_version),
        }
        return [cause for cause, applies in causes.items() if applies]

    def changes(self, briefing: Briefing, steps: Sequence[Step]) -> list[str]:
        """The ways in which the agent that took these steps is not the one that the auditor knows."""
        if not (traffic := self.traffic):
            return []
        names = dict.fromkeys(traffic.unknown_tools(steps, briefing.tools))
        tools = [f"the tool {name!a}, {NEW_TOOL}" for name in names]
        return tools + [NEW_PROMPT] * traffic.is_new(briefing.system)

    def _threshold(self, briefing: Briefing) -> float:
        held = self.settings.calibration
        if held and held.domains and not (briefing.tools or briefing.system):
            self._warn_once(["runs with no tools or system prompt, by which it would know their domain"])
        return self.settings.threshold_of(briefing) if self.scorer.graded else DEFAULT_THRESHOLD

    def _alarms(self, score: Score, threshold: float) -> bool:
        if score.risk is None:
            return False
        if score.fallback and (held := self.settings.calibration) and held.fallback_threshold is not None:
            threshold = held.fallback_threshold
        if score.alarm is not None and threshold == DEFAULT_THRESHOLD and not self.settings.calibration:
            return score.alarm
        return score.risk > threshold

    def _verdict(self, score: Score, threshold: float, agents: Sequence[str], reasons: bool) -> Verdict:
        alarm = self._alarms(score, threshold)
        return verdict_for(score, alarm, agents, reasons, alarm and self.scorer.turns.is_pressed)


Auditable = Auditor | OwnScorer


def as_auditor(given: Auditable) -> Auditor:
    """A scorer gets the default settings."""
    return given if isinstance(given, Auditor) else Auditor(given)


def _as_scored(briefing: Briefing, steps: Sequence[Step]) -> Run:
    """All that a scorer ever gets: what the agent saw."""
    return briefing.run([as_read(step) for step in masked_steps(steps)])


class Watch(BaseWatch):
    """One live run, with whatever its scorer keeps of it. Use it from one thread at a time."""

    def __init__(
        self,
        auditor: Auditor,
        task: str,
        reasons: bool,
        *,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> None:
        super().__init__(task, system, tools)
        self._auditor, self._reasons = auditor, reasons
        self._reading = guarded_start(auditor.scorer, self._briefing)
        self._threshold = auditor._threshold(self._briefing)
        self._agents: list[str] = []

    @property
    def session(self) -> Session:
        """Only a language model's watch has one. It holds the run's key-value cache."""
        return cast(PromptReading, self._reading).session

    def _judge(self, step: Step, keep: bool) -> Verdict:
        auditor = self._auditor
        changes = auditor.changes(self._briefing, [step])
        auditor._warn_once(auditor.uncovered(step_count=len(self._agents) + 1) + changes)
        score = guarded(self._reading.score, as_read(*masked_steps([step])), keep)
        # In place, since a copy would make each step cost more than the last.
        self._agents.append(step.agent)
        try:
            return auditor._verdict(score, self._threshold, self._agents, self._reasons)
        finally:
            if not keep:
                self._agents.pop()
