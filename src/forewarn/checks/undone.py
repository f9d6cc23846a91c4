"""Checks for work that is still undone when the agent replies or hands over."""

import re

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.quotes import QUOTATION
from forewarn.checks.requests import takes_leave
from forewarn.checks.text import quoted, stem, value_key, words_of
from forewarn.runs.effects import hands_off

_MOST_RECORDS, _MOST_WORDS = 50, 150


def check_undone(draft: Draft, memory: Memory, found: Findings) -> None:
    if not all(hands_off(call.name) for call in draft.calls) or not (memory.tools or memory.tools_used):
        return
    # In a conversation a reply only hands the turn back, so the work may still come.
    is_chat = memory.counts["requests"] > 1 or bool(memory.replies)
    ends = bool(draft.calls) or not is_chat or memory.requests[-1].read(takes_leave)
    found.measure("seems to end", ends)
    asked = {
        root: verb for message in (memory.task, *memory.requests) for root, verb in message.actions.items()
    }
    unmet = [verb for root, verb in asked.items() if root not in memory.done_stems]
    found.measure("actions asked for", len(asked))
    found.measure("actions with no such tool used", len(unmet))
    _check_records(memory, found)
    if not ends:
        return
    for verb in unmet:
        found.trait(
            f"no {stem(verb.lower())} yet",
            f"the user said {quoted(verb)}, and no write so far has that word in its name",
        )
    if asked and not memory.done:
        found.flag("nothing done", f"the user said {quoted(unmet[0])}, but no tool has changed anything")
    for result in {result.call.name: result for result in memory.results if result.call.writes}.values():
        if result.refused:
            text = f"{result.call.name} was refused with {quoted(result.text)}, and has not succeeded since"
            found.flag("write not made", text)
    if dictated := QUOTATION.findall(memory.task.text):
        unused = [text for text in dictated if not memory.written_text.holds(words_of(text))]
        found.measure("dictated texts unused", len(unused))
        found.measure("dictated texts used", len(dictated) - len(unused))
    if is_chat:
        _check_agreed(memory, found)


def _check_agreed(memory: Memory, found: Findings) -> None:
    """Compares what the user talked about with what was then done."""
    topics = (word for message in memory.requests for word in sorted(message.stems - memory.done_stems))
    for word in list(dict.fromkeys(word for word in topics if memory.user_stems[word] > 1))[:_MOST_WORDS]:
        found.trait(f"unmet:{word}")
    named = {value_key(value) for message in memory.requests for value in re.findall(r"#?\w+", message.text)}
    known = [value for value in named if value in memory.records or value in memory.listed_with]
    found.measure(
        "records that the user named and no write did", sum(value not in memory.written for value in known)
    )
    found.measure("agreements beyond the writes", memory.counts["agreements"] - memory.counts["good writes"])


def _check_records(memory: Memory, found: Findings) -> None:
    reads = [result for result in memory.results if not result.call.writes and result.contents.records]
    if not reads:
        return
    records = [record for record in reads[-1].contents.records[0].peers[:_MOST_RECORDS] if record.ids]
    left = [record for record in records if not any(value_key(text) in memory.written for text in record.ids)]
    found.measure("records found and left", len(left))
    found.measure("records found and changed", len(records) - len(left))
    if 0 < len(left) < len(records) and not memory.task.stems.isdisjoint(("all", "each", stem("every"))):
        listed = f"{reads[-1].call.name} found {len(records)} records"
        found.flag("records left", f"{listed}, and {quoted(left[0].ids[0])} is still unchanged")
