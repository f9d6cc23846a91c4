"""A gate's settings as a YAML file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

from forewarn.base.configs import Section, load_config_file


class GateConfig(Section):
    """`Gate`'s own arguments. One that is left out keeps its default there."""

    mode: str | None = None
    auditor: str | None = None
    rules: str | None = None
    model: str | None = None
    base_url: str | None = None
    pool: str | None = None
    top_k: int | None = None
    retries: int | None = None
    min_messages: int | None = None
    restarts: int | None = None
    screen_risk: float | None = None
    on_unjudged: Literal["continue", "reject", "block"] | None = None
    max_run_tokens: int | None = None
    max_answer_tokens: int | None = None


def load_gate_config(config: str | PathLike[str], overrides: Sequence[str] = ()) -> GateConfig:
    return load_config_file(
        GateConfig,
        Path(config),
        overrides,
        folder="rectifier",
        noun="gate config",
        manual="docs/reference/rectifier.md",
    )
