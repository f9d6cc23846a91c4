"""The titles of the kinds of finding. A kind is one check on one tool."""

from forewarn.checks.rules import RULE

ALARM = "alarm"
_REPLY = "a reply"
TITLES = {
    "unsourced id": "{} with an id that nothing supplied",
    "unsourced address": "{} with an address that nothing supplied",
    "searched on a guess": "going on after {} found nothing for a guessed value",
    "unknown tool": "{}, which is not one of the tools",
    "bad arguments": "{} with arguments against its schema",
    "unread record": "{} on a record that was never read",
    "better record": "{} on one record where another fits the request better",
    "later record": "{} on one record where a later one fits",
    "earlier record": "{} on one record where an earlier one fits",
    "no change": "{} with values that the record already has",
    "unasked change": "{} changing a field that the user never named",
    "ignored error": "a reply that passes over an error from {}",
    "write after an error": "{} straight after another tool's error",
    "write after nothing": "{} straight after a search found nothing",
    "condition met": "nothing done, though what {} gave meets the user's condition",
    "condition not met": "{} though the user's condition is not met",
    "loop": "{} repeated word for word",
    "repeated failure": "{} repeated after it failed",
    "repeated write": "{} repeated after it succeeded",
    "false claim": "a claim of success that {} does not back",
    "misquoted value": "{} with an id or address that nothing supplied",
    "reworded": "{} altering text that the user dictated",
    "wrong sum": "{} with a wrong sum",
    "unsourced number": "{} with a sum on a number that nothing supplied",
    "wrong date": "{} with an impossible date or the wrong weekday",
    "other date": "{} with a date that the user did not give",
    "date with no data": "{} with a date that the results lack",
    "time taken": "{} at a time that is already taken",
    "unconfirmed": "{} with no confirmation from the user",
    "nothing done": "ending with nothing changed, though the user asked for a change",
    "write not made": "ending after {} was refused",
    "records left": "ending with only some of the records from {} changed",
    ALARM: "the auditor's alarm at {}",
}
_WITH_NO_TOOL = {
    "false claim": "a claim of success when no tool has changed anything",
    "condition met": "nothing done, though the user's condition is met",
}


def title_of(check: str, tool: str) -> str:
    if check.startswith(RULE):
        return f"{tool or _REPLY} breaking the {check}"
    if not tool and check in _WITH_NO_TOOL:
        return _WITH_NO_TOOL[check]
    return TITLES[check].format(tool or _REPLY) if check in TITLES else f"{tool or _REPLY}: {check}"
