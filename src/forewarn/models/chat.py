"""Questions to a chat model, here or on a server. Each reply is saved, so none is paid for twice."""

import hashlib
import json
import re
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from forewarn.base.background import as_finished, wait_for
from forewarn.base.errors import InputError
from forewarn.base.progress import Progress, log
from forewarn.models.client import Client, Json, Refused, Reply
from forewarn.models.forms import Form, as_pattern, read_form
from forewarn.models.hub import weights_hash
from forewarn.models.interface import ModelFailure, PromptFailure, Usage

Item = TypeVar("Item")
Result = TypeVar("Result")

_TEMPERATURE = 0.7
_BLANKS = re.compile(r"\s{8}")


def _without_reasoning(reply: str) -> str:
    """Reasoning that was cut short is no answer, whatever it says."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def _says_something(reply: Reply) -> bool:
    return bool(reply.text.strip())


class _PromptRefused(Refused, PromptFailure):
    """The server refused this prompt, but answers a harmless one."""


class ChatModel:
    """A chat model, on a server if `base_url` is given. Replies are saved in the SQLite file `cache`."""

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        cache: Path | None = None,
        *,
        timeout: float = 120,
        at_once: int = 8,
        options: Json | None = None,
    ) -> None:
        """`at_once` is how many items `each` works on. `options` go into each request to a server."""
        self.name, self.calls = name, 0
        # Replies that gave no answer, and how many of those ran out of tokens.
        self.unread = self.cut = 0
        self._client = (
            Client(base_url, timeout=timeout, concurrency=max(32, 4 * at_once)) if base_url else None
        )
        self._identity = self._client.base_url if self._client else weights_hash(name)
        self._cache, self._lock, self._options = cache, threading.Lock(), options or {}
        self._at_once = at_once
        self._local: Any = None
        self._needs_pattern: bool | None = None

    def load(self) -> None:
        """A model in this process otherwise loads at its first question."""
        with self._lock:
            if not (self._client or self._local):
                from forewarn.models.local_chat import LocalChat, LocalVisionChat, sees_images

                self._local = (LocalVisionChat if sees_images(self.name) else LocalChat)(self.name)

    def read(
        self, prompt: str, max_tokens: int, parse: Callable[[str], Result | None], seed: int | None = None
    ) -> Result | None:
        """None if the reply was cut, or `parse` makes nothing of it. With a seed, the reply is sampled."""

        def answer(reply: Reply) -> Result | None:
            return None if reply.cut else parse(reply.text)

        return answer(self.reply(prompt, max_tokens, seed, readable=lambda reply: answer(reply) is not None))

    def fill(
        self, prompt: str, form: type[Form], max_tokens: int, schema: Json | None = None
    ) -> tuple[Form | None, Reply]:
        """A server is asked to keep to `schema`, or else the form's. Describe it in the prompt too."""
        schema = schema or form.model_json_schema()
        reply = self.reply(
            prompt, max_tokens, None, schema, lambda own: read_form(own.text, form) is not None
        )
        return read_form(reply.text, form), reply

    def reply(
        self,
        prompt: str | list[Json],
        max_tokens: int,
        seed: int | None = None,
        schema: Json | None = None,
        readable: Callable[[Reply], bool] = _says_something,
    ) -> Reply:
        """Only a `readable` reply is saved. It comes back with the tokens that it first cost."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        asked = (self._identity, self.name, prompt, max_tokens, seed, *filter(None, (schema, self._options)))
        key = hashlib.sha256(ascii(asked).encode()).hexdigest()
        if (found := self._recalled(key)) and readable(found):
            return found
        reply = self._generate(messages, max_tokens, seed, schema)
        if not readable(reply):
            self._note_unread(reply, max_tokens)
        elif self._cache:
            stored = {"text": reply.text, "cut": reply.cut, "usage": asdict(reply.usage)}
            with self._saved(self._cache) as saved:
                saved.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", (key, json.dumps(stored)))
        return reply

    def _recalled(self, key: str) -> Reply | None:
        if self._cache is None:
            return None
        with self._saved(self._cache) as saved:
            found = saved.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        if not found:
            return None
        stored = json.loads(found[0])
        if isinstance(stored, str):
            # Some files hold the text alone.
            return Reply(stored)
        return Reply(stored["text"], cut=stored["cut"], usage=Usage(**stored["usage"]))

    def _note_unread(self, reply: Reply, max_tokens: int) -> None:
        with self._lock:
            self.unread += 1
            self.cut += reply.cut
            first = reply.cut and self.cut == 1
        if first:
            log.warning(
                f"warning: {self.name} used all its {max_tokens} tokens before it answered, as a reasoning "
                "model may; raise --max-answer-tokens, or the config's limit"
            )

    def each(self, work: Callable[[Item], Result], items: Sequence[Item], title: str = "") -> list[Result]:
        """Several at a time on a server. A failure ends the job, which the saved replies let resume."""
        progress, results = Progress(title, len(items)), {}
        try:
            for index, result in as_finished(work, items, self._at_once if self._client else 1):
                results[index] = result
                if title:
                    progress.update(len(results))
        except ModelFailure as failure:
            raise InputError(f"{failure}; repeat the command to go on from the saved replies") from None
        return [results[index] for index in range(len(items))]

    @contextmanager
    def _saved(self, cache: Path) -> Iterator[sqlite3.Connection]:
        cache.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._lock, closing(sqlite3.connect(cache, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)")
                yield database
        except sqlite3.Error as error:
            raise InputError(f"cannot keep replies in {cache} ({error}); choose another --cache") from None

    def _generate(
        self, messages: list[Json], max_tokens: int, seed: int | None, schema: Json | None
    ) -> Reply:
        self.load()
        started = time.perf_counter()
        if self._client:
            options: Json = {} if seed is None else {"temperature": _TEMPERATURE, "seed": seed}
            ask = partial(self._from_server, self._client, messages, max_tokens)
            reply = wait_for(self._in_form(ask, options, schema) if schema else ask(options))
        else:
            reply = self._local.reply(messages, max_tokens, _TEMPERATURE, seed, schema)
        with self._lock:
            self.calls += 1
        usage = replace(reply.usage, model_seconds=time.perf_counter() - started)
        return replace(reply, text=_without_reasoning(reply.text), reasoning="", usage=usage)

    async def _in_form(self, ask: Callable[[Json], Awaitable[Reply]], options: Json, schema: Json) -> Reply:
        """vLLM's JSON grammar allows any white space, and a small model may write it up to its token limit.

        Such a reply is asked for again with a pattern for a schema. If that helps, later ones get it at once.
        """
        loose = options | {
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        }
        is_untried = self._needs_pattern is None
        first = None if self._needs_pattern else await ask(loose)
        if first and not (is_untried and first.cut and _BLANKS.search(first.text)):
            return first
        tight = options | {"structured_outputs": {"regex": as_pattern(schema)}}
        if first is None:
            return await ask(tight)
        try:
            again = await ask(tight)
        except Refused as refusal:
            self._needs_pattern = False if refusal.status in (400, 422) else None
            return first
        # A server that does not know the field may ignore it, and then keeps to no form at all.
        if re.fullmatch(tight["structured_outputs"]["regex"], again.text):
            self._needs_pattern = True
        elif not (again.cut or self._needs_pattern):
            self._needs_pattern = False
        return replace(again, usage=first.usage + again.usage)

    async def _from_server(
        self, client: Client, messages: list[Json], max_tokens: int, options: Json
    ) -> Reply:
        options = options | self._options
        try:
            return await client.chat(self.name, messages, max_tokens, **options)
        except Refused as refusal:
            if refusal.status not in (200, 400, 403, 413, 422, 451):
                raise
            # Content filters share no error code, so a harmless prompt tells one from a fault in the job.
            await client.chat(self.name, [{"role": "user", "content": "Say OK."}], max_tokens, **options)
            raise _PromptRefused(str(refusal), refusal.status) from None
