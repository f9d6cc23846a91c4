"""A chat model in this process."""

import threading
from dataclasses import replace

import torch

from forewarn.base.errors import InputError, first_line
from forewarn.models.client import Json, Reply
from forewarn.models.forms import FormFiller
from forewarn.models.interface import ContextOverflow, ModelFailure, Session, Usage, end_tokens
from forewarn.models.local import LocalModel, sample

# Sampling is seeded through torch's one generator.
_turn = threading.Lock()


class LocalChat:
    def __init__(self, name: str) -> None:
        self._name, self._model = name, LocalModel.load(name)
        if not self._model.tokenizer.chat_template:
            raise InputError(f"{name} has no chat template; use an instruction-tuned model")

    def reply(
        self, messages: list[Json], max_tokens: int, temperature: float, seed: int | None, schema: Json | None
    ) -> Reply:
        """A form is always filled with the likeliest values."""
        model, tokenizer = self._model, self._model.tokenizer
        ends, size = end_tokens(tokenizer), model.model.config.get_text_config().max_position_embeddings
        with _turn:
            (ids, session), before = self._opened(messages, sampled=seed is not None), model.usage
            if len(ids) + max_tokens > size:
                raise ContextOverflow(f"{len(ids)} tokens and their answer do not fit a context of {size}")
            if schema:
                # The first pass shows how much of the prompt other calls had already read.
                session.logits(ids, [len(ids) - 1], ends[:1])
                read = model.usage - before
                text = FormFiller(session, tokenizer, ids, max_tokens).fill(schema)
                written = len(tokenizer.encode(text, add_special_tokens=False))
                return Reply(text, usage=replace(read, generated_tokens=written))
            if seed is None:
                answer = session.generate(ids, max_tokens, lambda so_far: so_far[-1] in ends)
                usage = model.usage - before
            else:
                torch.manual_seed(seed)
                try:
                    (answer,) = sample(model.model, [ids], 1, max_tokens, ends, temperature, 1.0)
                except RuntimeError as error:
                    raise ModelFailure(first_line(error)) from error
                usage = Usage(1, len(ids), 0, len(answer))
            return Reply(
                tokenizer.decode(answer, skip_special_tokens=True), cut=answer[-1] not in ends, usage=usage
            )

    def _opened(self, messages: list[Json], sampled: bool) -> tuple[list[int], Session]:
        """The prompt's tokens, and the session that reads them."""
        if not all(isinstance(message["content"], str) for message in messages):
            raise InputError(f"{self._name} reads no images; give a vision model")
        tokenizer = self._model.tokenizer
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return tokenizer.encode(text, add_special_tokens=False, verbose=False), self._model.shared_session()
