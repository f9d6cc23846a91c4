"""Checks for a miscopied value: an id or an amount in a reply, or the user's own text in a call."""

import re

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import quoted, words_of

QUOTATION = re.compile(r"""(?<!\w)['"‘“](\S.{0,400}?)['"’”](?!\w)""", re.DOTALL)
_ID = re.compile(r"(?<![\w.@-])(?:[\w.+-]{1,64}@[\w-]+\.[\w.]*\w|#?[A-Za-z_]{0,20}\d{5,}\w*)", re.ASCII)
_PART_OF_AN_ID = re.compile(r"[0-9@](?:(?<=@)|[0-9]{4})")
_AMOUNT = re.compile(r"[$€£]\d[\d,]*\.\d\d")
_MOST_VALUES = 30


def _dictated(text: str) -> list[tuple[str, list[str]]]:
    return [(quotation, words_of(quotation)) for quotation in QUOTATION.findall(text)[:_MOST_VALUES]]


def check_quotes(draft: Draft, memory: Memory, found: Findings) -> None:
    sources = (memory.user, memory.result, memory.system)
    ids = _ID.findall(draft.said) if memory.results and _PART_OF_AN_ID.search(draft.said) else []
    for value in ids[:_MOST_VALUES]:
        if not any(source.holds_value(value, words_of(value)) for source in sources):
            found.flag("misquoted value", f"the reply gives {quoted(value)}, which no user or tool gave")
    for amount in _AMOUNT.findall(draft.said)[:_MOST_VALUES]:
        found.count("amounts with no source", not any(source.holds_numbers(amount) for source in sources))
    for call in draft.writes:
        dictated = memory.requests[-1].read(_dictated)
        for argument in call.of_kind("word", "text"):
            if any(words == argument.words for _, words in dictated):
                found.count("values as dictated")
                continue
            for text, words in dictated:
                shared = len({*words} & {*argument.words}) / max(len({*words, *argument.words}), 1)
                if len(words) > 1 and shared >= 0.5 and not memory.user.holds(argument.words):
                    found.flag(
                        "reworded", f"{call.name} has {argument.shown}, but the user wrote {quoted(text)}"
                    )
                    break
