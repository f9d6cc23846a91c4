"""The checks' index of a run so far, with which a step costs the same however long the run is."""

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Any, TypeVar

from forewarn.base.files.plain import json_of
from forewarn.base.files.records import unpacked
from forewarn.checks.calendar import days_meant, puts_day_first, stated_today
from forewarn.checks.calls import Call, Kind
from forewarn.checks.formats import read_result
from forewarn.checks.people import is_personal, names_a_category
from forewarn.checks.records import ReadResult, ShownRecord, contents_of
from forewarn.checks.text import FILLERS, Phrases, agrees, folded, numbers_of, stem, value_key, words_of
from forewarn.checks.wording import answer_in, cues_in, shows_failure
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing, Tool
from forewarn.runs.effects import (
    Writes,
    hands_off,
    is_empty,
    is_marked_as_error,
    is_writing_verb,
    reads_as_refusal,
)

Reading = TypeVar("Reading")
RECENT = 12
_PEOPLE = ("user", "human")
MOST_CHARACTERS = 200_000
_MESSAGE_CHARACTERS = 8000
_MOST_WAITING = 200
# Where a request's verb stands, which tells "order a lamp" from "my order".
_VERB_PLACE = re.compile(
    r"(?:^|[.!?,] |\b(?:to|please|you|and|then|also|just|so) )(?=([a-z]+)\b)", re.IGNORECASE
)

# Every run of an agent brings the same long prompt.
_fixed_phrases, _stated_today = lru_cache(64)(Phrases), lru_cache(32)(stated_today)


@dataclass(frozen=True)
class Draft:
    """An agent's step, as the checks read it."""

    step: Step
    calls: list[Call]
    said: str
    thought: str

    @property
    def writes(self) -> list[Call]:
        return [call for call in self.calls if call.writes]

    @property
    def only_reads(self) -> bool:
        """Whether it neither writes nor replies."""
        return bool(self.calls) and not self.writes

    @property
    def characters_cut(self) -> int:
        text = len(self.step.content) + len(self.step.thought) - len(self.said) - len(self.thought)
        unread_calls = sum(len(call.as_text()) for call in self.step.tool_calls[len(self.calls) :])
        return max(0, text) + unread_calls + sum(call.characters_cut for call in self.calls)


@dataclass(frozen=True)
class Result:
    call: Call
    step: int
    text: str
    refused: bool
    empty: bool
    contents: ReadResult


class Message:
    def __init__(self, step: int, text: str) -> None:
        self.step, self.text, self._readings = step, _ends(text, _MESSAGE_CHARACTERS), dict[Any, Any]()

    def read(self, reader: Callable[[str], Reading]) -> Reading:
        """What `reader` makes of the text. Many later steps ask, so it is worked out once."""
        if reader not in self._readings:
            self._readings[reader] = reader(self.text)
        return self._readings[reader]

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(map(stem, words_of(self.text)))

    @cached_property
    def actions(self) -> dict[str, str]:
        """The verbs that ask for a write, by their stems."""
        verbs = _VERB_PLACE.findall(self.text)
        return {stem(verb.lower()): verb for verb in verbs if is_writing_verb(verb.lower())}


def _ends(text: str, size: int = MOST_CHARACTERS) -> str:
    return text if len(text) <= size else f"{text[: size // 2]}\n{text[-size // 2 :]}"


class _AnySpelling(frozenset[str]):
    def __contains__(self, name: object) -> bool:
        return folded(str(name)) in map(folded, self)


class Memory:
    def __init__(
        self, briefing: Briefing, writes: Collection[str] | None, usual_tools: Sequence[Tool]
    ) -> None:
        self.briefing, self._listed = briefing, None if writes is None else _AnySpelling(writes)
        self._usual = (
            {} if briefing.tools else {folded(tool["function"]["name"]): tool for tool in usual_tools}
        )
        self._use_tools(briefing.tools or usual_tools)
        self._described: dict[str, Phrases] = {}
        self.steps: list[Step] = []
        self.characters_cut = 0
        self.day_first = False
        self.today = _stated_today(_ends(briefing.system)) or stated_today(_ends(briefing.task))
        self.user, self.result, self.agent = Phrases(), Phrases(), Phrases()
        # Runs share the prompt's index, so its middle goes with the results, as a later system step does.
        self.system = _fixed_phrases(self._read(briefing.system, self.result))
        self.sources = (self.user, self.result, self.agent, self.system)
        self.user_stems: Counter[str] = Counter()
        self.user_days: set[tuple[int, int]] = set()
        self.task = Message(-1, briefing.task)
        self.requests: deque[Message] = deque(maxlen=RECENT)
        self.replies: deque[Message] = deque(maxlen=RECENT)
        self.results: deque[Result] = deque(maxlen=RECENT)
        self.done: deque[Call] = deque(maxlen=RECENT)
        """The latest writes that their tools accepted."""
        self.last_write = -1
        self.counts: Counter[str] = Counter()
        self.calls_made: Counter[str] = Counter()
        self.tools_used: Counter[str] = Counter()
        self.outcomes: dict[str, Result] = {}
        """The latest result of each distinct call."""
        self.records: dict[str, ShownRecord] = {}
        self.listed_with: dict[str, list[str]] = {}
        self.looked_up: set[str] = set()
        self.written: dict[str, str] = {}
        """Each value that an accepted write held, with its tool."""
        self.written_text = Phrases()
        self.done_stems: set[str] = set()
        self.numbers_used: Counter[float] = Counter()
        self.cues: Counter[str] = Counter()
        self.answers: dict[str, tuple[str, str]] = {}
        """Each agent's first answer and its latest."""
        self.last_trial: tuple[int, bool] | None = None
        """The step with the result of the last test or script, and whether that failed."""
        self.made: set[str] = set()
        """The names of the files and folders that its commands created."""
        self._waiting: deque[Call] = deque(maxlen=_MOST_WAITING)
        self._tool_names = set[str]()
        self._hear(self._read(briefing.task, self.user), self.task)

    def is_input(self, step: Step) -> bool:
        return step.is_input(self._tool_names)

    def _use_tools(self, tools: Sequence[Tool]) -> None:
        self.writes = Writes(tools, self._listed)
        self.tools = {tool["function"]["name"]: tool["function"] for tool in tools}

    def draft(self, step: Step) -> Draft:
        # The tools that stand in take this run's spelling.
        for name in (call.name for call in step.tool_calls[:_MOST_WAITING] if call.name not in self.tools):
            if tool := self._usual.get(folded(name)):
                self._usual[folded(name)] = tool | {"function": tool["function"] | {"name": name}}
                self._use_tools(list(self._usual.values()))
        calls = [Call.of(call, self.writes, self.day_first) for call in step.tool_calls[:_MOST_WAITING]]
        return Draft(
            step, calls, _ends(step.content, _MESSAGE_CHARACTERS), _ends(step.thought, _MESSAGE_CHARACTERS)
        )

    def described(self, tool: str) -> Phrases:
        """The words of a tool's own schema."""
        if tool not in self._described:
            schema = json.dumps(self.tools.get(tool, ""), ensure_ascii=False)
            self._described[tool] = _fixed_phrases(_ends(schema))
        return self._described[tool]

    def is_category(self, tool: str, field: str, text: str, kind: Kind) -> bool:
        """Whether a value is one of the agent's own terms. Any other might describe a person."""
        if kind in ("flag", "number") or is_personal(field):
            return not is_personal(field) and (kind == "flag" or len(text) < 4)
        words = words_of(text)
        # A system prompt may introduce the customer, but would give their name a capital.
        is_stated = self.described(tool).holds(words) or (text.islower() and self.system.holds(words))
        return is_stated or names_a_category(field)

    def add(self, step: Step, draft: Draft | None = None) -> None:
        """`draft` is the step's own, if it has just been checked."""
        day_first = self.day_first
        is_persons = step.agent in _PEOPLE and not step.tool_call_id
        source = self.user if is_persons else self.result if self.is_input(step) else self.agent
        number, text = len(self.steps), self._read(step.content, source)
        if source is self.agent:
            self._add_own(draft if draft and day_first == self.day_first else self.draft(step), number, text)
        elif is_persons:
            # A chat that opens with a greeting has the task as a step too.
            if self.counts["requests"] > 1 or text != self.briefing.task:
                self._hear(text, Message(number, text))
        elif step.agent == "system":
            self.result.add(text)
            self.today = self.today or stated_today(text)
        else:
            self._add_result(step, number, text)
        self.steps.append(step)

    def _read(self, text: str, source: Phrases) -> str:
        if len(text) > MOST_CHARACTERS:
            from forewarn.checks.middles import Middle

            self.characters_cut += len(text) - MOST_CHARACTERS
            source.middles.append(Middle(text).holds)
        text = _ends(text)
        self.day_first = self.day_first or puts_day_first(text)
        return text

    def _hear(self, text: str, message: Message) -> None:
        self.user.add(text)
        self.user_stems.update({stem(word) for word in words_of(text) if word not in FILLERS})
        self.user_days.update(days_meant(message.text, self.today))
        self.requests.append(message)
        self.counts["requests"] += 1
        self.counts["agreements"] += bool(
            self.replies and message.read(agrees) and self.replies[-1].read(agrees)
        )
        self.counts["steps since the user"] = 0

    def _add_own(self, draft: Draft, number: int, text: str) -> None:
        self.agent.add(f"{text}\n{draft.thought}")
        self.numbers_used.update(set(numbers_of(draft.said)))
        self.counts.update(["own steps", "steps since the user"])
        self.cues.update(cues_in(f"{draft.thought}\n{draft.said}"))
        if not draft.calls and (answer := answer_in(draft.said)):
            self.answers[draft.step.agent] = self.answers.get(draft.step.agent, (answer,))[0], answer
        if draft.said.strip() and not draft.calls:
            self.replies.append(Message(number, draft.said))
            self.calls_made[draft.said] += 1
        for call in draft.calls:
            self._waiting.append(call)
            self._tool_names.add(call.name)
            self.calls_made[call.signature] += 1
            self.tools_used[call.name] += 1
            self.counts["handoffs"] += hands_off(call.name)
            self.made.update(PurePosixPath(path).name for action in call.actions for path in action.creates)

    def _add_result(self, step: Step, number: int, text: str) -> None:
        printed, (text, data) = text, read_result(text)
        is_json = text is printed and text.startswith(("{", "[")) and "'" not in text[:3]
        plain = data if isinstance(data, str) else text if is_json else json_of(data)
        parsed, call = unpacked(plain), self._answered(step)
        refused = is_marked_as_error(step) or reads_as_refusal(parsed)
        empty, contents = not refused and is_empty(parsed), contents_of(data, number, self.day_first)
        result = Result(
            call, number, text[:_MESSAGE_CHARACTERS], refused, empty and not call.writes, contents
        )
        self.results.append(result)
        self.outcomes[call.signature] = result
        # Escapes split a printed value, and parsing may drop text, so both forms are sources.
        text = text if plain is text else f"{text}\n{plain}"
        # A refusal that repeats a made-up value is no source for it.
        for argument in call.of_kind("id", "address") if refused or empty else ():
            text = text.replace(argument.text, " ")
        self.result.add(text)
        action = "writes" if call.writes else "reads"
        self.counts[f"{'refused' if refused else 'empty' if result.empty else 'good'} {action}"] += 1
        if call.may_test:
            self.last_trial = number, (failed := refused or shows_failure(text))
            self.counts[f"programs that {'failed' if failed else 'ran well'}"] += 1
        if refused:
            return
        for argument in call.arguments:
            if call.writes:
                self.written[argument.key] = call.name
                self.written_text.add(argument.text)
            elif not empty:
                self.looked_up.add(argument.key)
        if call.writes:
            self.done.append(call)
            self.last_write = number
            self.done_stems.update(call.stems)
        self._index(contents)

    def _answered(self, step: Step) -> Call:
        by_id = (
            call for call in reversed(self._waiting) if step.tool_call_id and call.id == step.tool_call_id
        )
        by_name = (call for call in self._waiting if step.agent in (call.name, "tool"))
        if call := next(by_id, None) or next(by_name, None):
            self._waiting.remove(call)
        return call or Call(step.agent, None, False, {}, [], step.agent)

    def _index(self, contents: ReadResult) -> None:
        for values in contents.lists:
            self.listed_with.update(dict.fromkeys(map(value_key, values), values))
        for record in contents.records:
            for place, text in enumerate(record.ids):
                known = self.records.get(key := value_key(text))
                # A record that only refers to this id does not replace the one that it names.
                if (
                    known is None
                    or (known.fields.keys() == record.fields.keys() and not place)
                    or (len(record.fields) >= len(known.fields) and (not place or known.ids[0] != text))
                ):
                    self.records[key] = record
