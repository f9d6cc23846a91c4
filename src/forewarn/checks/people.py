"""What describes a person, and so may be neither a feature nor a reason."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from forewarn.checks.text import stem, words_of
from forewarn.runs import Run
from forewarn.runs.effects import name_words

_OF_A_PERSON = re.compile(
    r"\b(?:(?:first|last|middle|given|family|full|nick|sur|fore) ?name|birth\w*|born|dob|age|gender|sex"
    r"|(?:tele)?phone|mobile|nationality|citizenship|ethnicity|race|religion|marital|passport|ssn"
    r"|pregnan\w+|blood|disability|veteran|immigration|pronouns)\b|^e ?mail$"
)
_OF_A_HOME = re.compile(
    r"\b(?:address|street|city|town|county|province|country|zip\w*|post(?:al| ?code)|e ?mail)\b(?! ids?$)"
    r"|(?:applicant|client|contact|customer|employee|guest|holder|member|passenger|patient|student) ?name\b"
)
_CATEGORY = re.compile(r"\b(?:status|stage|type|kind|category|priority|mode)$")
# A word with a capital that opens no sentence, the parts of an address or a handle, and a field's value.
_CAPITAL = re.compile(r"(?:(?<![.!?:\n] )|(?<=[Nn]ame: ))(?<![\n\w])(?<!^)[^\W\d_a-z][^\W\d_A-Z]+")
_HANDLE = re.compile(r"(?<![\w.+-])(?:[\w.+-]++@[\w.-]+|(?:[a-z]++[._]){2}\d+)")
_FIELD = re.compile(r"\b(\w++)['\"]?[:=] ?['\"]([^'\"\n]{1,60})")
_READ_CHARACTERS = 8000


@lru_cache(4096)
def _spaced(field: str) -> str:
    return " ".join(name_words(field[:200]))


@lru_cache(4096)
def is_personal(field: str) -> bool:
    return bool(_OF_A_PERSON.search(spaced := _spaced(field)) or _OF_A_HOME.search(spaced))


def is_person(fields: Iterable[str]) -> bool:
    """Whether a record with these fields is someone's own, so that all of it describes them."""
    return any(_OF_A_PERSON.search(_spaced(field)) for field in fields)


def names_a_category(field: str) -> bool:
    return _CATEGORY.search(_spaced(field)) is not None


def may_describe_someone(field: str, is_flag: bool, place: str) -> bool:
    """In a record that names someone, `status` and `visit_type` are a visit's, unlike `visa_type`."""
    words = _spaced(field).split()
    is_vague = is_flag or (len(words) > 1 and names_a_category(field))
    return is_vague and set(words).isdisjoint(name_words(place))


def personal_stems(runs: Iterable[Run]) -> set[str]:
    """The words that are a name, or part of an address, in at least a quarter of the runs that say them."""
    said, marked = Counter[str](), Counter[str]()
    for run in runs:
        texts = [text[:_READ_CHARACTERS] for text in (run.task, *(step.as_text() for step in run.steps))]
        whole, prose = "\n".join(texts), "\n".join(text for text in texts if not text.startswith(("[", "{")))
        plain = set(re.findall(r"\w+", prose))
        names = {name for name in _CAPITAL.findall(prose) if name.lower() not in plain}
        names.update(_HANDLE.findall(whole))
        names.update(value for field, value in set(_FIELD.findall(whole)) if is_personal(field))
        said.update(set(map(stem, words_of(" ".join(plain)))))
        marked.update(set(map(stem, words_of(" ".join(names)))))
    return {word for word, count in marked.items() if 4 * count >= said[word]}
