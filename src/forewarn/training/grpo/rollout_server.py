"""The vLLM server that samples for stage 2, checked before TRL waits on it with no time limit."""

import time

import httpx
import torch

from forewarn.base.errors import InputError, first_line
from forewarn.base.progress import log
from forewarn.models.client import HEALTH_SECONDS, api_root
from forewarn.training.recipe import Grpo

_DEFAULT = "http://127.0.0.1:8000"
_START = "start it with `forewarn launch --config rollouts`"


def vllm_mode(grpo: Grpo) -> str | None:
    """`auto` is vLLM on the trainer's own GPU, if it has one."""
    return grpo.vllm if grpo.vllm != "auto" else "colocate" if torch.cuda.is_available() else None


def server_root(grpo: Grpo) -> str:
    """TRL adds /v1 itself, to the routes that have it."""
    return api_root(grpo.vllm_url or _DEFAULT).removesuffix("/v1")


def check_server(grpo: Grpo) -> None:
    root, deadline = server_root(grpo), time.monotonic() + grpo.vllm_seconds
    log.info(f"Waiting up to {grpo.vllm_seconds:g} seconds for vLLM at {root}")
    while cause := _not_ready(root):
        if (left := deadline - time.monotonic()) <= 0:
            raise InputError(f"vLLM at {root} is not ready ({cause}); {_START}, or raise grpo.vllm_seconds")
        time.sleep(min(left, 2))
    if not torch.cuda.is_available():
        raise InputError(
            "TRL sends each update's weights to vLLM over NCCL, which needs a CUDA GPU; set grpo.vllm=null"
        )


def _not_ready(root: str) -> str | None:
    try:
        health, info = (
            httpx.get(f"{root}/{route}", timeout=HEALTH_SECONDS) for route in ("health", "get_world_size")
        )
    except httpx.TimeoutException:
        return "it gives no reply"
    except httpx.HTTPError as error:
        return first_line(error)
    if health.is_server_error:
        return f"it answers {health.status_code}"
    if not health.is_success:
        raise InputError(
            f"{root}/health answers {health.status_code}, so that is no vLLM; check grpo.vllm_url"
        )
    if info.status_code == 404:
        raise InputError(f"vLLM at {root} cannot take new weights, as it is not in dev mode; {_START}")
    return None
