"""What makes a model folder an auditor: its prompt format, its threshold and its card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from forewarn.auditor.prompted import PromptedFormat
from forewarn.auditor.prompts import FormatName, Limits, PromptFormat
from forewarn.auditor.stream import StreamFormat
from forewarn.auditor.think import ThinkFormat
from forewarn.errors import InputError
from forewarn.models.hub import find_file
from forewarn.runs import Run
from forewarn.runs.files import read_model, write_json, write_text
from forewarn.runs.schema import Record, Versioned

SETTINGS_FILE = "forewarn.json"
TRAINING_FILE = "run.json"
FORMATS: dict[str, type[PromptFormat]] = {"stream": StreamFormat, "think": ThinkFormat}


class Calibration(Record):
    """How a threshold was set, and the traffic for which its bound holds."""

    far: float
    confidence: float
    tasks: int
    runs: int
    tasks_above: int
    unjudged_runs: int
    sources: list[str]
    shortest: int
    longest: int
    limits: Limits


class Settings(Versioned):
    prompt_format: FormatName = "stream"
    prompt_version: int = 1
    limits: Limits = Limits()
    threshold: float = Field(0.5, ge=0, le=1)
    calibration: Calibration | None = None
    base_model: str | None = None
    stages: list[str] = Field(default_factory=list)
    trained_on: list[str] = Field(default_factory=list)
    training_tasks: list[str] = Field(default_factory=list, repr=False)
    """A hash of each task of every stage, to keep them out of calibration and tests."""
    prompted: bool = Field(False, exclude=True)
    """A general chat model that follows the `think` instruction, or `template`. Never stored."""
    template: str | None = Field(None, exclude=True)

    @property
    def needs_calibration(self) -> bool:
        return self.prompt_format == "stream" and self.calibration is None

    def held_out(self, runs: Sequence[Run]) -> list[Run]:
        trained = set(self.training_tasks)
        return [run for run in runs if run.task_hash not in trained]

    def build_format(self, tokenizer: Any) -> PromptFormat:
        if self.prompted:
            return PromptedFormat(tokenizer, self.limits, self.template)
        return FORMATS[self.prompt_format](tokenizer, self.limits)


def read_settings(model: str, prompt_format: str | None = None) -> Settings | None:
    """None for a plain language model. Asking for another format than the auditor's is an error."""
    if not (path := find_file(model, SETTINGS_FILE)):
        if Path(model, TRAINING_FILE).is_file():
            raise InputError(
                f"{model} holds no finished model; finish it with --resume, or give a checkpoint"
            )
        return None
    settings = read_model(path, Settings)
    if prompt_format not in (None, settings.prompt_format):
        raise InputError(
            f"{model} was trained for the `{settings.prompt_format}` format, not "
            f"`{prompt_format}`; use that format"
        )
    if settings.prompt_version != FORMATS[settings.prompt_format].version:
        raise InputError(
            f"{model} uses version {settings.prompt_version} of the `{settings.prompt_format}` prompt, "
            "which is unknown here; upgrade Forewarn"
        )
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


def write_settings(folder: Path, settings: Settings) -> None:
    """The settings go last, because they mark the folder as complete."""
    write_text(folder / "README.md", model_card(settings))
    write_json(folder / SETTINGS_FILE, settings.model_dump())


def model_card(settings: Settings) -> str:
    bound = "It is not calibrated, so its false-alarm rate is unknown. Run `forewarn calibrate`."
    if held := settings.calibration:
        bound = (
            f"At most {100 * held.far:g}% of successful runs get an alarm, with "
            f"{held.confidence:.0%} confidence, "
            f"as calibrated on {held.tasks} tasks from {', '.join(held.sources)}, of {held.shortest} to "
            f"{held.longest} steps. The bound holds only for traffic like that."
        )
    return f"""---
tags: [forewarn, auditor]
---

# Forewarn auditor

It reads a multi-agent run step by step and names the decisive error. Load it with
`forewarn.Auditor.load`; it is not a chat model.

- Base model: {settings.base_model}, whose licence applies to these weights
- Prompt format: `{settings.prompt_format}`, version {settings.prompt_version}
- Context: {settings.limits.context} tokens
- Training stages: {", ".join(settings.stages) or "none"}
- Training data: {", ".join(settings.trained_on) or "none"}
- Alarm threshold: risk above {settings.threshold:.6g}

{bound}

## Serving

`forewarn serve --model FOLDER` runs it in one process. To run it on vLLM, start the command that
`forewarn export` prints, and add `--base-url`. Its prompts must be sent as token ids, which Forewarn does.
"""
