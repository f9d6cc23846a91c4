"""The run format. Fields that this version does not know are kept."""

import hashlib
from collections.abc import Container
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from forewarn.base.files.plain import json_of
from forewarn.base.files.records import unpacked

RUN_FORMAT = 1
SAFE = -1
FOUND_GROUP = "found-"
"""Opens the name of a group that Forewarn found, where the user gave none."""
OUTSIDERS = frozenset({"system", "user", "human", "tool", "environment", "code_executor"})
_NOTES = ("verdict", "error", "time", "span_id", "reply_id")


def text_key(text: str) -> str:
    return hashlib.sha256(ascii(" ".join(text.split())).encode()).hexdigest()[:12]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a step number, not true or false")
    return value


StepNumber = Annotated[int, BeforeValidator(_not_boolean)]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


class Versioned(Record):
    """A stored record. One from a later release is refused, not misread."""

    format: int = 1

    @field_validator("format")
    @classmethod
    def _known(cls, version: int) -> int:
        newest = cls.model_fields["format"].default
        if not 1 <= version <= newest:
            raise ValueError(f"version {version} is unknown here (the newest is {newest}); upgrade Forewarn")
        return version


class ToolCall(Record):
    name: str
    arguments: dict[str, Any] | str = Field(default_factory=dict)
    id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_openai(cls, call: Any) -> Any:
        """OpenAI nests the call under `function`, with its arguments as JSON text."""
        if not (isinstance(call, dict) and isinstance(function := call.get("function"), dict)):
            return call
        given = function.get("arguments") or {}
        arguments = parsed if isinstance(parsed := unpacked(given), dict) else given
        rest = {key: value for key, value in call.items() if key not in ("function", "type")}
        return rest | function | {"arguments": arguments}

    @field_validator("arguments", mode="before")
    @classmethod
    def _named_by_text(cls, given: Any) -> Any:
        return {str(key): value for key, value in given.items()} if isinstance(given, dict) else given

    def as_text(self) -> str:
        if isinstance(self.arguments, str):
            return f"{self.name}({self.arguments})"
        pairs = (f"{key}={json_of(value)}" for key, value in self.arguments.items())
        return f"{self.name}({', '.join(pairs)})"


class Step(Record):
    """One message, reply with tool calls, or tool's result."""

    agent: str = Field(min_length=1)
    content: Text = ""
    thought: Text = ""
    tool_calls: Annotated[list[ToolCall], BeforeValidator(lambda calls: calls or [])] = Field(
        default_factory=list
    )
    tool_call_id: str | None = None

    @property
    def unread_fields(self) -> list[str]:
        """For a step with no text, the unknown fields that may hold it."""
        if not self.model_extra or self.content or self.thought or self.tool_calls:
            return []
        return [
            key
            for key, value in self.model_extra.items()
            if key not in _NOTES and not isinstance(value, int | float | None)
        ]

    @model_serializer(mode="wrap")
    def _visibly_empty(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Writes the empty `content`, or the step would read back as one with text under the wrong key.

        It has no return type, which would replace the fields in the API's schema.
        """
        fields = dump(self)
        return {"content": ""} | fields if self.unread_fields else fields

    def is_input(self, called: Container[str]) -> bool:
        """Whether a tool, the user or the system speaks. `called` names the tools called so far."""
        # An agent may also be another's tool, and then its own calls are still an agent's steps.
        return (
            bool(self.tool_call_id)
            or self.agent in OUTSIDERS
            or (self.agent in called and not self.tool_calls)
        )

    def as_text(self) -> str:
        """Everything that an auditor reads of this step."""
        parts = [self.thought, self.content, *(call.as_text() for call in self.tool_calls)]
        return " ".join(part for part in parts if part)


class Label(Record):
    """A run's decisive step, or SAFE."""

    step: StepNumber
    agent: str | None = None
    reason: Text = ""
    origin: str | None = None
    fault: str | None = None
    labelled_by: str | None = None


class Run(Versioned):
    """One attempt at one task."""

    format: int = RUN_FORMAT
    id: str = Field(min_length=1)
    domain: str = "unknown"
    task: str
    steps: list[Step]
    label: Label | None = None
    outcome: Literal["success", "failure"] | None = None
    answer: str | None = None
    group: str | None = None
    source: str | None = None
    split: Literal["train", "validation", "calibration", "test"] | None = None
    meta: dict[str, Any] = Field(default_factory=dict)

    @property
    def task_key(self) -> str:
        """Runs with the same key work on one task, so they are not independent."""
        return self.group or self._request

    @property
    def _request(self) -> str:
        return " ".join(self.task.split()) or self.id

    @property
    def task_hash(self) -> str:
        """Identifies the task across data sets, whose groups may share names."""
        # A run must be recognised whether or not it has been put in a group since.
        is_found = (self.group or "").startswith(FOUND_GROUP)
        return text_key(f"{self._request if is_found else self.task_key} {self.task}")

    @property
    def group_hash(self) -> str | None:
        """Identifies a task whose runs open with different words."""
        return text_key(f"group {self.source} {self.group}") if self.group else None

    @property
    def true_step(self) -> int | None:
        """The decisive step, SAFE, or None when there is no usable label."""
        if self.label is None or not SAFE <= self.label.step < len(self.steps):
            return None
        return self.label.step

    @property
    def fault_step(self) -> int | None:
        return None if self.true_step == SAFE else self.true_step

    @property
    def failed(self) -> bool:
        return self.outcome == "failure" or self.fault_step is not None

    @property
    def succeeded(self) -> bool:
        """True for safe runs, and for runs that erred and recovered."""
        if self.label is None:
            return self.outcome == "success"
        return self.label.step == SAFE and self.outcome != "failure"

    @property
    def can_teach(self) -> bool:
        """Whether it has steps and an outcome."""
        return bool(self.steps) and (self.succeeded or self.failed)

    def input_steps(self) -> list[bool]:
        """For each step, whether it is not an agent's: a tool's result, the user or the system."""
        called, flags = set[str](), []
        for step in self.steps:
            flags.append(step.is_input(called))
            called |= {call.name for call in step.tool_calls}
        return flags

    def label_problem(self) -> str | None:
        if self.label is None:
            return None
        if self.label.step == SAFE:
            return "label says safe, but the outcome is a failure" if self.outcome == "failure" else None
        step, agent = self.label.step, self.label.agent
        if self.true_step is None:
            return (
                f"label step {step} is out of range for {len(self.steps)} steps, so it counts as unlabelled"
            )
        speaker = self.steps[step].agent
        if agent and agent.casefold() != speaker.casefold():
            return f"label names {agent!r}, but step {step} is by {speaker!r}"
        if self.outcome == "success":
            return "label names a decisive error, but the outcome is a success"
        return None


def labelled_by_outcome(run: Run) -> Run:
    """Without a label, an alarm on a success would count as no false alarm."""
    if run.label or not run.succeeded:
        return run
    return run.model_copy(update={"label": Label(step=SAFE, labelled_by="the run's outcome")})
