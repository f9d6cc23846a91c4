"""What makes a folder an auditor: its scorer, its threshold and its card."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from forewarn.auditor.traffic import Alarms, Traffic
from forewarn.base.errors import InputError
from forewarn.base.files.storage import copy_file, drafted, read_model, write_json, write_text
from forewarn.base.progress import log
from forewarn.checks.fingerprint import checks_fingerprint
from forewarn.models.hub import find_file
from forewarn.models.served import HostedModel
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing, marks_of
from forewarn.runs.schema import Record, Versioned
from forewarn.scorers import Scorer
from forewarn.scorers.base import Basis
from forewarn.scorers.cascade import CASCADE
from forewarn.scorers.language.hosted import HOSTED, HOSTED_FILE, HostedScorer, TextFormat
from forewarn.scorers.language.noting import Sign
from forewarn.scorers.language.prompted import PromptedFormat
from forewarn.scorers.language.prompts import FormatName, Limits, LineFormat, PromptFormat
from forewarn.scorers.language.scorer import LANGUAGE_MODEL
from forewarn.scorers.language.stream import StreamFormat, StreamScorer
from forewarn.scorers.language.think import ThinkFormat, ThinkScorer
from forewarn.scorers.learned.scorer import LEARNED, WEIGHTS_FILE

SETTINGS_FILE = "forewarn.json"
TRAINING_FILE = "run.json"
JUDGE_FORMAT = "judge"
FORMATS: dict[str, type[PromptFormat]] = {"stream": StreamFormat, "think": ThinkFormat}
DEFAULT_THRESHOLD = 0.5
_MODEL_FIELDS = set("prompt_format prompt_version limits base_model evidence signs explains basis".split())
_MODEL_FILES = (
    "*.safetensors",
    "*.safetensors.index.json",
    "*config.json",
    "tokenizer*",
    "*.jinja",
    "README.md",
    "fingerprint.json",
)
_CODE_FIELDS = {"code", "code_version"}

Promise = Literal["bound", "expected"]


class Domain(Record):
    """A domain with a threshold of its own."""

    threshold: float = Field(ge=0, le=1)
    tasks: int
    marks: list[str]
    """Those of `marks_of` that no other domain's runs had."""


class Calibration(Record):
    """How a threshold was set, and the traffic for which its promise holds."""

    far: float
    promise: Promise = "bound"
    confidence: float | None = None
    """Only a bound has one."""
    tasks: int
    runs: int
    tasks_above: int
    unjudged_runs: int
    sources: list[str]
    shortest: int
    longest: int
    limits: Limits | None = None
    code_version: str | None = None
    fallback_threshold: float | None = None
    """Keeps the same promise for a cascade's cheap stage alone."""
    domains: dict[str, Domain] = Field(default_factory=dict)
    step_budget: int | None = None
    """The limit on a run's steps that keeps the same promise, as a rival."""
    rates: list[dict[str, Any]] = Field(default_factory=list, repr=False)
    """For each rate that the same runs support, the threshold and those fields that depend on it."""

    def domain_of(self, briefing: Briefing) -> Domain | None:
        marks = marks_of(briefing) if self.domains else ()
        return next((own for mark in marks for own in self.domains.values() if mark in own.marks), None)

    @property
    def title(self) -> str:
        return "false-alarm bound" if self.promise == "bound" else "expected false-alarm rate"

    @property
    def statement(self) -> str:
        rate = f"{100 * self.far:g}%"
        claim = (
            f"FAR is at most {rate} ({self.confidence:.0%} confidence) on such runs. This is a bound."
            if self.promise == "bound"
            else f"The expected FAR is at most {rate} on such runs. "
            "This is an average over tasks, not a bound."
        )
        return claim + self.apart

    @property
    def apart(self) -> str:
        named = ", ".join(f"{name!r} ({own.threshold:.4g})" for name, own in self.domains.items())
        return named and f" Known by their tools or system prompt, these have their own threshold: {named}."


class ModelSettings(Versioned):
    """What every trained model's folder records."""

    prompt_format: str
    prompt_version: int = 1
    limits: Limits = Limits()
    base_model: str | None = None
    stages: list[str] = Field(default_factory=list)
    trained_on: list[str] = Field(default_factory=list)
    training_tasks: list[str] = Field(default_factory=list, repr=False)
    """A hash of each task of every stage, to keep them out of calibration and tests."""

    @abstractmethod
    def build_format(self, tokenizer: Any) -> LineFormat: ...

    @abstractmethod
    def card(self) -> str: ...

    def stored(self) -> dict[str, Any]:
        return self.model_dump()

    def facts(self) -> str:
        return f"""- Base model: {self.base_model}, whose licence applies to these weights
- Prompt format: `{self.prompt_format}`, version {self.prompt_version}
- Context: {self.limits.context} tokens
- Training stages: {", ".join(self.stages) or "none"}
- Training data: {", ".join(self.trained_on) or "none"}"""

    def check_prompt_version(self, model: str, known: int) -> None:
        if not 1 <= self.prompt_version <= known:
            raise InputError(
                f"{model} uses version {self.prompt_version} of the `{self.prompt_format}` prompt, "
                "which is unknown here; upgrade Forewarn"
            )


class Settings(ModelSettings):
    scorer: str = LANGUAGE_MODEL
    code: str | None = None
    """For a user's own scorer, `file.py:Name` or `module:Name`."""
    code_version: str | None = None
    prompt_format: FormatName = "stream"
    prompt_version: int = PromptFormat.version
    evidence: bool = False
    """Whether the prompt shows what the checks found."""
    signs: list[Sign] = Field(default_factory=list, repr=False)
    explains: bool = True
    """Whether the model writes an alarm's step and reason. If not, the checks' findings are the reason."""
    basis: Basis = "step"
    """The question that most of a language model's training asked."""
    checks: str | None = None
    """If the scorer reads the checks, their fingerprint when it was last trained or calibrated."""
    threshold: float = Field(DEFAULT_THRESHOLD, ge=0, le=1)
    calibration: Calibration | None = None
    traffic: Traffic | None = Field(None, repr=False)
    trees: str | None = Field(None, exclude=True)
    """The `trees_hash` of the folder when these settings were written."""
    prompted: bool = Field(False, exclude=True)
    """A general chat model that follows the `think` instruction, or `template`. Never stored."""
    template: str | None = Field(None, exclude=True)

    @property
    def is_language_model(self) -> bool:
        return self.scorer == LANGUAGE_MODEL

    @property
    def current_checks(self) -> str | None:
        """What `checks` would be now."""
        return (
            checks_fingerprint() if self.evidence or self.signs or self.scorer in (LEARNED, CASCADE) else None
        )

    @property
    def answers_yes_or_no(self) -> bool:
        """As far as the settings tell, before any model is loaded."""
        return self.is_language_model and self.prompt_format == "think"

    @property
    def promise(self) -> Promise:
        return self.calibration.promise if self.calibration else "bound"

    def threshold_of(self, briefing: Briefing) -> float:
        domain = self.calibration.domain_of(briefing) if self.calibration else None
        return domain.threshold if domain else self.threshold

    def with_alarms(self, runs: Iterable[tuple[Run, Sequence[float | None]]]) -> Alarms:
        """From runs with their risks."""
        limits = ((run, risks, self.threshold_of(Briefing.of(run))) for run, risks in runs)
        return [(run, [(risk or 0) > limit for risk in risks]) for run, risks, limit in limits]

    def held_out(self, runs: Sequence[Run]) -> list[Run]:
        trained = set(self.training_tasks)
        return [run for run in runs if trained.isdisjoint((run.task_hash, run.group_hash))]

    def build_format(self, tokenizer: Any) -> PromptFormat:
        if self.prompted:
            return PromptedFormat(tokenizer, self.limits, self.template)
        form = FORMATS[self.prompt_format](tokenizer, self.limits)
        form.version, form.evidence, form.signs = self.prompt_version, self.evidence, self.signs
        form.explains, form.basis = self.explains, self.basis
        return form

    def build_scorer(self, model: Any, name: str) -> Scorer:
        if isinstance(model, HostedModel):
            return HostedScorer(model, TextFormat(self.limits, self.template), name)
        form = self.build_format(model.tokenizer)
        if isinstance(form, StreamFormat):
            return StreamScorer(model, form, name)
        return ThinkScorer(model, form, name)

    def stored(self) -> dict[str, Any]:
        unused = (set() if self.is_language_model else _MODEL_FIELDS) | (set() if self.code else _CODE_FIELDS)
        return self.model_dump(exclude=unused)

    def facts(self) -> str:
        if self.is_language_model:
            return super().facts()
        if self.code:
            return f"- Scorer: the code in `{self.code}`, which loading this folder runs"
        if self.scorer == HOSTED:
            return f"- Scorer: the hosted model in `{HOSTED_FILE}`. Give its server as `--base-url`"
        return f"- Scorer: `{self.scorer}`\n- Training data: {', '.join(self.trained_on) or 'none'}"

    def card(self) -> str:
        promise = "It is not calibrated, so its false-alarm rate is unknown. Run `forewarn calibrate`."
        if held := self.calibration:
            share = f"{100 * held.far:g}% of successful runs get an alarm"
            claim = (
                f"At most {share}, with {held.confidence:.0%} confidence"
                if held.promise == "bound"
                else f"On average, with each task weighing the same, at most {share}"
            )
            promise = (
                f"{claim}, as calibrated on {held.tasks} tasks from {', '.join(held.sources)}, of "
                f"{held.shortest} to {held.longest} steps. The {held.title} holds only for traffic like that."
            ) + held.apart
        on_vllm = """ To run it on vLLM, start the command that
`forewarn export` prints, and add `--base-url`. Its prompts must be sent as token ids, which Forewarn does."""
        return f"""---
tags: [forewarn, auditor]
---

# Forewarn auditor

It reads a multi-agent run step by step and names the decisive error. Load it with
`forewarn.Auditor.load`; it is not a chat model.

{self.facts()}
- Alarm threshold: risk above {self.threshold:.6g}

{promise}

## Serving

`forewarn serve --model FOLDER` runs it in one process.{on_vllm if self.is_language_model else ""}
"""


class _Kind(Record):
    prompt_format: str = "stream"


def settings_file(model: str) -> Path | None:
    """None for a plain language model."""
    if not (path := find_file(model, SETTINGS_FILE)) and Path(model, TRAINING_FILE).is_file():
        if Path(model, "auditor", SETTINGS_FILE).is_file():
            raise InputError(f"{model} is a whole training run; give {Path(model, 'auditor')}")
        raise InputError(f"{model} holds no finished model; finish it with --resume, or give a checkpoint")
    if not path and Path(model).is_dir() and _was_trained_here(Path(model)):
        raise InputError(
            f"{model} has no {SETTINGS_FILE}, so it is unfinished or partly copied; "
            "restore that file, or give another checkpoint"
        )
    return path


def _was_trained_here(folder: Path) -> bool:
    card, folder = folder / "README.md", folder.resolve()
    is_checkpoint = folder.name.startswith("checkpoint-") and (folder.parent / TRAINING_FILE).is_file()
    text = card.read_bytes() if card.is_file() else b""
    return is_checkpoint or b"tags: [forewarn, " in text or b"tags:\n- forewarn\n" in text


def is_judge(path: Path) -> bool:
    return read_model(path, _Kind).prompt_format == JUDGE_FORMAT


def read_settings(model: str, prompt_format: str | None = None) -> Settings | None:
    """None for a plain language model. Asking for another format than the auditor's is an error."""
    if not (path := settings_file(model)):
        return None
    if is_judge(path):
        raise InputError(f"{model} is a judge of debates, not an auditor; use it with `forewarn route`")
    settings = read_model(path, Settings)
    if not settings.is_language_model:
        if prompt_format is not None:
            raise InputError(
                f"{model} has a `{settings.scorer}` scorer and no `{prompt_format}` prompt; "
                "give a language model"
            )
        return settings
    if prompt_format not in (None, settings.prompt_format):
        raise InputError(
            f"{model} was trained for the `{settings.prompt_format}` format, not "
            f"`{prompt_format}`; use that format"
        )
    settings.check_prompt_version(model, FORMATS[settings.prompt_format].version)
    return settings


def untrained_settings(model: str, prompt_format: str, server_context: int | None = None) -> Settings:
    from forewarn.models.loading import context_size, load_config

    context = min(context_size(load_config(model)), server_context or 8192, 8192)
    limits = (
        Limits(context=context, answer=min(512, context // 4))
        if prompt_format == "think"
        else Limits(context=context)
    )
    fields = {"prompt_format": prompt_format, "limits": limits, "prompted": prompt_format == "think"}
    return Settings.model_validate(fields | {"base_model": model})


def trees_hash(folder: Path) -> str | None:
    """Tells a folder that is half replaced from a whole one."""
    path = folder / WEIGHTS_FILE
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else None


def _write_json(folder: Path, settings: ModelSettings) -> None:
    trees = trees_hash(folder)
    write_json(folder / SETTINGS_FILE, settings.stored() | ({"trees": trees} if trees else {}))


def write_settings(folder: Path, settings: ModelSettings) -> None:
    """The settings go last, because they mark the folder as complete."""
    write_text(folder / "README.md", settings.card())
    _write_json(folder, settings)


def update_settings(folder: Path, before: ModelSettings, after: ModelSettings) -> None:
    """The card may have been edited, so only its lines that state the old settings are replaced."""
    if not (card := folder / "README.md").is_file():
        return write_settings(folder, after)
    old, new = before.card().splitlines(), after.card().splitlines()
    text = card.read_bytes()
    for kind, start, end, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "replace":
            stale, fresh = ("\n".join(lines).encode() for lines in (old[start:end], new[first:last]))
            if stale not in text:
                log.warning(f"warning: {card} was edited, so it is kept; it should now say: {fresh.decode()}")
            text = text.replace(stale, fresh)
    with drafted(card) as draft:
        draft.write_bytes(text)
    _write_json(folder, after)


def copy_model_files(source: Path, folder: Path, finish: bool = True) -> None:
    """The settings go last, because they mark the folder as complete. Without `finish` they are left out."""
    folder.mkdir(exist_ok=True)
    for pattern in (*_MODEL_FILES, SETTINGS_FILE) if finish else _MODEL_FILES:
        for path in source.glob(pattern):
            copy_file(path, folder / path.name)
