"""Compares a write with what the user asked for and agreed to."""

import re

from forewarn.checks.calls import Call
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import ADMITS, Phrases, agrees, is_english

_CUES = {
    "objects": r"but|wait|actually|instead|however|rather|changed? my mind",
    "adds": r"also|as well|too|another|other",
    "narrows": r"only|just|except|keep",
    "wants all": r"all|every\w*|both|each",
    "sets a condition": r"if|unless|otherwise",
    "is unsure": r"not sure|don.t (?:know|remember|recall|have)|maybe|think",
    "wants an extreme": r"cheapest|most|least|fewest|highest|lowest|earliest|first|latest|last",
    "takes leave": r"that.s (?:all|it|everything)|that is all|nothing else|bye|goodbye|thanks?",
}
_CUE_PATTERNS = {name: re.compile(rf"\b(?:{words})\b", re.IGNORECASE) for name, words in _CUES.items()}
_SECOND_BEST = re.compile(
    r"\b(instead|alternative\w*|however|closest|entire|whole|partial\w*|not available|unavailable)\b",
    re.IGNORECASE,
)
_LET_DOWN = re.compile(
    r"\b(disappoint\w*|frustrat\w*|upset|not what I|wrong|mistake|as it is|as is)\b", re.IGNORECASE
)


def _cue_counts(text: str) -> dict[str, int]:
    return {name: len(pattern.findall(text)) for name, pattern in _CUE_PATTERNS.items()}


def takes_leave(text: str) -> bool:
    return "?" not in text and bool(_CUE_PATTERNS["takes leave"].search(text)) and not agrees(text)


def describe_requests(draft: Draft, memory: Memory, found: Findings) -> None:
    if draft.only_reads:
        return
    latest, cues = memory.requests[-1], [message.read(_cue_counts) for message in memory.requests]
    found.measure("user agrees", latest.read(agrees))
    found.measure("user asks", "?" in latest.text)
    found.measure("length of the request", len(latest.text))
    for name, count in cues[-1].items():
        found.measure(f"user {name}", count)
    for name in ("objects", "is unsure", "narrows", "sets a condition"):
        found.measure(f"requests in which the user {name}", sum(own[name] > 0 for own in cues))
    found.measure("user is let down", sum(bool(own.read(_LET_DOWN.search)) for own in memory.requests))
    recent = list(memory.replies)[-4:]
    found.measure("earlier admissions", sum(bool(reply.read(ADMITS.search)) for reply in recent))
    for call in draft.writes:
        verb, *things = call.stems
        found.measure("requests with the tool's verb", memory.user_stems[verb])
        found.measure("tool's verb is in the task", verb in memory.task.stems)
        found.measure("tool's verb is in the last request", verb in latest.stems)
        found.measure("tool's nouns not asked for", sum(thing not in memory.user_stems for thing in things))
        for name, messages in (("", memory.requests), (" lately", list(memory.requests)[-2:])):
            others = {root for message in messages for root in message.actions} - memory.done_stems
            found.measure(f"other actions asked for{name}", len(others - {verb}))
        for root in sorted(memory.task.actions.keys() - {verb}):
            found.trait(f"{call.name} when asked to {root}")
        found.measure(
            "tool's verb was asked for", any(verb in message.actions for message in memory.requests)
        )
        if memory.counts["requests"] > 1:
            _describe_offer(call, memory, found)


def _describe_offer(call: Call, memory: Memory, found: Findings) -> None:
    latest = memory.requests[-1]
    offer = next((reply for reply in reversed(memory.replies) if reply.step < latest.step), None)
    values = [item for item in call.arguments if item.words]
    if offer and values:
        shown = [any(own.read(Phrases).holds(item.words) for own in (offer, latest)) for item in values]
        found.measure("share of values not put to the user", 1 - sum(shown) / len(shown))
        found.measure("tool's verb was put to the user", call.stems[0] in offer.stems)
        recent = [reply.read(_SECOND_BEST.findall) for reply in list(memory.replies)[-3:]]
        found.measure("offers of something else", sum(map(len, recent)))
        found.measure("user was asked to agree", offer.read(agrees))
        for item, was_shown in zip(values, shown, strict=True):
            if not was_shown:
                sentence = f"{item.discreet_use}, which the last exchange with the user does not mention"
                found.trait(f"{item.place} not put to the user", sentence)


def check_consent(draft: Draft, memory: Memory, found: Findings) -> None:
    latest = memory.requests[-1]
    for call in draft.writes if memory.counts["requests"] > 1 else ():
        if not (latest.read(agrees) or call.stems[0] in latest.actions) and latest.read(is_english):
            text = f"{call.name} comes after a message in which the user confirms nothing"
            found.flag("unconfirmed", text)
