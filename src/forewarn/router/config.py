"""The router's settings: three experts, a judge and the limits of a debate."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from forewarn.base.configs import FreeOptions, Section, load_config_file
from forewarn.router.scenes import Risk
from forewarn.router.views import Convention

Tier = Literal["small", "medium", "large"]
TIERS: tuple[Tier, ...] = get_args(Tier)
TIER_FOR: dict[Risk, Tier] = {"Low": "small", "Medium": "medium", "High": "large"}


class ExpertConfig(Section):
    model: str = Field(min_length=1)
    base_url: str | None = None
    price: float = Field(1, ge=0)
    coordinates: Convention = "pixels"
    max_images: int = Field(1, ge=1)
    longest_edge: int = Field(1024, ge=64, le=8192)
    options: FreeOptions = Field(default_factory=dict)


class Experts(Section):
    small: ExpertConfig
    medium: ExpertConfig
    large: ExpertConfig


class JudgeConfig(Section):
    model: str = Field(min_length=1)
    base_url: str | None = None
    served_name: str | None = None
    price: float = Field(1, ge=0)

    def replaced(self, model: str | PathLike[str] | None) -> "JudgeConfig":
        """With another model. If there is a server, a folder is read as a local copy of the served judge."""
        served = self.served_name or (self.model if self.base_url and Path(model or "").is_dir() else None)
        return self.model_copy(update={"model": str(model), "served_name": served} if model else {})


class DebateLimits(Section):
    rounds: int = Field(4, ge=1, le=50)
    min_rounds: int = Field(1, ge=1)
    deadline: float = Field(120, gt=0, le=86_400)
    always: bool = False
    """Debate even when the measurements settle the risk."""

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.min_rounds > self.rounds:
            raise ValueError("min_rounds must not be above rounds")
        return self


class RouterConfig(Section):
    experts: Experts
    judge: JudgeConfig
    debaters: Tier = "small"
    debate: DebateLimits = DebateLimits()
    fall_down: bool = False
    questions_per_category: int = Field(1, ge=1, le=10)
    max_assessment_tokens: int = Field(160, ge=16)
    max_answer_tokens: int = Field(256, ge=1)
    timeout: float = Field(120, gt=0)

    def expert(self, tier: Tier) -> ExpertConfig:
        return getattr(self.experts, tier)


def load_router_config(config: str | PathLike[str], overrides: Sequence[str] = ()) -> RouterConfig:
    return load_config_file(
        RouterConfig,
        Path(config),
        overrides,
        folder="router",
        noun="router config",
        manual="docs/reference/router.md",
    )
