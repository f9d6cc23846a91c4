"""Checks where each argument of a call came from."""

import re
from dataclasses import replace
from itertools import islice

from forewarn.checks.calendar import moment_of
from forewarn.checks.calls import Argument
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import numbers_of, quoted, words_of

_NEEDS_A_SOURCE = ("id", "address")
_NO_SOURCE = {
    "schema": "is only in the tool's description",
    "agent": "only an agent has said, and no user or tool",
    "nowhere": "is in no message or result",
}
_TOKEN = re.compile(r"\w[\w-]{4,80}\w", re.ASCII)
_ID_LIKE = re.compile(r"(?=.*[A-Za-z])(?:\D*\d){3}")
_MOST_TOKENS = 20


def origin_of(argument: Argument, memory: Memory) -> str:
    if argument.kind in ("blank", "flag"):
        return argument.kind
    if argument.kind == "date" and (moment := moment_of(argument.key)):
        if (moment.month, moment.day) in memory.user_days:
            return "user"
        if moment.date() == memory.today:
            return "system"
    text, is_amount = argument.text, argument.kind == "number" and numbers_of(argument.text)
    sources = (memory.user, memory.result, memory.system, memory.described(argument.tool), memory.agent)
    for name, source in zip(("user", "result", "system", "schema", "agent"), sources, strict=True):
        if source.holds_numbers(text) if is_amount else source.holds_value(text, argument.words):
            return name
    return "result" if argument.kind == "id" and argument.key in memory.records else "nowhere"


def is_unsourced(argument: Argument, origin: str) -> bool:
    return argument.kind in _NEEDS_A_SOURCE and bool(argument.words) and origin in _NO_SOURCE


def _check_inside(argument: Argument, memory: Memory, found: Findings) -> None:
    """A shell command or a query holds its ids among its words."""
    tokens = (
        token for token in _TOKEN.findall(argument.text) if _ID_LIKE.match(token) and not moment_of(token)
    )
    for token in islice(tokens, _MOST_TOKENS):
        inner = replace(argument, text=token, kind="id", words=words_of(token), key=token.casefold())
        if origin_of(inner, memory) == "nowhere":
            text = f"{argument.tool} has {quoted(token)} in {argument.name}, which is in no message or result"
            found.flag("unsourced id", text)


def check_origins(draft: Draft, memory: Memory, found: Findings) -> None:
    for call in draft.calls:
        for argument in call.arguments:
            origin = origin_of(argument, memory)
            found.count(f"share of values from {origin}", 1 / len(call.arguments) / len(draft.calls))
            found.count(f"{argument.kind} values from {origin}")
            if argument.kind in ("word", "text"):
                found.measure("words not the user's", 1 - memory.user.share_of(argument.words))
            # The middle of a long text is not searched for a date's other spellings.
            is_sure = argument.kind != "text" and not (argument.kind == "date" and memory.characters_cut)
            unseen = origin in ("agent", "nowhere") and is_sure
            sentence = f"{argument.discreet_use}, which neither the user nor a tool gave" if unseen else ""
            found.trait(f"{argument.place} from {origin}", sentence)
            if argument.kind in ("word", "flag", "number"):
                is_category = memory.is_category(call.name, argument.name, argument.text, argument.kind)
                found.value(f"{argument.place}={argument.text.casefold()}", argument.use, is_category)
            if is_unsourced(argument, origin):
                found.flag(f"unsourced {argument.kind}", f"{argument.use}, which {_NO_SOURCE[origin]}")
            if argument.kind in ("word", "text"):
                _check_inside(argument, memory, found)
        if isinstance(call.given, dict):
            for name, value in call.given.items():
                if isinstance(value, list):
                    found.measure("longest list", len(value))
                    sentence = f"{call.name} has {len(value)} in its list of {name}"
                    found.trait(f"{call.name}.{name} has {min(len(value), 4)}", sentence)
    for result in memory.results:
        given = () if result.refused else result.call.of_kind(*_NEEDS_A_SOURCE)
        if guessed := [item for item in given if is_unsourced(item, origin_of(item, memory))]:
            found.count("earlier writes on a guess" if result.call.writes else "earlier reads on a guess")
            if result.empty and not draft.only_reads:
                found.flag(
                    "searched on a guess",
                    f"{result.call.name} found nothing for {guessed[0].shown}, which no user or tool gave",
                )
