"""The auditor: live, step by step, or over a finished run in one pass."""

import hashlib
import uuid
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby, islice
from os import PathLike
from typing import Any

from forewarn.auditor.folder import FORMATS, Settings, read_settings, untrained_settings
from forewarn.auditor.judging import NO_SCORE, judge, stream_alarm, stream_risks
from forewarn.auditor.prompts import Limits, Prompt
from forewarn.auditor.stream import StreamFormat
from forewarn.auditor.verdicts import Audit, Verdict
from forewarn.errors import InputError
from forewarn.models import LanguageModel, ModelFailure
from forewarn.models.hub import weights_hash
from forewarn.runs import Run, Step, ToolCall
from forewarn.runs.files import located

ToolCalls = Sequence[ToolCall | Mapping[str, Any]]


class CalibrationWarning(UserWarning):
    """The false-alarm bound does not cover this traffic."""


class Auditor:
    def __init__(self, model: LanguageModel, settings: Settings, name: str = "") -> None:
        self.model, self.settings, self.name = model, settings, name
        self.format = settings.build_format(model.tokenizer)
        self._warned: set[str] = set()

    @classmethod
    def load(
        cls, model: str | PathLike[str], prompt_format: str | None = None, max_step_tokens: int | None = None
    ) -> "Auditor":
        """Load an auditor, or a plain language model as an untrained one, from a folder or the hub."""
        from forewarn.models.local import LocalModel

        name = str(model)
        if prompt_format not in (None, *FORMATS):
            raise InputError(f"no prompt format {prompt_format!r}; choose from {', '.join(FORMATS)}")
        settings = read_settings(name, prompt_format) or untrained_settings(name, prompt_format or "stream")
        if max_step_tokens is not None:
            with located("the cap on a step's tokens"):
                settings.limits = Limits.model_validate(
                    settings.limits.model_dump() | {"step": max_step_tokens}
                )
        return cls(LocalModel.load(name), settings, name)

    @cached_property
    def version(self) -> str:
        """Changes with the weights, the prompt or the threshold."""
        weights = weights_hash(self.name) if self.name else uuid.uuid4().hex
        return hashlib.sha256((weights + self.settings.model_dump_json()).encode()).hexdigest()[:12]

    def watch(self, task: str, *, source: str | None = None, reasons: bool = True) -> "Watch":
        """Start auditing a live run. `source` is compared with the calibration's."""
        self._warn_once(self.uncovered(source=source))
        return Watch(self, task, reasons)

    def audit(self, run: Run, *, reasons: bool = False) -> Audit:
        """What `watch` would have said of a finished run, up to its first alarm."""
        self._warn_once(self.uncovered(run.source or "unknown", len(run.steps), finished=True))
        if not run.steps:
            return Audit([], None, False, "the run has no step")
        if isinstance(self.format, StreamFormat):
            return self._one_pass(self.format, run, reasons)
        watch, verdicts = Watch(self, run.task, reasons), []
        for step in run.steps:
            verdicts.append(watch.add(step))
            if verdicts[-1].alarm:
                break
        alarm = next((verdict for verdict in verdicts if verdict.alarm), None)
        failure = next((verdict.reason for verdict in verdicts if verdict.status == "unjudged"), None)
        left_out = any(verdict.left_out for verdict in verdicts)
        return Audit([verdict.risk for verdict in verdicts], alarm, left_out, failure)

    def uncovered(self, source: str | None = None, step_count: int = 0, finished: bool = False) -> list[str]:
        """The ways in which a run is unlike the calibration's traffic."""
        held = self.settings.calibration
        if held is None:
            return []
        causes = {
            f"runs from {source!r}, only from {', '.join(held.sources)}": source not in (None, *held.sources),
            f"runs of more than {held.longest} steps": step_count > held.longest,
            f"runs of fewer than {held.shortest} steps": finished and step_count < held.shortest,
            "other token limits than the calibration's": held.limits != self.settings.limits,
        }
        return [cause for cause, applies in causes.items() if applies]

    def _warn_once(self, causes: list[str]) -> None:
        for cause in set(causes) - self._warned:
            self._warned.add(cause)
            message = f"The false-alarm bound does not cover {cause}. Run `forewarn calibrate` on such runs."
            warnings.warn(message, CalibrationWarning, stacklevel=3)

    def _one_pass(self, form: StreamFormat, run: Run, reasons: bool) -> Audit:
        session, agents = self.model.session(), [step.agent for step in run.steps]
        risks: list[float | None] = []
        alarm, left_out, failure = None, False, NO_SCORE
        for _, window in groupby(islice(form.walk(run), 1, None), key=lambda prompt: prompt.first_step):
            prompts = list(window)
            try:
                scored = stream_risks(session, form, prompts)
            except ModelFailure as error:
                scored, failure = [None] * len(prompts), f"the model failed: {error}"
            risks += scored
            left_out = left_out or prompts[-1].left_out
            for prompt, risk in zip(prompts, scored, strict=True):
                if alarm is None and risk is not None and risk > self.settings.threshold:
                    alarm = stream_alarm(session, form, prompt, agents, risk, reasons)
        return Audit(risks, alarm, left_out, failure if None in risks else None)


class Watch:
    """One live run. Use it from one thread at a time."""

    def __init__(self, auditor: Auditor, task: str, reasons: bool) -> None:
        if not isinstance(task, str):
            raise InputError(f"the task must be text, not {type(task).__name__}")
        self.session = auditor.model.session()
        self._auditor, self._reasons = auditor, reasons
        self._prompt = auditor.format.start(task)
        self._agents: list[str] = []

    def step(
        self, agent: str, content: str | None = "", tool_calls: ToolCalls = (), thought: str = ""
    ) -> Verdict:
        """Judge the next step and keep it."""
        return self.add(_as_step(agent, content, tool_calls, thought))

    def check(
        self, agent: str, content: str | None = "", tool_calls: ToolCalls = (), thought: str = ""
    ) -> Verdict:
        """Judge a candidate for the next step without keeping it."""
        return self._judge(_as_step(agent, content, tool_calls, thought))[1]

    def add(self, step: Step) -> Verdict:
        """Like `step`, for a step that is already in the run format."""
        self._prompt, verdict = self._judge(step)
        self._agents.append(step.agent)
        return verdict

    def _judge(self, step: Step) -> tuple[Prompt, Verdict]:
        auditor = self._auditor
        prompt = auditor.format.extend(self._prompt, step)
        auditor._warn_once(auditor.uncovered(step_count=prompt.step_count))
        agents = [*self._agents, step.agent]
        return prompt, judge(
            self.session, auditor.format, prompt, agents, auditor.settings.threshold, self._reasons
        )


def _as_step(agent: str, content: str | None, tool_calls: ToolCalls, thought: str) -> Step:
    with located("the step"):
        return Step.model_validate(
            {"agent": agent, "content": content, "tool_calls": tool_calls, "thought": thought}
        )
