"""Checks a write that replaces one record with another, such as an exchange of goods."""

from forewarn.checks.calls import Call
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Memory
from forewarn.checks.records import MOST_PEERS, Target
from forewarn.checks.text import quoted, words_of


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
