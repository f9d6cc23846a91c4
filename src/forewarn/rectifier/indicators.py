"""Known error patterns, and the files that hold them as text."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import StringConstraints, model_validator

from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_models
from forewarn.runs.schema import Record, Text

STARTER = "starter"

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]


class Indicator(Record):
    """A known error pattern."""

    name: Words
    definition: Words
    trigger: Words
    """The situation in which the error arises. Retrieval compares a message with this."""
    alert: Text = ""
    """What to look at."""
    source: str | None = None
    duplicate_of: str | None = None
    """Set by mining. A duplicate stays in its pool, but is not retrieved."""

    @model_validator(mode="before")
    @classmethod
    def _from_published(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and {"detailed_definition", "evaluator_prompt"} & given.keys()):
            return given
        rest = dict(given)
        prompt = rest.pop("evaluator_prompt", None)
        if (
            "detailed_definition" not in rest
            or not isinstance(prompt, dict)
            or "trigger_condition" not in prompt
        ):
            raise ValueError("it needs detailed_definition, and evaluator_prompt with a trigger_condition")
        definition = rest.pop("detailed_definition")
        return rest | {
            "definition": definition,
            "trigger": prompt["trigger_condition"],
            "alert": prompt.get("risk_alert"),
        }

    @property
    def meaning(self) -> str:
        """What deduplication compares."""
        return f"{self.definition} {self.trigger}"


GENERAL_CHECK = Indicator(
    name="General logic check",
    definition="The message holds an error that would change the result: a step that does not follow, "
    "a wrong calculation, or a fact or constraint that differs from the task or from an earlier step.",
    trigger="Any message.",
)


def read_indicators(source: str | Path) -> list[Indicator]:
    """From JSON in our schema or the published one, or the starter pool by its name."""
    if source == STARTER:
        text = resources.files(__package__).joinpath("starter.yaml").read_text(encoding="utf-8")
        return [Indicator(**fields, source=STARTER) for fields in yaml.safe_load(text)]
    if not (found := read_models(Path(source), Indicator)):
        raise InputError(f"{source} holds no indicator; give a JSON list of them")
    return [item.model_copy(update={"source": item.source or Path(source).name}) for item in found]
