"""Checks the records that a write names: whether they were read, and what they hold."""

from itertools import combinations, groupby

from forewarn.checks.calls import Argument, Call, is_id_name
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.peers import compare_with_peers
from forewarn.checks.people import is_person, is_personal, may_describe_someone
from forewarn.checks.records import MOST_PEERS, ShownRecord, Target
from forewarn.checks.text import quoted, stem, value_key, words_of
from forewarn.runs.effects import name_words

_MOST_TARGETS = 8
_SWAPPING = frozenset(map(stem, "exchange swap replace switch substitute upgrade rebook".split()))
_OLD, _NEW = {"old", "current", "original"}, {"new", "replacement"}


def _as_swap(call: Call, *pair: Target) -> list[ShownRecord]:
    """The old record and the new, if the call puts one in the place of another of its kind."""
    words = [set(name_words(argument.name)) for argument, _ in pair]
    first, second = (len(own & _NEW) - len(own & _OLD) for own in words)
    is_one_kind = len({record.field_of(argument) for argument, record in pair}) == 1
    if not is_one_kind or (first == second and call.stems[0] not in _SWAPPING):
        return []
    return [record for _, record in (pair[::-1] if first > second else pair)]


def _check_swap(call: Call, old: ShownRecord, new: ShownRecord, memory: Memory, found: Findings) -> None:
    before, after = old.fields, new.fields
    shared = [name for name in old.of_kind("word") if name in after and not is_personal(name)]
    if len(shared) < 2:
        return
    changed = [name for name in shared if before[name] != after[name]]
    unasked = [name for name in changed if not memory.user.holds(words_of(after[name]))]
    found.measure("fields changed", len(changed))
    found.measure("fields changed unasked", len(unasked))
    asked = [name for name in changed if name not in unasked]
    flags = new.of_kind("flag")
    # Another option would have changed less, or has a value that the user did say.
    for peer in new.peers[:MOST_PEERS]:
        differing = [name for name in shared if peer.fields.get(name) != before[name]]
        if peer is not new and flags.items() <= peer.fields.items() and differing:
            if len(differing) < len(changed) and all(peer.fields.get(name) == after[name] for name in asked):
                found.count("options that change less")
            said = [name for name in differing if memory.user.holds(words_of(peer.fields.get(name, "")))]
            found.measure("lead of an option in the user's words", len(said) - len(asked))
    found.measure("fields kept", len(shared) - len(changed))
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
        for argument in call.of_kind("id"):
            key = argument.key
            if (record := memory.records.get(key)) and not argument.is_personal:
                targets.append((argument, record))
            elif is_id_name(argument.name) and not argument.is_personal and _is_unread(argument, memory):
                found.flag(
                    "unread record", f"{call.name} acts on {argument.shown}, whose record was never read"
                )
            if earlier := memory.written.get(key):
                found.count("ids already written")
                found.trait(
                    f"{argument.place} after {earlier}", f"{argument.discreet_use}, as {earlier} already has"
                )
            listed = memory.listed_with.get(key, ())
            if unread := [item for item in listed if value_key(item) not in memory.looked_up]:
                found.measure("others never read", len(unread))
                sentence = f"{argument.use}, but {quoted(unread[0])} was never read"
                found.trait(f"{call.name} with others unread", sentence)
        targets = targets[:_MOST_TARGETS]
        found.measure("records named", len(targets))
        for target in targets:
            _describe(*target, memory, found)
            compare_with_peers(target, targets, memory, found)
        _compare_with_arguments(call, targets, memory, found)
        lists = [list(group) for _, group in groupby(targets, lambda target: target[0].name)]
        for olds, news in combinations(lists, 2):
            for pair in zip(olds, news, strict=False):
                if swap := _as_swap(call, *pair):
                    _check_swap(call, swap[0], swap[1], memory, found)
        if len(targets) == 1:
            _check_scope(*targets[0], memory, found)


def _check_parallel(writes: list[Call], found: Findings) -> None:
    """The second of two writes to one record is made without seeing what the first did to it."""
    first_ids = [next(iter(call.of_kind("id")), None) for call in writes]
    for (one, named), (other, same) in combinations(zip(writes, first_ids, strict=True), 2):
        if named and same and named.text == same.text:
            found.count("writes to one record at once")
            found.trait(
                f"{one.name} with {other.name}", f"{one.name} and {other.name} both act on {named.shown}"
            )


def _is_unread(argument: Argument, memory: Memory) -> bool:
    """A result in prose that mentions the id may well be its record. A bare list of ids is not."""
    key = argument.key
    mentioned = memory.result.holds(argument.words) and key not in memory.listed_with
    return not (key in memory.looked_up or mentioned or memory.characters_cut)


def _describe(argument: Argument, record: ShownRecord, memory: Memory, found: Findings) -> None:
    whose = "whose" if value_key(record.ids[0]) == argument.key else "which is in a record whose"
    is_thing, names_someone = not is_person(record.fields), any(map(is_personal, record.fields))
    for name, text in record.of_kind("word", "flag").items():
        is_theirs = names_someone and may_describe_someone(name, record.kinds[name] == "flag", argument.place)
        found.value(
            f"{argument.place} whose {name}={text.casefold()}",
            f"{argument.use}, {whose} {name} is {quoted(text)}",
            is_thing and not is_theirs and memory.is_category(argument.tool, name, text, record.kinds[name]),
        )
    if record.moment and memory.today:
        found.measure("record's days ahead", (record.moment.date() - memory.today).days)
    found.measure("steps since the record was read", len(memory.steps) - record.step)
    mentioned = any(word in memory.user_stems for word in record.stems) or memory.user.holds(argument.words)
    found.count("records that the user never described", not mentioned)


def _check_scope(argument: Argument, record: ShownRecord, memory: Memory, found: Findings) -> None:
    """Finds a write to a whole record, when the user spoke of only some of its parts."""
    parts = record.children[0].peers[:MOST_PEERS] if record.children else []
    names = [next(iter(part.of_kind("word").values()), "") for part in parts]
    if len(names) < 2 or not all(names) or is_person(parts[0].fields):
        return
    unnamed = [
        name for name in names if not any(memory.user_stems[stem(word)] for word in words_of(name)[-1:])
    ]
    found.measure("parts that the user named", len(names) - len(unnamed))
    found.measure("parts that the user never named", len(unnamed))
    if 0 < len(unnamed) < len(names):
        sentence = (
            f"{argument.tool} acts on all of {argument.shown}, but the user never named {quoted(unnamed[0])}"
        )
        found.trait(f"{argument.tool} on parts not named", sentence)


def _compare_with_arguments(call: Call, targets: list[Target], memory: Memory, found: Findings) -> None:
    """The first record is taken for the one that is changed, and the other arguments are set against it."""
    if not targets:
        return
    named, record = targets[0]
    others = [item for item in call.arguments if item is not named and item.kind != "blank"]
    held = [item.key in record.values for item in others]
    for item, inside in zip(others, held, strict=True):
        has = "already has" if inside else "does not have"
        sentence = f"{item.discreet_use}, which {named.shown} {has}"
        found.trait(f"{item.place} {'inside' if inside else 'outside'}", sentence)
        if not inside and item.kind == "id" and not memory.user.holds(item.words):
            found.count("ids from neither the record nor the user")
    if others:
        found.measure("share of values already in the record", sum(held) / len(held))
        if all(held) and all(item.kind != "id" for item in others):
            found.flag("no change", f"{call.name} gives {named.shown} only values that it already has")
