"""The secrets in this process's environment or in a caller's request, and the masks that stand for them."""

import hashlib
import json
import marshal
import os
import re
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import quote

callers_secrets = ContextVar[tuple[str, ...]]("secrets", default=())
MASK = re.compile(r"\[key_\w{4}\]")
_WORD = r"(?:v?\d{1,4}+|[A-Z]?[a-z]{1,14}+|[A-Z]{1,14}+)"
PLAIN_WORDS = re.compile(rf"{_WORD}(?:[_.,:#/ -]{_WORD}|[A-Z][a-z]{{1,13}}+)*+")
_NAME = re.compile(r"(?i)(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)|_(PASS|PWD|PAT|UR[LI]|DSN))S?(_\d+|_BASE)?$")
# A key may also name a column, a cache or a shard.
_MERE_KEY = re.compile(r"(?i)(?!.*(API|SECRET|ACCESS|PRIVATE|AUTH)).*KEYS?(_\d+)?$")
_PATH_OR_PLACEHOLDER = re.compile(r"<.*>|\$\{.*\}|[~.]?(/[a-z0-9_.-]{1,24})+|\d{1,11}")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_TOKEN = re.compile(r"(?<!\\)[\w-]++(?:\.[\w-]++)*+", re.ASCII)
_SHORTEST, _LONGEST, _PART = 8, 4096, 12
_is_secret_name = lru_cache(4096)(_NAME.search)


def secret_in(name: str, value: str) -> str:
    """What is secret of a value with a name like a secret's. A name, a path or a placeholder is not."""
    is_url = name.upper().endswith(("_URL", "_URI", "_DSN"))
    value = "".join(_URL_PASSWORD.findall(value)[:1]) if is_url else value.strip()
    is_name = (len(value) < _PART or _MERE_KEY.match(name)) and PLAIN_WORDS.fullmatch(value)
    return "" if len(value) < _SHORTEST or is_name or _PATH_OR_PLACEHOLDER.fullmatch(value) else value


def known_secrets() -> tuple[str, ...]:
    own = (secret_in(name, os.environ.get(name, "")) for name in filter(_is_secret_name, os.environ))
    return tuple(filter(None, (*own, *callers_secrets.get())))


def _mask_of(secret: str) -> str:
    """The same in every process, so that a value which was given is still given, and no other is."""
    # The checks take a value with three digits and no space for an id.
    signs = "0123456789" if sum(map(str.isdigit, secret)) >= 3 and " " not in secret else "bcdfghjkmp"
    digest = hashlib.sha256(ascii(secret.lower()).encode()).digest()
    return f"[key_{''.join(signs[byte % 10] for byte in digest[:4])}]"


@lru_cache(256)
def _spellings(secrets: tuple[str, ...]) -> tuple[dict[str, str], set[str]]:
    """In lower case, each way to write a secret with its mask, and the parts that give a copy of one away."""
    masks, parts = dict[str, str](), set[str]()
    for secret in sorted(secrets, key=len, reverse=True):
        escaped, in_url = json.dumps(secret)[1:-1], quote(secret, "", errors="replace")
        masks |= {
            text.lower(): _mask_of(secret) for text in (secret, escaped, json.dumps(escaped)[1:-1], in_url)
        }
        for word in _TOKEN.findall(secret[:_LONGEST]):
            if len(word) >= _PART and not PLAIN_WORDS.fullmatch(word):
                parts.update(re.findall("." * _PART, word.lower()), [word.lower()[-_PART:]])
    return masks, parts


def may_hold_secret(value: Any) -> bool:
    """A quick look, which lets most text and JSON pass untouched."""
    masks, parts = _spellings(secrets := known_secrets())
    with suppress(ValueError):
        spelt = marshal.dumps(value, 2).lower() if secrets else b""
        return any(sign.encode(errors="replace").lower() in spelt for sign in {*masks, *parts, *secrets})
    return bool(secrets)


def without_secrets(text: str) -> str:
    """Masks each secret, and any word with a long part of one, such as a cut or mistyped copy."""
    if not may_hold_secret(text):
        return text
    masks, parts = _spellings(known_secrets())
    for spelt, mask in masks.items():
        text = re.sub(re.escape(spelt), mask, text, flags=re.IGNORECASE)

    def unless_copied(word: re.Match[str]) -> str:
        return _mask_of(word[0]) if any(map(word[0].lower().__contains__, parts)) else word[0]

    return _TOKEN.sub(unless_copied, text)


def with_secrets(text: str) -> str:
    return MASK.sub(lambda mask: {_mask_of(own): own for own in known_secrets()}.get(mask[0], mask[0]), text)
