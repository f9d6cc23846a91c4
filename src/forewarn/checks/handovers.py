"""Measures whether the names and numbers that an agent passes on are new, and belong together."""

import re

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import NAME, NUMBER, quoted, words_of

_ITEM_END = re.compile(r"[;\n}]")
_MOST_VALUES, _MOST_ITEMS = 30, 60


def describe_handover(draft: Draft, memory: Memory, found: Findings) -> None:
    given = [item.text for call in draft.calls for item in call.of_kind("word", "number")]
    text = " ".join([draft.said, *(f"is {value}" for value in given)])
    names, numbers = (list(dict.fromkeys(kind.findall(text)))[:_MOST_VALUES] for kind in (NAME, NUMBER))
    if not (names or numbers):
        return
    new = [name for name in names if not any(own.holds_value(name, words_of(name)) for own in memory.sources)]
    found.measure("new names", len(new))
    new += [item for item in numbers if not any(source.holds_numbers(item) for source in memory.sources)]
    found.measure("new values", len(new))
    if new:
        found.trait("states a new value", f"it states {quoted(new[0])}, which is in no message or result")
    found.measure("values passed on", len(names) + len(numbers))
    found.measure("arguments that repeat a value", len(given) - len(set(given)))
    if given and memory.replies:
        unsaid = [value for value in given[:_MOST_VALUES] if not memory.agent.holds(words_of(value))]
        found.measure("arguments that no agent has said", len(unsaid))
    if memory.results and not draft.calls and len(values := {*names, *numbers}.difference(new)) > 1:
        _measure_together(values, memory.results[-1].text, found)


def _measure_together(values: set[str], result: str, found: Findings) -> None:
    """Finds values from different items of a result, such as one offer's name with another's price."""
    items = [
        values & {*re.findall(r"[A-Za-z]+", item), *NUMBER.findall(item)}
        for item in _ITEM_END.split(result, _MOST_ITEMS)[:_MOST_ITEMS]
    ]
    if apart := sorted(set[str]().union(*items) - (most := max(items, key=len))):
        found.measure("values from different items", len(apart))
        found.trait(
            "joins different items",
            f"it states {quoted(min(most))} with {quoted(apart[0])}, which the last result lists apart",
        )
