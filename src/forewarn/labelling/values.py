"""Finding the numbers, codes and names in runs, and choosing plausible replacements for them."""

import calendar
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs import Run, Step

# Latin, Greek and Cyrillic letters, since `re` has no class for a letter's case.
_LETTERS = [chr(code) for code in (*range(0x530), *range(0x1E00, 0x2000)) if chr(code).isalpha()]
_UPPER, _LOWER = ("".join(filter(case, _LETTERS)) for case in (str.isupper, str.islower))
_CAPITALISED = rf"[{_UPPER}][{_LOWER}]{{2,}}\b"
_NAME = re.compile(rf"{_CAPITALISED}(?: {_CAPITALISED}){{0,3}}")
_FORMS = {
    "address": re.compile(r"\w[\w.+-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,4}"),
    "uuid": re.compile(r"[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}\b"),
    "month": re.compile("|".join(calendar.month_name[1:])),
    "weekday": re.compile("|".join(calendar.day_name)),
}
_VALUE = re.compile(
    rf"(?<![\w.:/-])(?:{_FORMS['address'].pattern}|{_FORMS['uuid'].pattern}"
    r"|\d{4}-\d\d-\d\d(?=T|\b)|\d\d?:\d\d(?::\d\d)?|\d+(?:,\d{3})*(?:\.\d+)?(?![\w:/-]|[.,]\d)"
    r"|(?=[A-Z-]{1,40}\d)[A-Z][A-Z\d]{0,9}(?:-[A-Z\d]{1,12}){1,4}\b|[a-z]{2,10}-\d{3,12}\b"
    rf"|(?=\w{{0,40}}\d)(?=\w{{0,40}}[A-Za-z])\w{{3,41}}\b|[A-Z]{{3,8}}\b|{_NAME.pattern})"
)
_SENTENCE = re.compile(rf"\s[{_LOWER}]+\s")
_CUE = re.compile(rf"([$€£#]|[{_UPPER}{_LOWER}_]+)[\W_]{{0,6}}$")
_MID_SENTENCE = re.compile(rf"[{_LOWER},] \Z")
_OPENS_A_SENTENCE = "^"
# One that stands alone, and not in an id or an address.
WORD = re.compile(rf"(?<![\w.@])[{_UPPER}{_LOWER}]+(?![\w@]|\.\w)")
_FORM_OF_LETTER = str.maketrans(dict.fromkeys(_UPPER, "A") | dict.fromkeys(_LOWER, "a"))


@dataclass(frozen=True)
class Value:
    text: str
    cue: str
    """The field's name, or else the word or sign before it."""

    @property
    def shape(self) -> str:
        if form := next((name for name, form in _FORMS.items() if form.fullmatch(self.text)), None):
            return form
        if self.is_code:
            return f"code{len(self.text)}"
        return re.sub("a+", "a", re.sub(r"\d", "9", self.text.translate(_FORM_OF_LETTER)))

    @property
    def is_code(self) -> bool:
        return bool(re.fullmatch(r"[A-Z0-9]{5,}", self.text)) and not self.text.isdigit()

    @property
    def is_field(self) -> bool:
        return self.cue.startswith(".")

    @property
    def is_entity(self) -> bool:
        return any(character.isalpha() for character in self.text)

    @property
    def is_words(self) -> bool:
        return self.text.replace(" ", "").isalpha()


def values_in(data: Any, key: str = "") -> Iterator[Value]:
    if isinstance(data, dict | list):
        for name, item in data.items() if isinstance(data, dict) else ((key, item) for item in data):
            yield from values_in(item, name)
    elif isinstance(data, str | int | float) and not isinstance(data, bool):
        text = str(data)
        # A field that holds sentences, such as a summary, says nothing about the kind of a value in it.
        key = "" if _SENTENCE.search(text) else key
        for found in _VALUE.finditer(text):
            if _numbers_an_item(found):
                continue
            value = Value(found[0], f".{key}")
            # Nor does it about one word among others, such as a query's keyword.
            if key and (value.text == text or not value.is_words):
                yield value
            else:
                yield Value(found[0], _cue(found))


def _cue(found: re.Match[str]) -> str:
    before = found.string[max(0, found.start() - 24) : found.start()]
    if _NAME.fullmatch(found[0]) and not _MID_SENTENCE.search(before):
        return _OPENS_A_SENTENCE
    return cue[1].lower() if (cue := _CUE.search(before)) else ""


def _numbers_an_item(found: re.Match[str]) -> bool:
    """The 2 in a list's "2." is layout."""
    if len(found[0]) > 2 or not found.string.startswith((". ", ") "), found.end()):
        return False
    return not found.string[max(0, found.start() - 12) : found.start()].rpartition("\n")[2].strip(" *#")


def run_values(run: Run) -> list[list[Value]]:
    """Each step's values. One in prose takes the field that holds it elsewhere, which tells its kind."""
    found = [
        list(values_in([unpacked(step.content), *(call.arguments for call in step.tool_calls)]))
        for step in run.steps
    ]
    fields = {value.text: value for own in reversed(found) for value in own if value.is_field}
    common = {word for step in run.steps for word in WORD.findall(step.as_text()) if word.islower()}
    return [[meant for value in own for meant in _meant(value, fields, common)] for own in found]


def _meant(value: Value, fields: Mapping[str, Value], common: set[str]) -> list[Value]:
    if value.is_field:
        return [value]
    if not _NAME.fullmatch(value.text):
        return [fields.get(value.text, value)]
    words = value.text.split()
    if held := list(_held(words, fields)):
        return held
    # Capitals mark no name at a sentence's start, or on words that the run also writes without them.
    is_plain = value.cue == _OPENS_A_SENTENCE or common.issuperset(word.lower() for word in words)
    return [] if is_plain else [value]


def _held(words: list[str], fields: Mapping[str, Value]) -> Iterator[Value]:
    """The longest stretches that fields hold: "Dear Ada Moss" has a full name, or a first and a last."""
    while words:
        stretches = (" ".join(words[:end]) for end in range(len(words), 0, -1))
        held = next((fields[text] for text in stretches if text in fields), None)
        if held:
            yield held
        words = words[len(held.text.split()) if held else 1 :]


def mentions(text: str, value: str) -> bool:
    return _whole(value).search(text) is not None


def _whole(*values: str) -> re.Pattern[str]:
    either = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?<!\d[.,:/-])(?:{either})(?=T\d|(?!\w|[.,:/-]\d))")


def substituted_text(text: str, names: Mapping[str, str]) -> str:
    return _whole(*names).sub(lambda found: found[0] if _numbers_an_item(found) else names[found[0]], text)


def substituted(step: Step, names: Mapping[str, str]) -> Step:
    """Replaces each value everywhere in the step, so that the step does not contradict itself."""

    def change(data: Any) -> Any:
        if isinstance(data, dict):
            return {name: change(item) for name, item in data.items()}
        if isinstance(data, list):
            return [change(item) for item in data]
        if isinstance(data, str):
            return substituted_text(data, names)
        if isinstance(data, int | float) and not isinstance(data, bool) and (old := str(abs(data))) in names:
            return type(data)(str(data).replace(old, names[old]))
        return data

    calls = [call.model_copy(update={"arguments": change(call.arguments)}) for call in step.tool_calls]
    return step.model_copy(
        update={"content": change(step.content), "thought": change(step.thought), "tool_calls": calls}
    )


class ValuePool:
    """The values that agents write, by cue and shape, so that replacements follow the real distribution."""

    def __init__(self, runs: Iterable[Run], inputs: bool = False) -> None:
        """With `inputs`, what tools and users wrote counts too."""
        seen = dict.fromkeys(
            (run.task_key, value)
            for run in runs
            for own, outside in zip(run_values(run), run.input_steps(), strict=True)
            if inputs or not outside
            for value in own
        )
        self._texts: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for _, value in seen:
            for cue in (value.cue, None):
                self._texts[cue, value.shape].append(value.text)
        self._known = {key: set(texts) for key, texts in self._texts.items()}

    def replacement(self, value: Value, nearby: list[Value], draw: random.Random) -> str | None:
        """A similar value. Half of the time it is from this run, which a check for new values would miss."""
        alike = [other for other in nearby if other.shape == value.shape and other.text != value.text]
        usual = self._known.get((value.cue, value.shape), set())
        fitting = [other.text for other in alike if other.cue == value.cue or other.text in usual]
        if fitting and draw.random() < 0.5:
            return draw.choice(fitting)
        # Any number of the right form will do, but a name must be one that stands in such a place.
        for cue in (value.cue,) if value.is_entity else (value.cue, None):
            texts = self._texts.get((cue, value.shape), [])
            if others := [text for text in draw.sample(texts, min(len(texts), 50)) if text != value.text]:
                return others[0]
        return draw.choice(fitting) if fitting else None
