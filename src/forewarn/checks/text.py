"""Splitting text into words, stems and numbers, and looking up phrases. All the checks share these."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from forewarn.checks.calendar import iso_dates

# Thai, Chinese, Japanese and Korean join an id to the words around it, so each of their letters stands alone.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\d+")
_MARK = re.compile(rf"[^\x00-\x7f\w{_UNSPACED}]")
_DIGITS = re.compile("([0-9][0-9]*)")
_SPACED = "".join(sign if sign.isalnum() else " " for sign in map(chr, range(128)))
_ESCAPE = re.compile(r"\x1b\[[0-9;]*m|\\(?:(?:u001b|x1b)\[[0-9;]*m|(?<!\\\\)\\*+[ntr]|u([0-9a-fA-F]{4}))")
# A pattern that opens with a set of characters, and only then looks behind, is found several times as fast.
_HASH = re.compile(r"[0-9a-f](?<!\w.)[0-9a-f]{7,127}\b")
ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]*\w", re.ASCII)
# A capital that only opens a sentence marks no name.
NAME = re.compile(r"[A-Z](?<=[^\w\n].)(?<![.!?:\n] .)[a-z]+")
NUMBER = re.compile(r"[\d.](?<![\w.].)(?:(?<=\.)\d+|(?<!\.)(?:\d{0,2}(?:,\d{3})+|\d{0,14})(?!\d)(?:\.\d+)?)")
ADMITS = re.compile(
    r"\b(unable|unfortunately|sorry|apolog\w+|cannot|can[’']t|could ?n[o’']t"
    r"|not (able|possible|allowed|eligible)"
    r"|fail(ed|ure)|error|(do|does) ?n[o’']t have)\b",
    re.IGNORECASE,
)
_REFUSES = re.compile(r"^\W*no\b|\b(not|n[’']t) (correct|proceed|confirm|go ahead)", re.IGNORECASE)
_AGREES = re.compile(
    r"\b(yes|yeah|yep|confirm\w*|go ahead|proceed|correct|sure|ok(ay)?|please do)\b", re.IGNORECASE
)
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ings?|ions?|ie[sd]|e[sd]|[sey])$")
_QUOTED_CHARACTERS, _SEARCHED_CHARACTERS = 60, 64_000
LONGEST_PHRASE = 3
_IRREGULAR = {
    "sent": "send",
    "made": "make",
    "paid": "pay",
    "bought": "buy",
    "sold": "sell",
    "wrote": "write",
}
FILLERS = frozenset(
    """a about all am an and any are as at be been but by can could d did do for from had has have i if in
    is it its just like ll m me my need no not of on or our please re s so t that the their them
    then there they this to us ve want was we what which will with would yes you your""".split()
)


def words_of(text: str) -> list[str]:
    return _words(plain_text(text))


def _words(plain: str) -> list[str]:
    # Most text is ASCII but for its punctuation, and splitting that is much quicker than the pattern.
    if len(plain) > 40 and (plain := plain if plain.isascii() else _MARK.sub(" ", plain)).isascii():
        return " ".join(_DIGITS.split(plain.translate(_SPACED))).split()
    return _WORD.findall(plain)


def plain_text(text: str) -> str:
    """In lower case, and without JSON's escapes and a terminal's colours, which would join the next word."""
    if "\\" in text or "\x1b" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return text.casefold()


def agrees(text: str) -> bool:
    return bool(_AGREES.search(text)) and not _REFUSES.search(text)


def is_english(text: str) -> bool:
    return any(word in FILLERS and word not in ("will", "was") and len(word) > 2 for word in words_of(text))


@lru_cache(65536)
def stem(word: str) -> str:
    root = _ENDING.sub("", _IRREGULAR.get(word, word))
    return root[:-1] if len(root) > 3 and root[-1] == root[-2] and not root[-1].isdigit() else root


def numbers_of(text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in NUMBER.findall(text)]


def quoted(text: str) -> str:
    """The start of a long text, with the gap marked outside the quotation marks."""
    start = text.strip().partition("\n")[0][:_QUOTED_CHARACTERS]
    if '"' in start:
        start = max(start.split('"'), key=len).strip()
    return f'"{start}"' + ("…" if len(start) < len(text.strip()) else "")


def folded(name: str) -> str:
    """A tool's name, the same in every spelling."""
    return name.lower().replace("mcp__", "").replace("_", "").replace(".", "").replace("-", "")


def value_key(text: str, day_first: bool = False) -> str:
    """A value, the same in every spelling. The id "0012" may come back as the integer 12."""
    return text.lstrip("0") or "0" if text.isdigit() else iso_dates(text, day_first).casefold()


def plain_number(value: float) -> str:
    return f"{value:.10g}"


def _runs_of(words: Sequence[str], size: int) -> Iterator[str]:
    return map(" ".join, zip(*(words[start:] for start in range(size)), strict=False))


class Phrases:
    """An index of the words, phrases and numbers from one source, such as the user or the tools."""

    def __init__(self, text: str = "") -> None:
        # Unlike a set, it is not walked by the garbage collector, which would stall a service.
        self._known: dict[str, None] = {}
        self._newest = ""
        """The words of the latest texts, a text to a line. To search these costs less than to index them."""
        self.numbers: set[float] = set()
        self._addresses: set[str] = set()
        self.middles: list[Callable[[str], bool]] = []
        """Each tells whether a value is in a text of which only the ends were added."""
        self.add(text)

    def add(self, text: str) -> None:
        if not text:
            return
        if (respelt := iso_dates(text)) != text:
            text = f"{text}\n{respelt}"
        words = _words(plain := plain_text(text))
        self._known |= dict.fromkeys(words)
        self._newest += f" {' '.join(words)} \n"
        while len(self._newest) > _SEARCHED_CHARACTERS:
            oldest, _, self._newest = self._newest.partition("\n")
            for size in range(2, LONGEST_PHRASE + 1):
                self._known |= dict.fromkeys(_runs_of(oldest.split(), size))
        self.numbers.update(numbers_of(text))
        self._addresses.update(ADDRESS.findall(plain) if "@" in plain else ())
        # A commit or a container is often named by the start of its hash.
        for found in _HASH.findall(plain):
            for size in range(7, min(len(found), 13)) if not found.isdigit() else ():
                short = words_of(found[:size])
                self._known |= dict.fromkeys(_runs_of(short, min(LONGEST_PHRASE, len(short))))

    def holds_value(self, text: str, words: Sequence[str]) -> bool:
        """An address is there only whole, since the end of another one is someone else's."""
        is_address = "@" in text and ADDRESS.fullmatch(text)
        is_known = text.casefold() in self._addresses if is_address else self.holds(words)
        return is_known or (bool(words and self.middles) and any(holds(text) for holds in self.middles))

    def holds_numbers(self, text: str) -> bool:
        return all(map(self.holds_number, numbers_of(text)))

    def holds_number(self, number: float) -> bool:
        """In a middle the whole part is enough, since the rest has many spellings."""
        spellings = (holds(f"{number // 1:{comma}.0f}") for holds in self.middles for comma in ("", ","))
        return number in self.numbers or (bool(self.middles) and any(spellings))

    def share_of(self, words: Sequence[str]) -> float:
        return sum(word in self._known for word in words) / len(words) if words else 0.0

    def holds(self, words: Sequence[str]) -> bool:
        for start in range(max(1, len(words) - LONGEST_PHRASE + 1)):
            if (phrase := " ".join(part := words[start : start + LONGEST_PHRASE])) not in self._known:
                if not (part and all(map(self._known.__contains__, part)) and f" {phrase} " in self._newest):
                    return False
                self._known[phrase] = None
        return True
