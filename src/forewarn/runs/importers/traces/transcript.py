"""One trace's messages, each once and in order, although every model call repeats those before it."""

import json
from bisect import bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import accumulate, islice

from forewarn.runs.importers.conversations import observed
from forewarn.runs.importers.details import time_text
from forewarn.runs.importers.messages import Turn
from forewarn.runs.importers.traces.conventions import Activity
from forewarn.runs.importers.traces.envelopes import Span
from forewarn.runs.importers.traces.tree import failed_attempts, repeats, speaker
from forewarn.runs.importers.traces.vendors import KIND
from forewarn.runs.schema import Step, ToolCall

_QUOTE = 200
_QUOTES_KEPT = 50
_CALLS_KEPT = 100
_SHORTEST_QUOTE = 20
_TEMPLATE_CHARACTERS = 300
_LISTED = ("llm.output_messages.0.message.role", "gen_ai.output.messages")


def _words(text: str) -> str:
    return " ".join(text.split())


def _call_key(call: ToolCall) -> str:
    # Without the id, which some producers change when they repeat a call.
    return f"{call.name}({json.dumps(call.arguments, sort_keys=True)})"


def _keys(step: Step) -> list[str]:
    return [key for key in (_words(step.content or step.thought), *map(_call_key, step.tool_calls)) if key]


def _extended(history: int, turn: Turn) -> int:
    return history if turn.role == "system" else hash((history, turn.role, *_keys(turn.step)))


class _Transcript:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.span, self.time = Span("", ""), 0
        """Where and when the next turn is found."""
        self._histories: dict[int, int] = {}
        """By the hash of a prompt with its reply, that reply's place."""
        self._history = 0
        self._asked_at: dict[int, int] = {}
        self._results: dict[int, list[int]] = defaultdict(list)
        """By the place of a turn with calls, the places of their results."""
        self._unconfirmed: set[int] = set()
        """Results that only a tool's span has shown so far."""
        self._places: dict[str, list[int]] = defaultdict(list)
        self._relayed: set[str] = set()
        """Texts that come back in a later prompt without being new: arguments, and reworded history."""
        self._unanswered: list[ToolCall] = []
        self._unexecuted: list[ToolCall] = []
        self._answered: dict[str | None, int] = {}
        self._quotes: deque[str] = deque(maxlen=_QUOTES_KEPT)
        """The openings and call ids of the latest replies, by which a reworded one is recognised."""

    def add(self, turn: Turn, agent: str, answers: ToolCall | None = None) -> None:
        found = {"span_id": self.span.id, "time": time_text(self.time)}
        step = turn.step = turn.step.model_copy(update={key: value for key, value in found.items() if value})
        if step.agent == "assistant":
            step.agent = agent
        if turn.role == "tool":
            self._answer(step, answers)
        for key in _keys(step):
            self._places[key].append(len(self.turns))
        for call in step.tool_calls:
            self._asked_at[id(call)] = len(self.turns)
            values = call.arguments.values() if isinstance(call.arguments, dict) else [call.arguments]
            self._relayed.update(_words(value) for value in values if isinstance(value, str))
        if step.tool_calls:
            # Older calls are given up, which keeps a trace that never answers them linear.
            self._unanswered = self._unanswered[-_CALLS_KEPT:] + step.tool_calls
            self._unexecuted = self._unexecuted[-_CALLS_KEPT:] + step.tool_calls
        self.turns.append(turn)

    def reply(self, turn: Turn, agent: str) -> None:
        self._history = _extended(self._history, turn)
        self._histories[self._history] = len(self.turns)
        self.add(turn, agent)
        quotes = [_words(turn.step.content)[:_QUOTE], *(call.id or "" for call in turn.step.tool_calls)]
        self._quotes.extend(quote for quote in quotes if len(quote) >= _SHORTEST_QUOTE)

    def hear(self, prompt: list[Turn], agent: str) -> None:
        """Add what is new in a prompt, matching the rest to what is known, in order."""
        place, delegated, matched, first_new = -1, True, set[int](), len(self.turns)
        # What follows the last reply in a prompt is what the model is now asked to respond to.
        tail = next(
            (index + 1 for index in reversed(range(len(prompt))) if prompt[index].role == "assistant"), 0
        )
        # Most prompts simply go on from an earlier call's reply.
        histories = list(accumulate(prompt, _extended, initial=0))
        known_turns = next((count for count in range(tail, 0, -1) if histories[count] in self._histories), 0)
        if known_turns:
            place, delegated = self._histories[histories[known_turns]], False
        asked_at, answers, self._history = place, 0, histories[-1]
        for position, turn in enumerate(prompt[known_turns:], known_turns):
            if turn.role == "system" and self.turns:
                continue
            follows_reply = position and turn.role == "user" and prompt[position - 1].role == "assistant"
            text = observed(prompt[position - 1].step, turn.step.content) if follows_reply else None
            if text is not None and self.turns:
                self._observe(text, prompt[position - 1].step, position >= tail)
                continue
            step, keys = turn.step, _keys(turn.step)
            known = [self._places[key] for key in keys if self._places.get(key)]
            later = [
                places[index] for places in known if (index := bisect_right(places, place)) < len(places)
            ]
            result_at = self._result_at(step, asked_at, answers) if turn.role == "tool" else None
            answers += turn.role == "tool"
            if result_at is not None:
                new = False
            elif turn.role == "tool":
                unheard = step.tool_call_id not in self._answered and not later
                new = unheard or ((position >= tail or place >= first_new) and self._awaits(step))
            elif (
                known and known[0][-1] >= first_new and self.turns[known[0][-1]].role == turn.role != "system"
            ):
                # Only this prompt has shown these words, so it holds them twice.
                new = True
            elif known and turn is prompt[-1] and self._said_again(turn, agent, known[0][-1]):
                new = True
            elif known:
                # Known words are said again if this prompt has already quoted them, or has gone past them.
                last = known[0][-1]
                new = (
                    not later
                    and turn.role == "user"
                    and (bool(known_turns) or last in matched or self.turns[last].role == "user")
                )
            else:
                new = not (keys and self._repeats(turn, keys[0], delegated))
            if new and not tail and place < 0 and turn.role == "user":
                new = self._adds_to_template(turn)
            delegated = delegated and turn.role == "system"
            if turn.role != "tool":
                asked_at, answers = len(self.turns) if new else min(later, default=-1), 0
            if new:
                self.add(turn, agent, self._open_call(step, asked_at))
                place = len(self.turns) - 1
            elif turn.role == "tool":
                result_at = self._answered.get(step.tool_call_id) if result_at is None else result_at
                place = max(place, place if result_at is None else result_at)
                self._confirm(step, result_at)
            elif later:
                matched.add(min(later))
                # A message may be split in several when it is repeated, so its own place stays open.
                place = min(later) - bool(step.tool_calls)

    def execute(self, call: ToolCall, agent: str) -> ToolCall:
        """The model's call that a tool's span carries out. It is added if no model's span showed it."""
        if asked := self.expects(call):
            self._unexecuted = [other for other in self._unexecuted if other is not asked]
            return asked
        self.add(Turn("assistant", Step(agent=agent, tool_calls=[call])), agent)
        return self._unexecuted.pop()

    def expects(self, call: ToolCall) -> ToolCall | None:
        unanswered = set(map(id, self._unanswered))
        waiting = [asked for asked in self._unexecuted if id(asked) in unanswered]
        for calls, same in (
            (self._unexecuted, lambda asked: call.id and asked.id == call.id),
            (waiting, lambda asked: (asked.name, asked.arguments) == (call.name, call.arguments)),
            (waiting, lambda asked: asked.name == call.name and not (asked.id and call.id)),
            # The traced function may have another name than the model's tool.
            (
                waiting,
                lambda asked: (
                    call.arguments and asked.arguments == call.arguments and not (asked.id and call.id)
                ),
            ),
        ):
            if asked := next(filter(same, calls), None):
                return asked
        return None

    def report(self, turns: Iterable[Turn], agent: str, call: ToolCall | None = None) -> None:
        """A result from a tool's span, or an agent's final answer, unless it is already there."""
        for turn in turns:
            step = turn.step
            if turn.role == "tool":
                # An agent's final state repeats results, perhaps under ids that no span gave.
                is_own = call is not None and step.tool_call_id not in self._answered
                new = self._awaits(step) or is_own
            else:
                new = not any(self._places.get(key) or key in self._relayed for key in _keys(step))
            if new and turn.role in ("tool", "assistant"):
                self._unconfirmed |= {len(self.turns)} if call else set()
                self.add(turn, agent, call)

    def _result_at(self, result: Step, asked_at: int, earlier: int) -> int | None:
        """Where a result that ids cannot place is known, going by its position after its call."""
        key = result.tool_call_id
        if key and (key in self._answered or self._awaits(result)):
            return None
        places = self._results.get(asked_at, [])
        alike = (
            place for place in places if _words(self.turns[place].step.content) == _words(result.content)
        )
        return next(alike, places[earlier]) if earlier < len(places) else None

    def _open_call(self, result: Step, asked_at: int) -> ToolCall | None:
        if self._awaits(result):
            return None
        own = (call for call in self._unanswered if self._asked_at[id(call)] == asked_at)
        return next((call for call in own if result.agent in ("tool", call.name)), None)

    def _observe(self, text: str, before: Step, is_latest: bool) -> None:
        """A result that came as a user's message, after a reply that only describes its call."""
        key, last = _words(text), self.turns[-1]
        is_reported = last.role == "tool" and _words(last.step.content)[:_QUOTE] in key
        if not is_reported and (is_latest or not self._places.get(key)):
            call = next((call for call in self._unanswered[::-1] if call.name in before.as_text()), None)
            step = Step(
                agent=call.name if call else "environment", content=text, tool_call_id=call and call.id
            )
            self.add(Turn("tool", step), "", call)
        self._places[key].append(len(self.turns) - 1)

    def _adds_to_template(self, turn: Turn) -> bool:
        """A fresh prompt that quotes the run is a program's. If much of it is new, it stays as `system`."""
        if all(earlier.role in ("system", "user") for earlier in self.turns[-2:]):
            return True
        text = _words(turn.step.content)
        earlier = (*self.turns[:2], *self.turns[-_QUOTES_KEPT:])
        known = {_words(other.step.content) for other in earlier if other.role != "system"}
        quoted = sum(len(said) for said in known if len(said) >= _SHORTEST_QUOTE and said in text)
        if not quoted:
            return True
        turn.role, turn.step.agent = "system", "system"
        self._places[text].append(len(self.turns) - 1)
        return len(text) - quoted > _TEMPLATE_CHARACTERS

    def _said_again(self, turn: Turn, agent: str, last: int) -> bool:
        """A prompt may hold only the newest messages. The task is another matter: every agent is given it."""
        latest = self.turns[-1].step
        answered = latest.agent == agent and not latest.tool_calls and last < len(self.turns) - 1
        opening = all(earlier.role in ("system", "user") for earlier in islice(self.turns, last))
        return turn.role == self.turns[last].role == "user" and answered and not opening

    def _confirm(self, result: Step, place: int | None) -> None:
        """A tool's span holds what it returned or raised, and the next prompt what the model was told."""
        if place is not None and place in self._unconfirmed and result.content:
            self._unconfirmed.remove(place)
            self.turns[place].step.content = result.content
            insort(self._places[_words(result.content)], place)

    def _awaits(self, result: Step) -> bool:
        return any(call.id == result.tool_call_id for call in self._unanswered)

    def _answer(self, result: Step, call: ToolCall | None) -> None:
        fits = (call for call in self._unanswered if call.id == result.tool_call_id)
        if call := call or (next(fits, None) if result.agent != "environment" else None):
            self._unanswered = [other for other in self._unanswered if other is not call]
            self._results[self._asked_at[id(call)]].append(len(self.turns))
            result.agent = call.name if result.agent == "tool" else result.agent
            result.tool_call_id = call.id = call.id or result.tool_call_id
        if result.tool_call_id:
            self._answered[result.tool_call_id] = len(self.turns)

    def _repeats(self, turn: Turn, key: str, delegated: bool) -> bool:
        if turn.role != "assistant":
            return delegated and key in self._relayed
        if key in self._relayed or any(quote in key for quote in self._quotes):
            self._relayed.add(key)
            return True
        return False


def transcript(activities: list[Activity]) -> list[Turn]:
    gone = failed_attempts(activities)
    gone |= repeats([found for found in activities if found.span.id not in gone])
    models = [found for found in activities if found.kind == "model" and found.has_text]
    around_models = {other.span.id for found in models for other in (found, *found.above)}
    moments = []
    for found in activities:
        inner_agent = found.kind == "agent" and any(
            other.kind == "agent" and other.has_text for other in found.above
        )
        # A plain function with no model's call under it, such as a parser.
        is_function = (
            found.values.get(KIND) == "CHAIN" and bool(around_models) and found.span.id not in around_models
        )
        is_silent = (inner_agent or is_function) and _is_plumbing(found) and not _lists_messages(found)
        if found.has_text and found.span.id not in gone and not is_silent:
            span, depth = found.span, len(found.above)
            # At one instant, earlier spans end first, then outer ones start, and inner ones end.
            moments += [((span.start, 1, depth), True, found)]
            moments += [((span.end, 2 * (span.end == span.start), -depth), False, found)]
    moments.sort(key=lambda moment: moment[0])
    record, calls = _Transcript(), dict[str, ToolCall]()
    prompts = (found.inputs for _, _, found in moments if found.kind == "model" and found.inputs)
    opening = " ".join(_words(turn.step.content) for turn in next(prompts, ()) if turn.role != "system")
    for _, starting, found in moments:
        agent, record.span = speaker(found), found.span
        record.time = found.span.start if starting and found.kind != "model" else found.span.end
        if found.call and starting:
            _catch_up(record, found.call, found.above)
            calls[found.span.id] = record.execute(found.call, agent)
        elif starting:
            heard = found.kind == "model" or not record.turns or not _is_plumbing(found)
            record.hear(found.inputs if heard and not _is_in_prompt(found, opening) else [], agent)
            # A reply follows from its prompt alone, and its span may last until its tools have run.
            for turn in found.outputs if found.kind == "model" else ():
                record.reply(turn, agent)
        elif found.kind != "model":
            for turn in found.outputs if found.call else ():
                turn.step.tool_call_id, turn.step.agent = calls[found.span.id].id, calls[found.span.id].name
            record.report(found.outputs, agent, calls.get(found.span.id))
    return record.turns


def _is_in_prompt(found: Activity, opening: str) -> bool:
    """An agent's arguments say nothing more than the prompt that was made from them."""
    if not (found.kind == "agent" and found.is_data and opening and found.inputs):
        return False
    text = _words(found.inputs[0].step.content)
    return text in opening or text.startswith(("{", "["))


def _catch_up(record: _Transcript, call: ToolCall, above: list[Activity]) -> None:
    """An agent's span may list all its messages, with no span for any. Those up to this call are past."""
    if record.expects(call) or not (owner := next(filter(_lists_messages, above), None)):
        return
    for count, turn in enumerate(owner.outputs, 1):
        if any(
            asked.id == call.id if asked.id and call.id else asked.name == call.name
            for asked in turn.step.tool_calls
        ):
            record.report(owner.outputs[:count], speaker(owner))
            del owner.outputs[:count]
            return


def _lists_messages(found: Activity) -> bool:
    return found.kind == "agent" and not found.values.keys().isdisjoint(_LISTED)


def _is_plumbing(found: Activity) -> bool:
    """OpenInference gives each internal function a span, whose output is no message."""
    return KIND in found.values
