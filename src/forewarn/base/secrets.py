"""The secrets in this process's environment or in a caller's request, and the masks that stand for them."""

import hashlib
import html
import json
import marshal
import os
import re
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

callers_secrets = ContextVar[tuple[str, ...]]("secrets", default=())
MASK = re.compile(r"\[key_\w{4}\]")
_WORD = r"(?![a-z]{0,9}[b-df-hj-np-tv-xz]{6})[a-z]{0,15}+(?:[A-Z][a-z]{1,14}+)*+[A-Z]{0,15}+\d{0,8}+"
PLAIN_WORDS = re.compile(rf"{_WORD}(?:[_.,:#/~ -]{_WORD})*+")
_PIECE = re.compile(r"[A-Za-z0-9+/]+")
_NEVER = r"(PARTITION|SORT|CACHE|IDEMPOTENCY|PUBLIC)_KEY|_(ID|NAME|ARN|FILE|PATH|DIR)$|NO_PROXY"
_SURE = r"TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|_PWD?|(API|SECRET|ACCESS|PRIVATE|CRYPT|SIGN|LICEN|MASTER).*KEY"
# Under these names, as under TOKEN_HEADER, only a value that looks random is a secret.
_MAYBE = r"KEY|CREDENTIAL|_PAT|_UR[LI]|_DSN|AUTH$|PROXY$|CONNECTION_STRING"
_NAME = re.compile(rf"(?i)(?!.*({_NEVER})).*({_SURE}|{_MAYBE})S?(_|$)")
_SURE_NAME = re.compile(rf"(?i)({_SURE})S?(_\d+|_BASE)?$")
_HOLDER = re.compile(r"\w[\w+:]{0,30}://|(\w[\w ]{0,30}=[^;]++;)+\w[\w ]{0,30}=[^;=]")
_HELD = re.compile(r"(?i)://[^\s/:@]*+:([^\s/]+)@|(?:password|pwd|key|token)=([^\s;&]+)|://(\w{20,}+)@")
_PLACEHOLDER = re.compile(r"<.*>|\$\{.*\}|\[\w+\]|[~.]?(/[a-z0-9_.-]{1,24})+|\d{,11}|[a-z_ -]{,11}")
_MARKED_WORD = re.compile(rb"\\[nrt]|\\u\w{4}|%\w\w|[\w\xff]+")
_SHORTEST, _LONGEST, _ESCAPED, _PART = 8, 4096, 256, 12


def _blotted(text: str) -> str:
    """With NULs in place of the pieces that look random."""
    return _PIECE.sub(lambda own: own[0] if PLAIN_WORDS.fullmatch(own[0]) else "\0" * len(own[0]), text)


@lru_cache(256)
def secret_in(name: str, value: str) -> str:
    """What is secret of a value with a name like a secret's. A name, a path or a placeholder is not."""
    if _HOLDER.match(value := value.strip()) and not _SURE_NAME.search(name):
        return secret_in("password", unquote("".join(next(iter(_HELD.findall(value)), ()))))
    is_sure = _SURE_NAME.search(name) and not value.startswith(("/", "~"))
    is_slight = len(value) < _SHORTEST or len(set(value)) < 4 or _PLACEHOLDER.fullmatch(value)
    return value if not is_slight and (is_sure or "\0" * 6 in _blotted(value)) else ""


@lru_cache(4)
def _secret_names(names: tuple[str | bytes, ...]) -> list[str]:
    return list(filter(_NAME.match, map(os.fsdecode, names)))


def known_secrets() -> tuple[str, ...]:
    """The longest first, since one may contain another."""
    # Decoding every name, as `os.environ` would, costs more than most of the searches that follow.
    names = _secret_names(tuple(getattr(os.environ, "_data", os.environ)))
    own = (secret_in(name, os.environ.get(name, "")) for name in names)
    return tuple(sorted(filter(None, (*own, *callers_secrets.get())), key=len, reverse=True))


def _mask_of(secret: str) -> str:
    """The same in every process, so that a value which was given is still given, and no other is."""
    # The checks take a value with three digits and no space for an id.
    signs = "0123456789" if sum(map(str.isdigit, secret)) >= 3 and " " not in secret else "bcdfghjkmp"
    digest = hashlib.sha256(ascii(secret.lower()).encode()).digest()
    return f"[key_{''.join(signs[byte % 10] for byte in digest[:4])}]"


def _folded(text: str) -> bytes:
    return text.encode("ascii", "replace").lower()


def _spellings(sign: re.Match[str]) -> str:
    """As it is, or escaped, even repeatedly, for JSON, a URL or HTML."""
    in_json = (sign[0], json.dumps(sign[0])[1:-1].removeprefix("\\"), f"u{ord(sign[0]):04x}")
    others = "|".join(map(re.escape, (sign[0], html.escape(sign[0]), sign[0].replace(" ", "+"))))
    in_url = "".join(f"%(?:25)*{byte:02x}" for byte in sign[0].encode(errors="replace"))
    return rf"(?:{in_url}|\\{{1,7}}(?:{'|'.join(map(re.escape, in_json))})|{others})"


@lru_cache(256)
class _Secret:
    def __init__(self, text: str) -> None:
        self.spelt = re.sub(r"[^A-Za-z0-9]", _spellings, text[:_ESCAPED]) + re.escape(text[_ESCAPED:])
        self._pieces = sorted(re.findall(b"[a-z0-9]+", _folded(text[:_ESCAPED])), key=len, reverse=True)
        self._parts, half, blotted = dict[bytes, set[bytes]](), _PART // 2, _blotted(text)
        for start in range(min(len(text), _LONGEST) - _PART + 1):
            # A part gives the secret away only if much of it is random, unlike a key's well-known prefix.
            if blotted.count("\0", start, start + _PART) >= half:
                # Neighbours share a core, which makes the search several times quicker.
                core = _folded(text[start + -start % half :][: half + 1])
                self._parts.setdefault(core, set()).add(_folded(text[start : start + _PART]))

    def parts_in(self, text: bytes) -> list[bytes]:
        return [part for core, own in self._parts.items() if core in text for part in own if part in text]

    def may_be_in(self, text: bytes) -> bool:
        return all(piece in text for piece in self._pieces) or bool(self.parts_in(text))


def may_hold_secret(value: Any) -> bool:
    """A quick look, which lets most text and JSON pass untouched."""
    secrets = known_secrets()
    with suppress(ValueError):
        spelt = marshal.dumps(value).lower() if secrets else b""
        return any(_Secret(secret).may_be_in(spelt) for secret in secrets)
    return True


def without_secrets(text: str) -> str:
    """Masks each secret, and any word with a long part of one, such as a cut or mistyped copy."""
    secrets = [secret for secret in known_secrets() if _Secret(secret).may_be_in(_folded(text))]
    for secret in secrets:
        text = re.sub(_Secret(secret).spelt, _mask_of(secret), text, flags=re.IGNORECASE)
    marked, kept, end = bytearray(folded := _folded(text) if secrets else b""), [], 0
    for part in (part for secret in secrets for part in _Secret(secret).parts_in(folded)):
        for found in re.finditer(re.escape(part), folded):
            marked[found.start() : found.end()] = b"\xff" * _PART
    for word in (word for word in _MARKED_WORD.finditer(marked) if b"\xff" in word[0]):
        kept += [text[end : word.start()], _mask_of(text[word.start() : (end := word.end())])]
    return "".join([*kept, text[end:]])


def with_secrets(text: str) -> str:
    return MASK.sub(lambda mask: {_mask_of(own): own for own in known_secrets()}.get(mask[0], mask[0]), text)
