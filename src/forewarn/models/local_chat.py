"""A chat model in this process."""

import threading
from dataclasses import replace

import torch

from forewarn.errors import InputError, first_line
from forewarn.models.client import Json, Reply
from forewarn.models.forms import FormFiller
from forewarn.models.interface import ContextOverflow, ModelFailure, Usage
from forewarn.models.local import LocalModel, sample

# Sampling is seeded through torch's one generator.
_turn = threading.Lock()


class LocalChat:
    def __init__(self, name: str) -> None:
        self._model = LocalModel.load(name)
        if not self._model.tokenizer.chat_template:
            raise InputError(f"{name} has no chat template; use an instruction-tuned model")

    def reply(
        self, messages: list[Json], max_tokens: int, temperature: float, seed: int | None, schema: Json | None
    ) -> Reply:
        """A form is always filled with the likeliest values."""
        model, tokenizer = self._model, self._model.tokenizer
        end = tokenizer.eos_token_id
        with _turn:
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            ids, before = tokenizer.encode(text, add_special_tokens=False, verbose=False), model.usage
            if len(ids) + max_tokens > (size := model.model.config.max_position_embeddings):
                raise ContextOverflow(f"{len(ids)} tokens and their answer do not fit a context of {size}")
            if schema:
                # The first pass shows how much of the prompt other calls had already read.
                model.shared_session().logits(ids, [len(ids) - 1], [end])
                read = model.usage - before
                text = FormFiller(model.shared_session(), tokenizer, ids, max_tokens).fill(schema)
                written = len(tokenizer.encode(text, add_special_tokens=False))
                return Reply(text, usage=replace(read, generated_tokens=written))
            if seed is None:
                answer = model.shared_session().generate(ids, max_tokens, lambda so_far: so_far[-1] == end)
                usage = model.usage - before
            else:
                torch.manual_seed(seed)
                try:
                    (answer,) = sample(model.model, [ids], 1, max_tokens, [end], temperature, 1.0)
                except RuntimeError as error:
                    raise ModelFailure(first_line(error)) from error
                usage = Usage(1, len(ids), 0, len(answer))
            return Reply(
                tokenizer.decode(answer, skip_special_tokens=True), cut=answer[-1] != end, usage=usage
            )
