"""Masks keys, tokens and e-mail addresses. One value always gets one mask, so references survive."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from forewarn.runs.schema import Run

# An escaped line break counts as a boundary, because tool results are often JSON inside text.
_START = r"(?:(?<=\\[nrt])|(?<![\w\\]))"
_EMAIL = re.compile(_START + r"\w[\w.+'%-]{0,63}(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}(?!\w)")
_NAME = r"(?:api[_ -]?key|access[_-]?key|private[_-]?key|secret(?:[_-]?key)?|token|passw(?:or)?d)"
_SECRET_FIELD = re.compile(_NAME + "$", re.IGNORECASE)
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
        r"[\w\s+/=\\:,-]{0,20000}?-----END [A-Z ]{0,20}PRIVATE KEY-----)",
        _START + r"((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{16,})",
        _START + r"((?:hf|gsk|npm)_[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16})",
        _START + r"(eyJ[\w-]{8,4096}\.[\w-]{8,8192}\.[\w-]{8,})",
        r"(?i)\b(?:Bearer|Authorization\W{1,6}Basic) +"
        r"((?=[a-z]{0,200}[^a-z\s])[\w~+/=-][\w.~+/=-]{10,}[\w~+/=-])",
        r"://[^\s/:@]{1,100}:([^\s/@]{3,200})@",
        rf"(?i){_NAME}\\?[\"']?\s{{0,3}}[:=]\s{{0,3}}\\?[\"']([^\"'\\\n]{{4,}})",
        # Unquoted, it must have a digit: `token = next_token` is code.
        rf"(?i){_NAME}\s{{0,3}}(?:[:=]| is )\s{{0,3}}"
        r"((?=[^\s\"'\\&,;]{0,200}\d)[^\s\"'\\&,;()]{5,}[^\s\"'\\&,;().])",
    )
]
_UNTOUCHED = ("format", "outcome", "split")


class Redactor:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._masks: dict[str, str] = {}

    def __call__(self, run: Run) -> Run:
        """A secret that is found once is masked wherever else it stands in the run, named or not."""
        fields, secrets = run.model_dump(exclude_defaults=True), set[str]()

        def find(text: str, key: str) -> str:
            secrets.update(found for pattern in _SECRETS for found in pattern.findall(text))
            secrets.update([text] if _SECRET_FIELD.search(key) and len(text) >= 4 else ())
            return text

        _each_text(fields, find)
        spellings = "|".join(
            re.escape(secret) for secret in sorted(secrets, key=lambda text: (-len(text), text))
        )
        known = re.compile(rf"{_START}(?:{spellings})(?!\w)" if secrets else "(?!)")

        def mask(text: str, key: str) -> str:
            text = known.sub(lambda found: self._mask("SECRET", found[0]), text)
            if "@" not in text and "%40" not in text:
                return text
            return _EMAIL.sub(lambda found: self._mask("EMAIL", found[0].lower().replace("%40", "@")), text)

        masked = {
            key: value if key in _UNTOUCHED else _each_text(value, mask) for key, value in fields.items()
        }
        return Run.model_validate(masked)

    def _mask(self, kind: str, value: str) -> str:
        if value not in self._masks:
            self.counts[kind] += 1
            self._masks[value] = f"[{kind}_{self.counts[kind]}]"
        return self._masks[value]


def _each_text(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        # Only an address is looked for in a key: a password may happen to spell a field's name.
        return {
            change(name, "") if "@" in name else name: _each_text(item, change, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_each_text(item, change, key) for item in value]
    return change(value, key) if isinstance(value, str) else value
