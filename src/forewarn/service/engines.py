"""A set of vLLM engines: their settings, their commands and their memory."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from forewarn.base.configs import FreeOptions, Section, load_config_file
from forewarn.base.errors import InputError
from forewarn.service.admission import is_loopback

_GIB = 2**30
_ROLLOUT_FLAGS = {"weight-transfer-config": {"backend": "nccl"}, "logprobs-mode": "processed_logprobs"}
_OWN_FLAGS = {"host", "port", "model", "api-key", "lora-modules"}


class Size(Section):
    """A model's memory needs, for checking that the engines fit. A weight counts as two bytes."""

    billion_weights: float = Field(gt=0)
    cache_bytes_per_token: int = Field(gt=0)
    overhead_gib: float = Field(ge=0)
    """Activations, CUDA graphs, adapters and the vision encoder's cache, on each GPU."""


class Engine(Section):
    model: str = Field(min_length=1)
    port: int = Field(gt=0, lt=65536)
    gpus: list[int] = Field(default_factory=list)
    adapters: dict[str, str | None] = Field(default_factory=dict)
    options: FreeOptions = Field(default_factory=dict)
    size: Size | None = None
    rollouts: bool = False
    """Whether it samples for stage 2, whose trainer replaces its weights."""

    @field_validator("options")
    @classmethod
    def _flags(cls, options: dict[str, Any]) -> dict[str, Any]:
        flags = {name.lstrip("-").replace("_", "-"): value for name, value in options.items()}
        if "api-key" in flags:
            raise ValueError("a key would show in the process list, so set VLLM_API_KEY")
        if own := flags.keys() & _OWN_FLAGS:
            raise ValueError(f"{min(own)} is set by the launcher")
        for name in ("gpu-memory-utilization", "max-model-len", "tensor-parallel-size", "max-lora-rank"):
            if (value := flags.get(name)) is not None and not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"{name} must be a number above 0")
        return {name: value for name, value in flags.items() if value is not None}

    @property
    def loaded_adapters(self) -> dict[str, str]:
        return {name: path for name, path in self.adapters.items() if path}

    @property
    def share(self) -> float:
        return self.options.get("gpu-memory-utilization", 0.9)

    def cache_tokens(self, gpu_gib: float) -> int | None:
        """How many tokens of cache are left in this engine's share, after its weights and overhead."""
        if self.size is None:
            return None
        shards = self.options.get("tensor-parallel-size", 1)
        usable_gib = shards * (self.share * gpu_gib - self.size.overhead_gib)
        free = usable_gib * _GIB - 2e9 * self.size.billion_weights
        return int(free // self.size.cache_bytes_per_token)


class Fleet(Section):
    host: str = "127.0.0.1"
    start_seconds: float = Field(1200, gt=0)
    gpu_gib: float | None = Field(None, gt=0)
    process_gib: float = Field(0.6, ge=0)
    """Each engine's CUDA context, which lies outside its share."""
    engines: dict[str, Engine | None]

    @model_validator(mode="after")
    def _usable(self) -> Self:
        ports = [engine.port for engine in self.running.values()]
        if not ports or len(set(ports)) < len(ports):
            raise ValueError("there must be at least one engine, and each needs its own port")
        if bad := [name for name in self.engines if not name.replace("-", "").replace("_", "").isalnum()]:
            raise ValueError(f"the engine name {bad[0]!r} must be letters, digits and hyphens")
        if any(engine.rollouts for engine in self.running.values()) and not is_loopback(self.host):
            raise ValueError(
                "no key guards the weights of an engine for rollouts, so its host must be loopback"
            )
        if self.gpu_gib:
            self._check_memory(self.gpu_gib)
        return self

    def _check_memory(self, gpu_gib: float) -> None:
        used = defaultdict[int, float](float)
        for name, engine in self.running.items():
            for gpu in engine.gpus:
                used[gpu] += engine.share * gpu_gib + self.process_gib
            tokens, context = engine.cache_tokens(gpu_gib), engine.options.get("max-model-len", 1)
            if tokens is not None and tokens < context:
                raise ValueError(
                    f"{name} has room for {max(tokens, 0):,} tokens of cache and needs {context:,}; "
                    "raise its gpu-memory-utilization or lower its max-model-len"
                )
        for gpu, total in used.items():
            if total > gpu_gib:
                raise ValueError(f"the engines on GPU {gpu} take {total:.1f} GiB of {gpu_gib:g}")

    @property
    def running(self) -> dict[str, Engine]:
        return {name: engine for name, engine in self.engines.items() if engine}

    def arguments(self, name: str) -> list[str]:
        """The arguments of the `vllm` command that starts this engine."""
        engine = self.running[name]
        arguments = ["serve", _located(engine.model), "--host", self.host, "--port", str(engine.port)]
        if adapters := engine.loaded_adapters:
            # Absolute, so that a client on this machine finds each adapter's settings from any folder.
            modules = [f"{alias}={_located(path)}" for alias, path in adapters.items()]
            arguments += ["--enable-lora", "--lora-modules", *modules]
        for flag, value in ((_ROLLOUT_FLAGS if engine.rollouts else {}) | engine.options).items():
            if isinstance(value, bool):
                arguments.append(f"--{flag}" if value else f"--no-{flag}")
            elif isinstance(value, list):
                arguments += [f"--{flag}", *map(str, value)]
            else:
                arguments += [f"--{flag}", json.dumps(value) if isinstance(value, dict) else str(value)]
        return arguments

    def environment(self, name: str) -> dict[str, str]:
        engine = self.running[name]
        variables = {
            "VLLM_NO_USAGE_STATS": "1",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, engine.gpus)),
            "VLLM_SERVER_DEV_MODE": "1" if engine.rollouts else "",
        }
        return {key: value for key, value in variables.items() if value}

    def shell_line(self, name: str, vllm: str = "vllm") -> str:
        variables = [f"{key}={value}" for key, value in self.environment(name).items()]
        return shlex.join([*variables, vllm, *self.arguments(name)])


def _located(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def load_fleet(config: str | Path, overrides: Sequence[str] = (), only: Sequence[str] = ()) -> Fleet:
    fleet = load_config_file(
        Fleet, config, overrides, folder="serve", noun="config", manual="docs/reference/serving.md"
    )
    if unknown := [name for name in only if name not in fleet.running]:
        raise InputError(f"no engine {unknown[0]!r}; choose from {', '.join(fleet.running)}")
    fleet.engines = {name: engine for name, engine in fleet.running.items() if name in only or not only}
    return fleet
