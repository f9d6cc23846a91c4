"""Putting into words why the trees give a step a high risk."""

from collections.abc import Mapping

from forewarn.checks.evidence import Findings
from forewarn.checks.shape import word_of
from forewarn.checks.text import plain_number

_MOST_CAUSES = 3
_WORDING = {
    "length": "characters in the reply",
    "length of the thought": "characters in the agent's thought",
    "length of the task": "characters in the task",
    "length of the request": "characters in the user's last message",
    "own steps": "steps by the agent so far",
    "requests": "messages from the user so far",
    "good reads": "reads that succeeded so far",
    "good writes": "writes that succeeded so far",
    "writes": "writes in this step",
    "calls": "calls in this step",
    "asks": "the reply asks a question",
    "seems to end": "the run seems to end here",
    "admissions": "apologies or refusals in the reply",
    "earlier admissions": "recent replies that apologise or refuse",
    "lead of the best other record": "how much better another record fits the user's words",
    "parts that the user never named": "parts of the record that the user never named",
    "share of values from system": "share of its values that only the system prompt gave",
    "user is let down": "messages in which the user is let down",
    "claims": "claims that something was done",
}


def forecast(found: Findings) -> str:
    at = f"with {found.subject}" if found.subject else "at this reply"
    return f"the run as a whole looks likely to fail {at}"


def causes(found: Findings, contributions: Mapping[str, float]) -> list[str]:
    """What raised the risk most. `contributions` are by the names of the step's measures and traits."""
    raising = sorted(
        (name for name in contributions if contributions[name] > 0), key=contributions.__getitem__
    )
    told = dict.fromkeys(_told(name, found) for name in reversed(raising))
    return [cause for cause in told if cause][:_MOST_CAUSES]


def _told(name: str, found: Findings) -> str:
    if name in found.traits:
        # A stem is no word to quote.
        return "the wording of the run" if word_of(name) else found.traits[name] or name
    if evidence := next((item for item in found.evidence if item.kind == name), None):
        return evidence.text
    value = found.measures[name]
    shown = ("no", "yes")[value] if isinstance(value, bool) else plain_number(round(value, 2))
    return f"{_WORDING.get(name, name)}: {shown}"
