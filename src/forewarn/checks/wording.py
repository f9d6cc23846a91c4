"""What plain words show: the answer that a reply gives, signs of doubt, and a failed test."""

import re
from collections import Counter
from functools import lru_cache

_CUES = {
    "words of doubt": r"maybe|perhaps|probably|possibly|likely|might|seems?|appears?|assum\w+"
    r"|guess\w*|suggests?|approximate\w*|typically|not sure|unclear",
    "words of correction": r"however|wait|actually|instead|mistakes?|incorrect\w*|wrong|contradict\w+"
    r"|re-?(?:check|evaluat|examin|consider|visit|assess|think)\w*|apolog\w+|sorry|oops",
    "words of trying again": r"try|trying|again|still|different|another|alternative\w*",
    "words of giving up": r"unable|cannot|unfortunately|impossible|unknown|no (?:information|results?)"
    r"|(?:can|could|did|do|does|have)(?: ?not|n?[’']t) (?:find|found|provide|know|determine|work|help|solve)",
}
_CUE = re.compile(rf"\b(?:{'|'.join(f'({words})' for words in _CUES.values())})\b")
_CUE_NAMES = list(_CUES)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]{0,40}\}){0,60}\}){1,100})\}")
_STATED = re.compile(r"\banswer(?: is:?|:)\s{1,3}(\S.{0,200}?)(?:\.\s|\.?$)", re.IGNORECASE | re.MULTILINE)
_CONCLUDED = re.compile(
    r"\b(?:therefore|thus|hence|so)\b.{0,200}(?:\bis|\bare|=) ?"
    r"((?=\S{0,20}\d)\S{1,40})(?: \w{1,20}){0,2}\.?$",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"\\(?:text|mathrm|left|right|[,!()\[\]])|(?<=\\)d(?=frac)|[\s$*{}\"'`]|^\w ?=|\.0*$")
_FAILURE = re.compile(r"^(?:FAIL(?:ED)?\b|Traceback \()|\b[1-9]\d{0,5} (?:failed|failing)\b", re.MULTILINE)
_END = 600


# A live step is read when it is judged, and again when its run comes back.
@lru_cache(256)
def cues_in(text: str) -> Counter[str]:
    return Counter(_CUE_NAMES[(cue.lastindex or 1) - 1] for cue in _CUE.finditer(text.lower()))


def shows_failure(output: str) -> bool:
    """A pipe hides a program's exit code, but not what it prints."""
    return _FAILURE.search(output[-4 * _END :]) is not None


@lru_cache(256)
def answer_in(text: str) -> str:
    """The answer that a reply ends with, as it is written. Empty if there is none."""
    end = text.rstrip()[-_END:]
    found = _BOXED.findall(end) or _STATED.findall(end) or _CONCLUDED.findall(end[-250:])
    return found[-1].strip("$*. ") if found else ""


def answer_key(answer: str) -> str:
    """The same for two spellings of one answer."""
    return _MARKUP.sub("", answer).casefold()
