"""A recipe: one YAML file with the model, the data and both stages. Unknown keys are errors."""

import math
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from forewarn.auditor.folder import Promise
from forewarn.base.configs import Section, load_config_file
from forewarn.base.user_code import code_version, is_reference
from forewarn.labelling.splits import DEFAULT_SHARES
from forewarn.scorers.language.prompts import FormatName, Limits
from forewarn.teams.practice import DOMAINS

StageName = Literal["bppo", "grpo"]
Names = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given or [])
]
Correction = Literal["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"]

ONLY_FOR = {
    "stream": "bppo.text_weight bppo.verdict_weight bppo.divergence_weight bppo.trail bppo.late_share "
    "bppo.outcome_weight bppo.teacher_share bppo.keep_best grpo.keep_best grpo.answers".split(),
    "think": ["bppo.samples", "bppo.temperature", "bppo.top_p"],
}


class TaskCounts(Section):
    train: int = Field(800, ge=0)
    validation: int = Field(60, ge=0)
    calibration: int = Field(160, ge=0)
    test: int = Field(200, ge=0)
    sample: int | None = Field(None, ge=0)
    """The most training tasks to take from the sample."""


class Shares(Section):
    validation: float = Field(DEFAULT_SHARES["validation"], ge=0, lt=1)
    calibration: float = Field(DEFAULT_SHARES["calibration"], ge=0, lt=1)
    test: float = Field(DEFAULT_SHARES["test"], ge=0, lt=1)


class Data(Section):
    source: Literal["practice", "gsm8k", "runs"] | None = None
    """Unset, it is `runs` if there is a path and `practice` if not."""
    path: str | dict[str, PositiveFloat] | None = None
    """Several sources each have a weight in the loss."""
    pairs: str | None = None
    learned_labels: bool = False
    """Have the learned scorer name the step of each failed run with no label, and write the reasons."""
    shares: Shares = Shares()
    all_failures: bool = False
    """Calibration reads only successes, so train on those of its tasks that have none."""
    domains: list[str] = Field(default_factory=lambda: list(DOMAINS))
    tasks: TaskCounts = TaskCounts()
    faults_per_task: int = Field(1, ge=1)


class Lora(Section):
    rank: int = Field(16, gt=0)
    alpha: int = Field(32, gt=0)
    top_layers: int | None = Field(None, gt=0)
    depth: int | None = Field(None, gt=0)
    """Keep only so many of the model's layers."""


class Stage(Section):
    learning_rate: float = Field(gt=0)
    schedule: Literal["linear", "cosine", "constant_with_warmup"] = "cosine"
    warmup: float = Field(0.05, ge=0, lt=1)
    epochs: float = Field(1, gt=0)
    max_steps: int | None = Field(None, gt=0)
    batch_size: int = Field(gt=0)
    save_every: int = Field(50, gt=0)
    keep_best: bool = False
    """Validate each checkpoint, and end with the best."""
    log_every: int = Field(10, gt=0)

    def updates(self, examples: int) -> int:
        return self.max_steps or math.ceil(self.epochs * math.ceil(examples / self.batch_size))

    def unreached(self, examples: int) -> int:
        return max(0, examples - self.updates(examples) * self.batch_size)


class Bppo(Stage):
    learning_rate: float = Field(5e-7, gt=0)
    batch_size: int = Field(16, gt=0)
    beta: float = Field(0.1, gt=0)
    paired_runs_per_task: int | None = Field(None, gt=0)
    wrong_step_pairs: bool = True
    text_weight: float = Field(0.5, ge=0)
    verdict_weight: float = Field(1.0, ge=0)
    divergence_weight: float = Field(1.0, ge=0)
    outcome_weight: float = Field(0, ge=0)
    teacher_share: float = Field(0, ge=0, le=1)
    trail: int = Field(0, ge=0)
    late_share: float = Field(0.25, ge=0, le=1)
    samples: int = Field(4, ge=0)
    temperature: float = Field(0.7, gt=0)
    top_p: float = Field(0.95, gt=0, le=1)


class Payoffs(Section):
    """The constants of the auditor's published reward."""

    malformed: float = -0.5
    vague_reasoning: float = -0.3
    right_continue: float = 1
    false_alarm: float = -1
    miss: float = -1
    right_step: float = 0.7
    step_sigma: float = Field(1, gt=0)
    right_agent: float = 0.3
    wrong_agent: float = 0.15


class Grpo(Stage):
    start: str | None = None
    learning_rate: float = Field(1e-6, gt=0)
    batch_size: int = Field(32, gt=0)
    kl: float = Field(0.001, gt=0)
    samples: int = Field(8, ge=2)
    samples_per_pass: int | None = Field(None, gt=0)
    temperature: float = Field(1.0, gt=0)
    answers: Literal["whole", "first_alarm"] = "whole"
    rewards: Names | None = Field(None, min_length=1)
    """Unset, it is all the built-in ones."""
    reward_weights: list[float] | None = None
    payoffs: Payoffs = Payoffs()
    loss_over: Literal["answers", "tokens"] = "answers"
    length_penalty_from: int | None = Field(None, gt=0)
    share_prompt: bool = True
    vllm: Literal["auto", "colocate", "server"] | None = None
    vllm_correction: Correction | None = "token_truncate"
    """TRL's default multiplies all of an answer's ratios, which leaves most long answers no weight."""
    vllm_url: str | None = None
    vllm_seconds: float = Field(240, gt=0)
    vllm_memory: float = Field(0.3, gt=0, lt=1)

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.samples % (self.samples_per_pass or self.samples):
            raise ValueError("samples_per_pass must divide samples")
        if self.reward_weights is not None and len(self.reward_weights) != len(self.rewards or ()):
            raise ValueError("reward_weights needs rewards, and one weight for each")
        if self.vllm:
            # vLLM is there to sample text, and a first alarm has none.
            self.answers = "whole"
        if self.changes_reward and self.answers != "whole":
            raise ValueError("rewards and payoffs are for written answers, so they need grpo.answers=whole")
        return self

    @property
    def changes_reward(self) -> bool:
        return bool(self.rewards) or self.payoffs != Payoffs()

    def reward_hashes(self) -> dict[str, str]:
        return {f"reward {name}": code_version(name) for name in filter(is_reference, self.rewards or ())}

    def updates(self, examples: int) -> int:
        """TRL's GRPOTrainer leaves out each epoch's last partial batch."""
        return super().updates(examples - (examples % self.batch_size if self.answers == "whole" else 0))


class Hardware(Section):
    """What `--dry-run` plans for. Unset, it is this machine."""

    gpus: int | None = Field(None, gt=0)
    gpu_gb: float | None = Field(None, gt=0)
    disk_gb: float | None = Field(None, gt=0)
    tokens_per_second: float | None = Field(None, gt=0)


class BaseRecipe(Section):
    """What training needs, whatever the model is for."""

    name: str = Field("custom", pattern=r"^\w[\w.-]*$")
    model: str = Field(min_length=1)
    seed: int = Field(0, ge=0, lt=2**31)
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    gradient_checkpointing: bool = False
    wandb_project: str | None = None
    report_to: Names = Field(default_factory=list)
    keep_checkpoints: bool = True
    hardware: Hardware = Hardware()
    limits: Limits = Limits()
    lora: Lora | None = Lora()
    bppo: Bppo = Bppo()
    grpo: Grpo = Grpo()

    @property
    def loggers(self) -> list[str]:
        return sorted({*self.report_to, *["wandb"] * bool(self.wandb_project)})

    def stage(self, name: StageName) -> Stage:
        return self.bppo if name == "bppo" else self.grpo

    def default_folder(self, stage: StageName) -> Path:
        return Path("runs", self.name, stage)


class Recipe(BaseRecipe):
    format: FormatName = "stream"
    evidence: bool = False
    signs: int = Field(0, ge=0, le=256)
    far: float = Field(0.05, gt=0, lt=1)
    promise: Promise = "bound"
    data: Data = Data()

    @model_validator(mode="after")
    def _fits_format(self) -> Self:
        other, usual = "think" if self.format == "stream" else "stream", BaseRecipe(model=self.model)
        defaults = {key: attrgetter(key)(usual) for key in ONLY_FOR[other]}
        if unfit := [key for key, value in defaults.items() if attrgetter(key)(self) != value]:
            undone = " ".join(f"{key}={str(defaults[key]).lower()}" for key in unfit)
            raise ValueError(
                f"only the `{other}` format uses {', '.join(unfit)}; leave that out, or add {undone}"
            )
        if self.format == "think" and isinstance(path := self.data.path, dict) and {*path.values()} - {1}:
            raise ValueError("only the `stream` format weighs the sources of data.path; give each 1")
        if self.grpo.answers == "whole" and self.grpo.keep_best:
            raise ValueError("grpo.keep_best needs grpo.answers=first_alarm")
        return self


def load_recipe(config: str | Path = "small", overrides: Sequence[str] = ()) -> Recipe:
    """`config` is a file or a shipped recipe's name. An override reads `section.key=value`."""
    return load_config_file(
        Recipe, config, overrides, folder="auditor", noun="recipe", manual="docs/reference/training.md"
    )
