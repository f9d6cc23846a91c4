"""Masks keys, tokens and e-mail addresses. One value always gets one mask, so references survive."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from forewarn.base.secrets import PLAIN_WORDS, known_secrets
from forewarn.runs.schema import Run

# Escapes count as boundaries, because tool results are often JSON, URLs or terminal output inside text.
_START = r"(?:(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=%[0-9A-F]{2})|(?<=\[\dm)|(?<=[\[;]\d\dm)|(?<![\w\\]))"
_EMAIL = re.compile(_START + r"\w[\w.+'%-]{0,63}(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}(?!\w)")
_SURE = r"(?:api[_ -]?key|access[_-]?key|private[_-]?key|secret(?:[_-]?key(?:_base)?)?|passw(?:or)?d|\bpwd)"
_SURE_FIELD = re.compile(_SURE + "$", re.IGNORECASE)
_TOKEN_FIELD = re.compile("token$", re.IGNORECASE)
_IS = r"""(?:\\?["']|\*\*)?\s{0,3}(?:[:=>]| is )(?:\*\*)?\s{0,3}"""
_BARE = r"""[^\s"'\\&,;<]"""
# The patterns are slow, so each is tried only on a text that holds one of its cues, in any case.
_PATTERNS_BY_CUES = {
    "private": [
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w\s+/=\\:,-]{0,20000}?"
        r"-----END [A-Z ]{0,20}PRIVATE KEY-----|(?:(?:\s|\\n)+[\w+/=]{16,})+))",
    ],
    "sk- k_live_ k_test_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox aiza hf_ gsk_ npm_ akia asia eyj": [
        _START + r"((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{16,})",
        _START + r"((?:hf|gsk|npm)_[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16})",
        _START + r"(eyJ[\w-]{8,4096}\.[\w-]{8,8192}\.[\w-]{8,})",
    ],
    "bearer author": [
        r"(?i)\b(?:Bearer|Authorization\W{1,6}(?:Basic|Token)) +"
        r"((?=[a-z]{0,200}[^a-z\s])[\w~+/=-][\w.~+/=-]{10,}[\w~+/=-])",
    ],
    "://": [r"://[^\s/:@]{0,100}:([^\s/\"]{3,200})@"],
    "key secret passw pwd": [
        rf"""(?i){_SURE}{_IS}"((?:[^"\\\n]|\\.){{4,400}})\"""",
        rf"""(?i){_SURE}{_IS}(?:\\"|')([^"'\\\n]{{4,400}})""",
        # Unquoted, a plain word is prose or code, unless the name is an environment variable's.
        rf"(?i:{_SURE}{_IS}|--password )"
        rf"((?={_BARE}{{0,200}}(?:\d|[a-z][A-Z])){_BARE}{{3,400}}(?![.)]){_BARE})",
    ],
    "=": [rf"(?:PASSWORD|PASSWD|SECRET|KEY|TOKEN)=(?!\$)({_BARE}{{4,400}})"],
    # Agents also speak of currencies' tokens and of models' tokens, which are short.
    "token": [rf"""(?i)token{_IS}(?:\\?["'])?((?={_BARE}{{0,200}}\d){_BARE}{{7,400}}(?![.)]){_BARE})"""],
}
_SECRETS = [(cues.split(), list(map(re.compile, own))) for cues, own in _PATTERNS_BY_CUES.items()]
_STRUCTURE = ("agent", "name")
_SCHEMA_VALUES = ("default", "const", "example", "examples")
_UNTOUCHED = ("format", "outcome", "split")


class Redactor:
    def __init__(self, known: Iterable[str] = (), addresses: bool = True, remember: bool = False) -> None:
        """`known` secrets are masked whatever they look like. With `remember`, so are those found earlier."""
        self.counts = Counter[str]()
        self._masks: dict[str, str] = {}
        self._known, self._addresses, self._remember = set(known), addresses, remember

    def __call__(self, run: Run) -> Run:
        return Run.model_validate(self.masked(run.model_dump(exclude_defaults=True)))

    def masked(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A secret that is found once is masked wherever else it stands in these fields, named or not."""
        secrets = self._known if self._remember else set(self._known)

        def find(text: str, key: str) -> str:
            folded = text.casefold()
            for cues, patterns in _SECRETS:
                if any(map(folded.__contains__, cues)):
                    secrets.update(found for pattern in patterns for found in pattern.findall(text))
            is_token = _TOKEN_FIELD.search(key) and len(text) >= 8 and not text.isalpha()
            secrets.update([text] if is_token or (_SURE_FIELD.search(key) and len(text) >= 4) else ())
            return text

        each_text(fields, find)
        spellings = "|".join(
            re.escape(secret) for secret in sorted(secrets, key=lambda text: (-len(text), text))
        )
        known = re.compile(rf"{_START}(?:{spellings})(?!\w)")

        def mask(text: str, key: str) -> str:
            # A weak password may spell a speaker's name.
            if (key not in _STRUCTURE or not text.isalpha()) and any(map(text.__contains__, secrets)):
                text = known.sub(lambda found: self._mask("SECRET", found[0]), text)
            if not self._addresses or ("@" not in text and "%40" not in text):
                return text
            return _EMAIL.sub(lambda found: self._mask("EMAIL", found[0].lower().replace("%40", "@")), text)

        return {key: value if key in _UNTOUCHED else each_text(value, mask) for key, value in fields.items()}

    def _mask(self, kind: str, value: str) -> str:
        if value not in self._masks:
            self.counts[kind] += 1
            self._masks[value] = f"[{kind}_{self.counts[kind]}]"
        return self._masks[value]


def key_redactor() -> Redactor:
    return Redactor(known=known_secrets(), addresses=False, remember=True)


def each_text(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        # A key that is plain words names a field, even if a password happens to spell the same.
        # In a tool's schema, a parameter's default goes by the parameter's name.
        return {
            name if PLAIN_WORDS.fullmatch(str(name)) else change(str(name), ""): each_text(
                item, change, key if name in _SCHEMA_VALUES else str(name)
            )
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [each_text(item, change, key) for item in value]
    is_code = type(value) is int and (_SURE_FIELD.search(key) or 10**11 <= value < 10**100)
    if (is_code or isinstance(value, str)) and (text := change(str(value), key)) != str(value):
        return text
    return value
