"""General features of a step: its kind, its place in the run, and its words."""

from itertools import filterfalse

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import stem, words_of
from forewarn.runs.effects import hands_off

_MOST_WORDS = 150


def word_of(trait: str) -> str:
    """The stem that a trait records, if it is one of the run's words."""
    kind, _, rest = trait.partition(":")
    return rest.partition(" ")[0] if kind in ("task", "says", "user", "unmet", "sets", "result") else ""


def _vocabulary(text: str) -> list[str]:
    return list(dict.fromkeys(map(stem, filterfalse(str.isdigit, words_of(text)))))[:_MOST_WORDS]


def describe_step(draft: Draft, memory: Memory, found: Findings) -> None:
    found.measures.update(memory.counts)
    found.measure("writes", len(draft.writes))
    found.measure("calls", len(draft.calls))
    found.measure("hands off", any(hands_off(call.name) for call in draft.calls))
    found.measure("length", len(draft.said))
    found.measure("length of the thought", len(draft.thought))
    found.measure("asks", "?" in draft.said)
    found.measure("length of the task", len(memory.task.text))
    actions = [call.name for call in draft.calls] or ["reply after a write" if memory.done else "reply"]
    before = memory.results[-1].call.name if memory.results else "nothing"
    for action in dict.fromkeys(actions):
        found.trait(f"does {action}")
        found.trait(f"does {action} after {before}")
        if draft.only_reads:
            continue
        for word in memory.task.read(_vocabulary):
            found.trait(f"task:{word} {action}")
        for tool in dict.fromkeys(result.call.name for result in memory.results if not result.refused):
            found.trait(f"does {action} having used {tool}")
    if not draft.only_reads:
        kind = "write" if draft.calls else "reply"
        for word in _vocabulary(f"{draft.said} {draft.thought}"):
            found.trait(f"says:{word} {kind}")
        for word in memory.requests[-1].read(_vocabulary) if memory.counts["requests"] > 1 else ():
            found.trait(f"user:{word} {kind}")
        given = " ".join(item.text for call in draft.calls for item in call.of_kind("word", "text"))
        for word in _vocabulary(given):
            found.trait(f"sets:{word}")
        # What a result in prose says is otherwise lost, since it holds no records.
        if memory.results and not (last := memory.results[-1]).contents.size:
            for word in _vocabulary(f"{last.text[:300]} {last.text[-300:]}"):
                found.trait(f"result:{word} {kind}")
        for mark in set(draft.said[:4]):
            if not mark.isalnum():
                found.trait(f"opens with {mark}")
