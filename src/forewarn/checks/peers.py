"""Compares the record that a write names with the others that the agent could have chosen."""

import operator
from collections import Counter
from datetime import datetime
from math import fsum

from forewarn.checks.calls import Argument
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Memory
from forewarn.checks.records import MOST_PEERS, ShownRecord, Target
from forewarn.checks.text import Phrases, quoted, stem, value_key, words_of

_LATEST, _EARLIEST = {"last", "latest", "recent", "newest"}, {"first", "next", "earliest", "oldest"}
_LEAST, _MOST = {"cheapest", "cheaper", "lowest", "smallest"}, {"expensive", "highest", "largest"}


def compare_with_peers(target: Target, targets: list[Target], memory: Memory, found: Findings) -> None:
    argument, record = target
    listed = (memory.records.get(value_key(item)) for item in memory.listed_with.get(argument.key, ()))
    peers = (record.peers if len(record.peers) > 1 else [peer for peer in listed if peer])[:MOST_PEERS]
    found.measure("records on offer", len(peers))
    if len(peers) < 2 or record not in peers:
        return
    chosen = {id(other) for _, other in targets}
    field = record.field_of(argument)
    # Only a record with another value in the same field could have been named instead.
    others = [peer for peer in peers if id(peer) not in chosen and peer.fields.get(field) in peer.ids]
    others = [peer for peer in others if peer.fields[field] != record.fields[field]]
    others = [peer for peer in others if value_key(peer.ids[0]) not in memory.written]
    found.measure("place among the records", peers.index(record))
    found.measure("share of records passed over", len(others) / len(peers))
    rarity = Counter(word for peer in peers for word in peer.stems)
    own = _fit(record, rarity, memory)
    if others:
        best = max(others, key=lambda peer: _fit(peer, rarity, memory))
        # Rounded, since a lead of exactly one word must not come out just under 1.
        lead = round(_fit(best, rarity, memory) - own, 9)
        found.measure("lead of the best other record", lead)
        found.measure(f"lead of the best other {argument.name}", lead)
        if lead >= 1 and not memory.user.holds(argument.words):
            text = f"{argument.use}, but {quoted(best.fields[field])} is closer to the user's words"
            found.flag("better record", text)
    _compare_lately(record, others, rarity, memory, found)
    _compare_amounts(record, others, memory, found)
    if record.moment:
        _compare_dates(argument, field, record.moment, others, memory, found)


def _fit(record: ShownRecord, rarity: Counter[str], memory: Memory) -> float:
    # A plain sum would depend on the set's order, which differs in each process.
    return fsum(1 / rarity[word] for word in record.stems if word in memory.user_stems)


def _compare_lately(
    record: ShownRecord, others: list[ShownRecord], rarity: Counter[str], memory: Memory, found: Findings
) -> None:
    """In a conversation, the request, the last offer and the answer to it may each point elsewhere."""
    if not (others and memory.replies):
        return
    messages = {"task": memory.task, "offer": memory.replies[-1], "answer": memory.requests[-1]}
    for name, message in messages.items():
        own, *rest = (
            sum(rarity[word] == 1 for word in peer.stems & message.stems)
            + 2 * any(message.read(Phrases).holds(words_of(text)) for text in peer.ids)
            for peer in (record, *others)
        )
        found.measure(f"lead of another record in the {name}", max(rest) - own)
        found.measure(f"other records in the {name}", sum(fit > 0 for fit in rest))
        found.measure(f"record is not in the {name}", own == 0)


def _compare_amounts(record: ShownRecord, others: list[ShownRecord], memory: Memory, found: Findings) -> None:
    flags = record.of_kind("flag")
    alike = [peer for peer in others if flags.items() <= peer.fields.items()]
    for name in list(record.of_kind("number"))[:1]:
        amounts = [float(peer.fields[name]) for peer in alike if peer.kinds.get(name) == "number"]
        own = float(record.fields[name])
        for cues, beats in ((_LEAST, operator.lt), (_MOST, operator.gt)):
            if any(memory.user_stems[stem(cue)] for cue in cues):
                better = sum(beats(amount, own) for amount in amounts)
                found.measure("records that are more what the user wants", better)


def _compare_dates(
    argument: Argument, field: str, own: datetime, others: list[ShownRecord], memory: Memory, found: Findings
) -> None:
    later = [peer for peer in others if peer.moment and peer.moment > own]
    earlier = [peer for peer in others if peer.moment and peer.moment < own]
    found.measure("later records", len(later))
    found.measure("earlier records", len(earlier))
    for cues, rivals, word in ((_LATEST, later, "later"), (_EARLIEST, earlier, "earlier")):
        if rivals and not memory.task.stems.isdisjoint(map(stem, cues)):
            found.flag(f"{word} record", f"{argument.use}, but {quoted(rivals[0].fields[field])} is {word}")
