"""The options that choose an auditor, declared once for every command that loads one."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from forewarn.auditor import Auditor
from forewarn.base.files.text import read_text
from forewarn.cli.options import Timeout, option

if TYPE_CHECKING:
    from forewarn.service.served import ServedAuditor

_model = partial(option, panel="Model")

BaseUrl = Annotated[str | None, _model("An OpenAI-compatible server that runs the model, such as vLLM.")]
ServedName = Annotated[str | None, _model("The model's name on that server, if it cannot be worked out.")]
AuditorName = Annotated[str, _model("The auditor: a folder, a hub or served name, or file.py:Name.")]
StepTokens = Annotated[int | None, _model("Keep only this many tokens of a step's head and tail.", min=16)]


@dataclass(frozen=True)
class ModelChoice:
    model: AuditorName
    base_url: BaseUrl = None
    served_name: ServedName = None
    timeout: Timeout = 120
    prompt_format: Annotated[str | None, _model("stream or think, for an untrained model.")] = None
    template: Annotated[Path | None, _model("A text file with your own prompt, for a chat model.")] = None
    max_step_tokens: StepTokens = None
    max_context_tokens: Annotated[int | None, _model("The most tokens in a prompt and its answer.")] = None
    max_answer_tokens: Annotated[int | None, _model("The most tokens in an answer.", min=8)] = None

    def load(self) -> Auditor:
        template = read_text(self.template) if self.template else None
        options: dict[str, Any] = vars(self) | {"template": template}
        return Auditor.load(**options)

    def served(self, most_calls: int, cache_gb: float | None = None) -> "ServedAuditor":
        """For a server, which loads the auditor again when its folder is replaced."""
        from forewarn.service.swapping import following

        def load() -> Auditor:
            if cache := (auditor := self.load()).scorer.prefix_cache:
                cache.max_bytes = cache.max_bytes if cache_gb is None else round(cache_gb * 1e9)
                # A model gives up the interpreter at every operation, and would wait 5 ms to get it back.
                sys.setswitchinterval(0.0005)
            return auditor

        return following(Path(self.model), load, most_calls)


@dataclass(frozen=True)
class OptionalModelChoice(ModelChoice):
    model: AuditorName = ""


def expands(name: str, group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Shows typer the fields of a dataclass in place of the command's parameter `name`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        shared = inspect.signature(group).parameters
        own = {key: item for key, item in inspect.signature(command).parameters.items() if key != name}

        @wraps(command)
        def expanded(**options: Any) -> None:
            chosen = group(**{key: options.pop(key) for key in shared})
            command(**{name: chosen}, **options)

        parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in (own | dict(shared)).values()]
        expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {item.name: item.annotation for item in parameters}
        return expanded

    return decorate


chooses_model = expands("model", ModelChoice)
