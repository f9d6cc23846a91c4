"""The gate inside the Agents SDK's model calls, so that a draft never becomes an item of the run."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from agents import Model, ModelProvider, RunConfig

from forewarn.adapters import GatedRecording, Rejected
from forewarn.adapters.gating import setting
from forewarn.base.errors import InputError
from forewarn.runs import Step

_current_turn: ContextVar[Callable[[], "ModelCall | None"]] = ContextVar(
    "forewarn_turn", default=lambda: None
)


@dataclass(frozen=True)
class ModelCall:
    """The model call that an audited run is about to make."""

    recording: GatedRecording
    instructions: str | None
    items: Any
    steps_of: Callable[[Any], list[Step]]

    async def rectify(self, ask: Callable[[Any], Awaitable[Any]], output_of: Callable[[Any], Any]) -> Any:
        def write(feedback: str | None) -> Awaitable[Any]:
            return ask([*self.items, {"role": "user", "content": feedback}] if feedback else self.items)

        try:
            return await self.recording.arectify(write, lambda draft: self.steps_of(output_of(draft)))
        except Rejected as rejected:
            # Only one agent holds the turn, so nobody is left to take it.
            raise self.recording.halt(rejected) from None


def _call(
    arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[ModelCall | None, Callable[[Any, Any], Any]]:
    """The turn, unless this is a guardrail on the same model, and a way to call with other input."""
    given = dict(zip(("system_instructions", "input"), arguments, strict=False)) | options
    turn = _current_turn.get()()
    if turn and (given.get("system_instructions"), given.get("input")) != (turn.instructions, turn.items):
        turn = None

    def with_input(method: Any, items: Any) -> Any:
        if len(arguments) > 1:
            return method(arguments[0], items, *arguments[2:], **options)
        return method(*arguments, **options | {"input": items})

    return turn, with_input


def _streamed_output(events: list[Any]) -> Any:
    ends = [event.response.output for event in events if event.type == "response.completed"]
    if ends and ends[-1]:
        return ends[-1]
    return [event.item for event in events if event.type == "response.output_item.done"]


@cache
def _gated_class(own: type) -> type:
    """A subclass of a model's class whose replies pass the gate. It does nothing outside a gated run."""

    class Gated(own):
        forewarn_gated = True

        async def get_response(self, *arguments: Any, **options: Any) -> Any:
            ask = super().get_response
            turn, with_input = _call(arguments, options)
            if turn is None:
                return await ask(*arguments, **options)
            return await turn.rectify(lambda items: with_input(ask, items), lambda reply: reply.output)

        async def stream_response(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
            ask = super().stream_response
            turn, with_input = _call(arguments, options)
            if turn is None:
                async for event in ask(*arguments, **options):
                    yield event
                return

            async def whole(items: Any) -> list[Any]:
                return [event async for event in with_input(ask, items)]

            for event in await turn.rectify(whole, _streamed_output):
                yield event

    Gated.__name__ = own.__name__
    return Gated


def gate_model(model: Any) -> Any:
    """The model is changed in place, because the SDK picks its settings by the model's class."""
    if isinstance(model, Model) and not hasattr(model, "forewarn_gated"):
        model.__class__ = _gated_class(model.__class__)
    return model


class _Provider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        return gate_model(self._provider.get_model(model_name))

    async def aclose(self) -> None:
        await self._provider.aclose()


@contextmanager
def gated_models(turn: Callable[[], ModelCall | None], options: dict[str, Any]) -> Iterator[None]:
    if options.get("conversation_id"):
        raise InputError(
            "a conversation kept by the server would keep rejected drafts; use a session instead"
        )
    given = options.get("run_config") or RunConfig()
    config = options["run_config"] = RunConfig(**given) if isinstance(given, dict) else copy.copy(given)
    config.model_provider = _Provider(config.model_provider)
    gate_model(config.model)
    with setting(_current_turn, turn):
        yield
