"""Questions to a chat model, here or on a server. Each reply is saved, so none is paid for twice."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from forewarn.errors import InputError, first_line
from forewarn.models.background import wait_for
from forewarn.models.client import Client
from forewarn.models.hub import weights_hash
from forewarn.models.interface import ModelFailure
from forewarn.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_AT_ONCE = 8


def _without_reasoning(reply: str) -> str:
    """Reasoning that was cut short is no answer, whatever it says."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


class ChatModel:
    def __init__(self, name: str, base_url: str | None, cache: Path) -> None:
        self.name, self.calls = name, 0
        self._client = Client(base_url) if base_url else None
        self._identity = self._client.base_url if self._client else weights_hash(name)
        self._cache, self._lock = cache, threading.Lock()

    def ask(self, prompt: str, max_tokens: int, seed: int | None = None) -> str:
        """With a seed the reply is sampled, and without one it is the most likely."""
        key = hashlib.sha256(
            ascii((self._identity, self.name, prompt, max_tokens, seed)).encode()
        ).hexdigest()
        with self._saved() as saved:
            found = saved.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        if found:
            return json.loads(found[0])
        reply = self._generate([{"role": "user", "content": prompt}], max_tokens, seed)
        with self._saved() as saved:
            saved.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", (key, json.dumps(reply)))
            self.calls += 1
        return reply

    def each(self, work: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
        """Several at a time on a server. A failure ends the job, which the saved replies let resume."""
        progress, results = Progress(title, len(items)), []
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for result in (pool.map if self._client else map)(work, items):
                results.append(result)
                progress.update(len(results))
        except ModelFailure as failure:
            raise InputError(f"{failure}; repeat the command to go on from the saved replies") from None
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return results

    @contextmanager
    def _saved(self) -> Iterator[sqlite3.Connection]:
        self._cache.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._lock, closing(sqlite3.connect(self._cache, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)")
                yield database
        except sqlite3.Error as error:
            raise InputError(
                f"cannot keep replies in {self._cache} ({error}); choose another --cache"
            ) from None

    @cached_property
    def _local(self) -> Any:
        from forewarn.models.local import LocalModel

        model = LocalModel.load(self.name)
        if not model.tokenizer.chat_template:
            raise InputError(f"{self.name} has no chat template; use an instruction-tuned model")
        return model

    def _generate(self, messages: list[dict[str, str]], max_tokens: int, seed: int | None) -> str:
        if self._client:
            options = {} if seed is None else {"temperature": 0.7, "seed": seed}
            reply = wait_for(self._client.chat(self.name, messages, max_tokens, **options))
            return _without_reasoning(reply.text)
        import torch

        from forewarn.models.local import sample

        tokenizer, end = self._local.tokenizer, self._local.tokenizer.eos_token_id
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.encode(text, add_special_tokens=False)
        if seed is None:
            answer = self._local.session().generate(ids, max_tokens, lambda so_far: so_far[-1] == end)
        else:
            torch.manual_seed(seed)
            try:
                (answer,) = sample(self._local.model, [ids], 1, max_tokens, [end], 0.7, 1.0)
            except RuntimeError as error:
                raise ModelFailure(first_line(error)) from error
        return _without_reasoning(tokenizer.decode(answer, skip_special_tokens=True))
