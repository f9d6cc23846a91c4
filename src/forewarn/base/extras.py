"""Which extra brings a missing module, and the command that installs it."""

import json
import shlex
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from forewarn.base.errors import InputError

_MODULES = {
    "learn": "lightgbm scipy sklearn",
    "proxy": "fastapi starlette uvicorn prometheus_client google aiohttp urllib3",
    # With what its reports need. A command that writes a report without torch calls `require`.
    "train": "torch transformers trl peft accelerate datasets huggingface_hub safetensors tokenizers "
    "pyarrow jinja2 matplotlib psutil",
    "tracing": "opentelemetry phoenix langfuse",
    "langchain": "langchain",
    "rectify": "sentence_transformers autogen_agentchat autogen_core",
    "vision": "PIL sacrebleu rouge_score",
    "math": "math_verify",
    "vllm": "vllm",
    "wandb": "wandb",
    "ag2": "autogen",
    "langgraph": "langgraph langchain_core",
    "openai-agents": "agents",
}


def extra_for(module: str) -> str | None:
    package = module.partition(".")[0]
    return next((extra for extra, modules in _MODULES.items() if package in modules.split()), None)


def require(extra: str, *modules: str) -> None:
    """Raise if a module is missing, naming this extra and not a heavier one that also has it."""
    if missing := next((module for module in modules if not find_spec(module)), None):
        raise InputError(f"this needs {missing}, from the `{extra}` extra; run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """Installs from where this copy came from, since the bare name could fetch a stranger's package."""
    try:
        origin = json.loads(distribution("forewarn").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    if not (url := origin.get("url")):
        return f"pip install '.[{extra}]' (in Forewarn's checkout)"
    if origin.get("dir_info", {}).get("editable"):
        folder = unquote(urlsplit(url).path)
        return f"pip install -e {shlex.quote(f'{folder}[{extra}]')}"
    if versioned := origin.get("vcs_info"):
        url = f"{versioned['vcs']}+{url}@{versioned['commit_id']}"
    return f"pip install {shlex.quote(f'forewarn[{extra}] @ {url}')}"
