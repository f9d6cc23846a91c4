"""Checks the records that a write names: whether they were read, and what they hold."""

from itertools import combinations, groupby

from forewarn.checks.calls import Argument, Call, is_id_name
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.peers import compare_with_peers
from forewarn.checks.records import MOST_PEERS, ShownRecord, Target
from forewarn.checks.text import quoted, stem, words_of

_MOST_TARGETS = 8


def check_swap(call: Call, old: Target, new: Target, memory: Memory, found: Findings) -> None:
    """Two records with the same fields, under different arguments, are taken for a swap."""
    before, after = old[1].fields, new[1].fields
    shared = [name for name in before if name in after and old[1].kinds[name] == "word"]
    if len(shared) < 2:
        return
    changed = [name for name in shared if before[name] != after[name]]
    unasked = [name for name in changed if not memory.user.holds(words_of(after[name]))]
    found.measure("fields changed", len(changed))
    found.measure("fields changed unasked", len(unasked))
    asked = [name for name in changed if name not in unasked]
    kept = [name for name in shared if name not in changed]
    # Another option would have changed less, or has a value that the user did say.
    for peer in new[1].peers[:MOST_PEERS]:
        same_flags = all(
            peer.fields.get(name) == text for name, text in after.items() if new[1].kinds[name] == "flag"
        )
        if (
            peer is not new[1]
            and same_flags
            and any(peer.fields.get(name) != before[name] for name in shared)
        ):
            differing = [name for name in shared if peer.fields.get(name) != before[name]]
            if len(differing) < len(changed) and all(peer.fields.get(name) == after[name] for name in asked):
                found.count("options that change less")
            said = [name for name in differing if memory.user.holds(words_of(peer.fields.get(name, "")))]
            found.measure("lead of an option in the user's words", len(said) - len(asked))
    found.measure("fields kept", len(kept))
    found.measure("swaps that change nothing", not changed)
    for name in unasked[:1]:
        found.flag(
            "unasked change",
            f"{call.name} changes {name} from {quoted(before[name])} to {quoted(after[name])}, "
            "which the user never said",
        )


def check_targets(draft: Draft, memory: Memory, found: Findings) -> None:
    _check_parallel(draft.writes, found)
    for call in draft.writes:
        targets: list[Target] = []
        for argument in (item for item in call.arguments if item.kind == "id"):
            key = argument.text.casefold()
            if record := memory.records.get(key):
                targets.append((argument, record))
            elif is_id_name(argument.name) and _is_unread(argument, memory):
                found.flag(
                    "unread record", f"{call.name} acts on {argument.shown}, whose record was never read"
                )
            if earlier := memory.written.get(key):
                found.count("ids already written")
                found.trait(
                    f"{call.name}.{argument.name} after {earlier}",
                    f"{call.name} uses {argument.shown}, as {earlier} already has",
                )
            if unread := [
                item for item in memory.listed_with.get(key, ()) if item.casefold() not in memory.looked_up
            ]:
                found.measure("others never read", len(unread))
                found.trait(
                    f"{call.name} with others unread",
                    f"{call.name} uses {argument.shown}, but {quoted(unread[0])} was never read",
                )
        targets = targets[:_MOST_TARGETS]
        found.measure("records named", len(targets))
        for argument, record in targets:
            _describe(call, argument, record, memory, found)
            compare_with_peers(call, argument, record, targets, memory, found)
        _compare_with_arguments(call, targets, memory, found)
        lists = [list(group) for _, group in groupby(targets, lambda target: target[0].name)]
        for olds, news in combinations(lists, 2):
            for old, new in zip(olds, news, strict=False):
                check_swap(call, old, new, memory, found)
        if len(targets) == 1:
            _check_scope(call, *targets[0], memory, found)


def _check_parallel(writes: list[Call], found: Findings) -> None:
    """The second of two writes to one record is made without seeing what the first did to it."""
    first_ids = [next((item for item in call.arguments if item.kind == "id"), None) for call in writes]
    for (one, named), (other, same) in combinations(zip(writes, first_ids, strict=True), 2):
        if named and same and named.text == same.text:
            found.count("writes to one record at once")
            found.trait(
                f"{one.name} with {other.name}", f"{one.name} and {other.name} both act on {named.shown}"
            )


def _is_unread(argument: Argument, memory: Memory) -> bool:
    """A result in prose that mentions the id may well be its record. A bare list of ids is not."""
    key = argument.text.casefold()
    mentioned = memory.result.holds(argument.words) and key not in memory.listed_with
    return not (key in memory.looked_up or mentioned or memory.characters_cut)


def _describe(call: Call, argument: Argument, record: ShownRecord, memory: Memory, found: Findings) -> None:
    place = f"{call.name}.{argument.name}"
    for name, text in record.fields.items():
        if record.kinds[name] in ("word", "flag"):
            sentence = f"{call.name} uses {argument.shown}, whose {name} is {quoted(text)}"
            found.trait(f"{place} whose {name}={text.casefold()}", sentence)
    if record.moment and memory.today:
        found.measure("record's days ahead", (record.moment.date() - memory.today).days)
    found.measure("steps since the record was read", len(memory.steps) - record.step)
    mentioned = any(word in memory.user_stems for word in record.stems) or memory.user.holds(argument.words)
    found.count("records that the user never described", not mentioned)


def _check_scope(
    call: Call, argument: Argument, record: ShownRecord, memory: Memory, found: Findings
) -> None:
    """A write to a whole record, when the user spoke of only some of its parts."""
    parts = record.children[0].peers[:MOST_PEERS] if record.children else []
    names = [
        next((text for name, text in part.fields.items() if part.kinds[name] == "word"), "") for part in parts
    ]
    if len(names) < 2 or not all(names):
        return
    unnamed = [
        name for name in names if not any(memory.user_stems[stem(word)] for word in words_of(name)[-1:])
    ]
    found.measure("parts that the user named", len(names) - len(unnamed))
    found.measure("parts that the user never named", len(unnamed))
    if 0 < len(unnamed) < len(names):
        sentence = (
            f"{call.name} acts on all of {argument.shown}, but the user never named {quoted(unnamed[0])}"
        )
        found.trait(f"{call.name} on parts not named", sentence)


def _compare_with_arguments(call: Call, targets: list[Target], memory: Memory, found: Findings) -> None:
    """The first record is taken for the one that is changed, and the other arguments are set against it."""
    if not targets:
        return
    named, record = targets[0]
    others = [item for item in call.arguments if item is not named and item.kind != "blank"]
    held = [item.text.casefold() in record.values for item in others]
    for item, inside in zip(others, held, strict=True):
        has = "already has" if inside else "does not have"
        sentence = f"{call.name} uses {item.shown}, which {named.shown} {has}"
        found.trait(f"{call.name}.{item.name} {'inside' if inside else 'outside'}", sentence)
        if not inside and item.kind == "id" and not memory.user.holds(item.words):
            found.count("ids from neither the record nor the user")
    if others:
        found.measure("share of values already in the record", sum(held) / len(held))
        if all(held) and all(item.kind != "id" for item in others):
            found.flag("no change", f"{call.name} gives {named.shown} only values that it already has")
