"""Which tools change something, and whether a tool did what it was asked."""

import re
import shlex
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.briefing import Tool
from forewarn.runs.commands import Action, shell_actions, sql_actions
from forewarn.runs.schema import Step, ToolCall

_WRITING = frozenset(
    """accept activate add adjust append apply approve archive assign attach ban block book buy cancel change
    charge clear close commit complete configure confirm connect copy create deactivate decline delete deploy
    deposit destroy disable disconnect dispatch drop edit enable enroll escalate exchange forward freeze grant
    insert install invite issue kill link lock make mark merge modify move mv notify order patch pay place
    post publish purchase push put rebook reboot recharge redeem refuel refund register reject release remove
    rename renew reopen replace reply reschedule reserve reset resolve restart restore resume return revoke rm
    save schedule sell send set share ship start stop store submit subscribe suspend switch terminate toggle
    transfer turn unblock unfreeze unlock unsubscribe update upgrade upload upsert withdraw write""".split()
)
_READING = frozenset(
    """analyse analyze browse calculate calculator can cat check compute count describe download estimate
    fetch find get grep has inspect is list load look lookup ls preview query read retrieve search
    show summarise summarize think validate verify view""".split()
)
# These also name things, as in `order_status`, so a reading word anywhere in the name outweighs them.
_ALSO_NOUNS = frozenset("block book charge issue link order place post return schedule share store".split())
_ABOUT = frozenset("detail details history info information status".split())
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LAST_VERBS = frozenset("create delete remove replace update".split())
# Before one of these, a word such as `search` or `transfer` is a namespace.
_OPENING_VERBS = _LAST_VERBS | {"add", "get", "send"}
_HANDOFF = re.compile(r"(transfer|hand_?off|escalate)_?to_?", re.IGNORECASE)
_PEOPLE = frozenset("agent agents human humans operator specialist support team".split())
_COMMAND_NAMES = frozenset("cmd code command input query script sql statement".split())
_SHELLS = frozenset("bash cmd command sh shell terminal zsh".split())
_DATABASES = frozenset("duckdb mysql postgres postgresql psql sql sqlite".split())
_OPENS_AS_SQL = re.compile(r"\s*(SELECT|INSERT INTO|UPDATE \S+ SET|DELETE FROM|(DROP|CREATE|ALTER) TABLE)\s")
_OPENS_AS_FAILURE = re.compile(
    r"\W{0,9}(\w{0,40}(error|exception)|traceback|fatal|fail(ed|ure)|invalid|missing|unable|sorry"
    r"|please (provide|specify)|http[ /\d.]{0,5}[45]\d\d)\b",
    re.IGNORECASE,
)
_STATES_FAILURE = re.compile(
    r"\b(not (found|provided|valid|a valid|allowed|permitted)|does ?n[o']t exist|no such"
    r"|is (invalid|required)"
    r"|must be (one of|an?|provided|at \w+st)|(permission|access) denied|timed out|failed to|could ?n[o']t"
    r"|can ?not(?! be undone)|unauthori[sz]ed)\b",
    re.IGNORECASE,
)
_BAD_EXIT = re.compile(r"exit(ed with)? (code|status):? [1-9]\d*\W*$", re.IGNORECASE)
_OPENS_WITH_BAD_EXIT = re.compile(r"\W{0,9}(exit|return)[ _]?(code|status)\W{1,3}[1-9]", re.IGNORECASE)
_EMPTY = re.compile(
    r"\W*+(null|none|nan|no (\w+ ){0,3}(found|results?|match\w*|available)\b.*+)?\W*", re.IGNORECASE
)
_ENVELOPE = frozenset("count message ok page query status success total".split())
# A longer text that holds such words is more likely a document than a refusal.
_REFUSAL_LINES, _OPENING_CHARACTERS = 3, 100


def name_words(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]


def hands_off(name: str) -> bool:
    return _HANDOFF.match(name) is not None


def is_writing_verb(word: str) -> bool:
    return word in _WRITING


@lru_cache(4096)
def inferred_to_write(name: str, description: str = "") -> bool | None:
    """By the first verb of the name after any namespace, or else of the description. None if unclear."""
    words = name_words(re.split(r"[./:]|__", name)[-1])
    if hands_off(name):
        return None if _PEOPLE.isdisjoint(words) else False
    joined = any(first in ("and", "or") and second in _WRITING for first, second in pairwise(words))
    if joined or words[:2] in (["check", "in"], ["check", "out"]):
        return True
    if len(words) > 2 and words[1] in _OPENING_VERBS and words[0] not in ("can", "check", "get", "has", "is"):
        return words[1] != "get" and (words[0] not in _READING or _ABOUT.isdisjoint(words))
    if words and words[-1] in _LAST_VERBS and words[0] != "get":
        return True
    reads = not (_READING | _ABOUT).isdisjoint(words)
    for word in words:
        if word in _READING or (word in _WRITING and not (reads and word in _ALSO_NOUNS)):
            return word in _WRITING
    verbs = {word.removesuffix(end) for word in name_words(description[:40])[:1] for end in ("s", "es")}
    # "Returns the…" describes a read.
    if reads or verbs & (_READING | {"return"}):
        return False
    return True if verbs & _WRITING else None


class Writes:
    """Tells whether a tool writes: by the user's list if there is one, then its schema, then its name."""

    def __init__(self, tools: Sequence[Tool] = (), listed: Collection[str] | None = None) -> None:
        self._tools, self._listed = {tool["function"]["name"]: tool for tool in tools}, listed

    def __call__(self, name: str, actions: Sequence[Action] = ()) -> bool:
        """A call's `actions` decide, unless its tool is declared not to write. An unknown tool may write."""
        known = self.known(name)
        is_declared = self._listed is not None or "annotations" in self._tools.get(name, {})
        effects = {action.writes for action in actions} if known or not is_declared else set()
        if True in effects or effects == {False}:
            return True in effects
        return (not self._tools or name in self._tools) if known is None else known

    def actions(self, call: ToolCall) -> tuple[Action, ...]:
        """What the call's command does, if it has one."""
        given = unpacked(call.arguments)
        description = self._tools.get(call.name, {}).get("function", {}).get("description", "")
        for name, value in given.items() if isinstance(given, dict) else [("input", call.arguments)]:
            words = name_words(str(name)[:200])
            if isinstance(value, list) and all(isinstance(word, str) for word in value):
                value = shlex.join(value)
            if not isinstance(value, str) or _COMMAND_NAMES.isdisjoint(words[-1:]):
                continue
            about = set(name_words(f"{call.name[:200]} {description[:100]}"))
            if _OPENS_AS_SQL.match(value) or _DATABASES.intersection([*name_words(call.name[:200]), *words]):
                return sql_actions(value)
            if about & _SHELLS or (words[-1] in _SHELLS and not about & _DATABASES):
                return shell_actions(value)
            if about & _DATABASES:
                return sql_actions(value)
        return ()

    def known(self, name: str) -> bool | None:
        if self._listed is not None:
            return name in self._listed
        tool = self._tools.get(name, {})
        if "annotations" in tool:
            return not tool["annotations"]["readOnlyHint"]
        return inferred_to_write(name, tool.get("function", {}).get("description", ""))


def is_marked_as_error(result: Step) -> bool:
    return (result.model_extra or {}).get("error") is True


def is_refusal(result: Step) -> bool:
    return is_marked_as_error(result) or reads_as_refusal(unpacked(result.content))


def reads_as_refusal(data: Any) -> bool:
    """Of a result's text, or its parsed JSON. Many tools report a failure in words alone."""
    if isinstance(data, dict):
        return _reports_failure({str(key).lower().replace("_", ""): value for key, value in data.items()})
    if not isinstance(data, str):
        return False
    text = data.strip()
    opening = re.split(r"[.!] |\n", text[:_OPENING_CHARACTERS])[0]
    is_message = text.count("\n") < _REFUSAL_LINES and not text.startswith(("#", "/"))
    stated = is_message and _STATES_FAILURE.search(opening)
    exits_badly = _OPENS_WITH_BAD_EXIT.match(opening) or _BAD_EXIT.search(text[-_OPENING_CHARACTERS:])
    return bool(_OPENS_AS_FAILURE.match(opening) or stated or exits_badly)


def _reports_failure(fields: dict[str, Any]) -> bool:
    if fields.get("error") or fields.get("errors") or fields.get("iserror") is True:
        return True
    code = str(fields.get("statuscode"))
    # A record with an id may describe something that failed, and have been read perfectly well.
    is_record = any(key.endswith("id") for key in fields)
    return (
        any(fields.get(key) is False for key in ("success", "ok"))
        or any(fields.get(key) not in (None, 0, "0") for key in ("exitcode", "returncode"))
        or (len(code) == 3 and code[0] in "45")
        or (not is_record and str(fields.get("status")).lower() in ("error", "failed", "failure"))
    )


def is_empty(data: Any) -> bool:
    if isinstance(data, dict):
        held = [value for key, value in data.items() if str(key).lower() not in _ENVELOPE]
        return not data or (any(isinstance(value, list | dict) for value in held) and not any(held))
    return not data or (isinstance(data, str) and len(data) < 200 and _EMPTY.fullmatch(data) is not None)
