"""A chat model in this process, which may be a SmolVLM. Other vision models need a server."""

import base64
import io
import re
import threading
from dataclasses import replace
from functools import lru_cache

import torch

from forewarn.base.errors import InputError, first_line
from forewarn.models.client import Json, Reply
from forewarn.models.forms import FormFiller
from forewarn.models.interface import ContextOverflow, ModelFailure, Session, Usage, end_tokens
from forewarn.models.loading import load_config, loading, with_end_tokens
from forewarn.models.local import LocalModel, sample

# Sampling is seeded through torch's one generator.
_turn = threading.Lock()
_KINDS = ("idefics3", "smolvlm")
_TAG = re.compile(r"<(?=[\w|/])")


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


def sees_images(name: str) -> bool:
    return hasattr(load_config(name), "vision_config")


class LocalVisionChat(LocalChat):
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        if load_config(name).model_type not in _KINDS:
            raise InputError(f"{name} cannot run in this process; serve it with vLLM and give its address")
        device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
        with loading(name):
            self._processor = AutoProcessor.from_pretrained(name)
            model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)
        self._name, self._model = name, LocalModel(model, with_end_tokens(self._processor.tokenizer, name))
        # A session for each set of images, so that they are encoded once.
        self._session_for = lru_cache(2)(lambda images: self._model.session())

    def _opened(self, messages: list[Json], sampled: bool) -> tuple[list[int], Session]:
        from PIL import Image

        turns = [{"role": turn["role"], "content": _parts(turn["content"])} for turn in messages]
        addresses = tuple(part["url"] for turn in turns for part in turn["content"] if "url" in part)
        text = self._processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        if not addresses:
            return self._model.tokenizer.encode(text, add_special_tokens=False), self._model.shared_session()
        if sampled:
            raise InputError("in this process a reply about images cannot be sampled; give no seed")
        images = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in addresses]
        # Left to itself, the processor would enlarge every image to 17 tiles.
        size = {"longest_edge": max(max(image.size) for image in images)}
        inputs = dict(self._processor(text=text, images=images, size=size, return_tensors="pt"))
        ids, model, session = inputs["input_ids"][0].tolist(), self._model.model, self._session_for(addresses)
        session.pixels = {key: value.to(model.device) for key, value in inputs.items() if "pixel" in key}
        session.images_end = len(ids) - ids[::-1].index(model.config.image_token_id)
        return ids, session


def _parts(content: str | list[Json]) -> list[Json]:
    """Text that spells a tag such as <image> would otherwise stand for one."""
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    return [
        {"type": "image", "url": part["image_url"]["url"]}
        if "image_url" in part
        else {"type": "text", "text": _TAG.sub("< ", part["text"])}
        for part in parts
    ]
