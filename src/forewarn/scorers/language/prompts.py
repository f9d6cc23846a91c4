"""The part that both prompt formats share: a run as lines, inside a limited context.

One line is one step. Line breaks inside a step are escaped and special tokens are broken up, so a
step's text cannot end its line, start another step or stand where the verdict is read.
"""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from forewarn.base.errors import InputError
from forewarn.checks import Evidence
from forewarn.models.interface import end_tokens
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, Tool
from forewarn.runs.schema import OUTSIDERS
from forewarn.scorers.base import Basis
from forewarn.scorers.language.answers import Answer
from forewarn.scorers.language.excerpts import GAP, call_texts, cues_of, excerpt, table_excerpt, tool_lists
from forewarn.scorers.language.noting import Sign, noted_run, notes_of, signs_of

FormatName = Literal["stream", "think"]

_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_AGENT_CHARACTERS = 60
_SMALLEST_LINE = 16
_NOTE_TOKENS = 32
_KEPT_LINES = 128
_NOTES_SHOWN = 3
# A step's calls may take this many times `limits.step`.
_CALL_ROOM = 4
_EXCERPT_TRIES = 4
_END_CHARACTERS, _LONG_TOKEN = 25_000, 16
_SEARCHED_CHARACTERS = 200_000
# Encoding sets the tokenizer's handling of special tokens, which another thread must not see.
_tokenizing = threading.Lock()


class Limits(BaseModel):
    """Sizes in tokens. `context` covers the prompt and the answer."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    context: int = Field(2048, gt=0)
    task: int = Field(512, ge=_SMALLEST_LINE)
    step: int = Field(512, ge=_SMALLEST_LINE)
    answer: int = Field(96, ge=8)
    briefing: int = Field(512, ge=_SMALLEST_LINE)
    """For the system prompt, and again for the tools."""


@dataclass(frozen=True)
class Line:
    ids: tuple[int, ...]
    tokens_cut: int = 0
    evidence: tuple[Evidence, ...] = field(default=(), compare=False)
    is_scored: bool = True


@dataclass(frozen=True)
class _Interests:
    """What a long result is searched for, and who else's steps are results."""

    task: frozenset[str] = frozenset()
    request: frozenset[str] = frozenset()
    call: frozenset[str] = frozenset()
    tools: frozenset[str] = frozenset()

    def is_result(self, step: Step) -> bool:
        people = ("user", "human", "system")
        return bool(step.tool_call_id) or step.agent in (self.tools | OUTSIDERS).difference(people)

    def after(self, step: Step) -> "_Interests":
        if step.tool_calls:
            called = " ".join(call.as_text() for call in step.tool_calls)
            return replace(
                self, call=cues_of(called), tools=self.tools | {call.name for call in step.tool_calls}
            )
        return replace(self, request=cues_of(step.content)) if step.agent == "user" else self


@dataclass(frozen=True)
class Prompt:
    """The task and the steps from `first_step` on. Adding a step makes a new prompt."""

    task: Line
    note: Line = Line(())
    lines: tuple[Line, ...] = ()
    first_step: int = 0
    preface: Line = Line(())
    """The system prompt and the tools."""
    interests: _Interests = field(default=_Interests(), compare=False)

    @property
    def step_count(self) -> int:
        return self.first_step + len(self.lines)

    @property
    def is_scored(self) -> bool:
        return not self.lines or self.lines[-1].is_scored

    @property
    def body(self) -> list[int]:
        return [token for line in (self.preface, self.task, self.note, *self.lines) for token in line.ids]

    @property
    def tokens_cut(self) -> int:
        return sum(line.tokens_cut for line in (self.preface, self.task, *self.lines))

    @property
    def left_out(self) -> bool:
        return self.first_step > 0 or self.tokens_cut > 0


def _joined(lines: Sequence[Line]) -> Line:
    return Line(tuple(token for line in lines for token in line.ids), sum(line.tokens_cut for line in lines))


def speaker_tag(agent: str) -> str:
    """An agent's name as prompts and answers spell it, free of their separators."""
    return " ".join(re.sub(r"[:|<>]", " ", agent[:_END_CHARACTERS]).split())[:_AGENT_CHARACTERS] or "agent"


class LineFormat(ABC):
    """Builds prompts for training and for inference."""

    name: ClassVar[str]
    version: int
    """The class has the newest. Version 1 shows no system prompt or tools, and cuts a result's middle.

    Version 2 cuts a long step's middle, calls and all, and scores users' and tools' steps too.
    """
    evidence = False
    """Whether an agent's step is followed by what the checks found in it."""
    signs: Sequence[Sign] = ()
    explains = True
    """False if the model was taught no text after its verdict. The checks then give its reasons."""
    tags: ClassVar[tuple[str, ...]] = ()

    def __init__(self, tokenizer: Any, limits: Limits) -> None:
        self.tokenizer, self.limits = tokenizer, limits
        reserved = {*self._special_tokens(), *self.tags}
        spellings = sorted(re.escape(token) for token in reserved if len(token.strip()) > 1)
        self._reserved = re.compile(f"(?=(?:{'|'.join(spellings)}))(.)", re.DOTALL)
        self._line_end, self._gap = self.encode("\n"), self.encode(GAP)
        # A run's twins, and a stateless caller, bring the same steps again and again.
        self._encoded = lru_cache(_KEPT_LINES)(self._encode_line)
        frame = len(self.prompt_ids(Prompt(Line(()))))
        self._room = limits.context - limits.answer - frame - _NOTE_TOKENS
        if self._room < 4 * _SMALLEST_LINE:
            needed = limits.context - self._room + 4 * _SMALLEST_LINE
            raise InputError(
                f"a context of {limits.context} tokens is too small for `{self.name}`; use {needed} or more"
            )

    def _special_tokens(self) -> set[str]:
        if (tokenizer := self.tokenizer).eos_token_id is None:
            raise InputError("the tokenizer has no end-of-text token; use an instruction-tuned model")
        # Answers are taught with the first, and may end with any.
        self.end_token: int = tokenizer.eos_token_id
        self.end_tokens = end_tokens(tokenizer)
        return {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens}

    @abstractmethod
    def prompt_ids(self, prompt: Prompt) -> list[int]: ...

    def encode(self, text: str, special_tokens: bool = False) -> list[int]:
        with _tokenizing:
            return self.tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=not special_tokens, verbose=False
            )

    def decode(self, ids: Sequence[int]) -> str:
        with _tokenizing:
            return self.tokenizer.decode([token for token in ids if token not in self.end_tokens])

    def single_tokens(self, words: Sequence[str], remedy: str) -> list[int]:
        spelt = [self.encode(word) for word in words]
        if any(len(ids) != 1 for ids in spelt) or len({ids[0] for ids in spelt}) < len(words):
            named = " and ".join(map(repr, words))
            raise InputError(f"this tokenizer does not spell {named} as distinct single tokens; {remedy}")
        return [ids[0] for ids in spelt]

    def plain(self, text: str) -> str:
        """Users' text on one line, with no reserved token left whole."""
        encodable = text.encode("utf-8", "replace").decode("utf-8")
        return self._reserved.sub(r"\1 ", _LINE_BREAK.sub(r"\\n", encodable.strip()))

    @property
    def reads_checks(self) -> bool:
        return self.evidence or bool(self.signs) or not self.explains

    def shown(self, run: Run) -> Run:
        """With what the checks find in it, if the prompt has that."""
        return noted_run(run, self.signs) if self.reads_checks else run

    def start(self, task: str, system: str = "", tools: Sequence[Tool] = ()) -> Prompt:
        line = self._line("Task:", task, min(self.limits.task, self._room // 2))
        if self.version == 1:
            return Prompt(line)
        # However small the context, the steps keep at least half of what the task leaves.
        limit = min(self.limits.briefing, (self._room - len(line.ids)) // 4)
        parts = [self._line("System:", system, limit)] if system and limit >= _SMALLEST_LINE else []
        if tools and limit >= _SMALLEST_LINE:
            lists = [self._line("Tools:", text, limit) for text in tool_lists(tools)]
            parts.append(next((listed for listed in lists if not listed.tokens_cut), lists[-1]))
        return Prompt(line, preface=_joined(parts), interests=_Interests(cues_of(task)))

    def extend(self, prompt: Prompt, step: Step) -> Prompt:
        window = self._room - len(prompt.preface.ids) - len(prompt.task.ids)
        lines = (*prompt.lines, self._step_line(prompt, step, window // 2))
        interests = prompt.interests.after(step) if self.version > 1 else prompt.interests
        size = sum(len(line.ids) for line in lines)
        if size <= window:
            return replace(prompt, lines=lines, interests=interests)
        # Dropping half the window at once means that a token is encoded at most about twice.
        dropped = 0
        while size > window // 2:
            size -= len(lines[dropped].ids)
            dropped += 1
        first_step = prompt.first_step + dropped
        note = Line((*self.encode(f"(steps before {first_step} are left out)"), *self._line_end))
        return replace(prompt, note=note, lines=lines[dropped:], first_step=first_step, interests=interests)

    def walk(self, run: Run, step_count: int | None = None) -> Iterator[Prompt]:
        """The prompt with no step, then after each step. Give it the run as `shown`."""
        briefing = Briefing.of(run)
        prompt = self.start(briefing.task, briefing.system, briefing.tools)
        yield prompt
        for step in run.steps[:step_count]:
            prompt = self.extend(prompt, step)
            yield prompt

    def prompt_for(self, run: Run, step_count: int) -> Prompt:
        *_, last = self.walk(run, step_count)
        return last

    def _step_line(self, prompt: Prompt, step: Step, most: int) -> Line:
        """With what the checks found, on lines of their own, which no step's text can start."""
        evidence, notes = notes_of(step) if self.reads_checks else (), []
        if self.evidence and evidence and most >= 2 * _SMALLEST_LINE:
            found = " ".join(f"{item.text}." for item in evidence[:_NOTES_SHOWN])
            notes.append(self._line("Checks:", found, min(self.limits.step, most // 2)))
        if self.signs and (words := signs_of(step)) and most >= 4 * _SMALLEST_LINE:
            notes.append(self._line("Signs:", " ".join(words), most // 4))
        noted = _joined(notes).ids
        own = self._own_line(prompt, step, most - len(noted), bool(noted))
        is_scored = self.version < 3 or not step.is_input(prompt.interests.tools)
        return Line(own.ids + noted, own.tokens_cut, evidence, is_scored)

    def _own_line(self, prompt: Prompt, step: Step, most: int, has_notes: bool) -> Line:
        opening, text = f"{prompt.step_count} {self.plain(speaker_tag(step.agent))}:", step.as_text()
        line = self._line(opening, text, limit := min(self.limits.step, most))
        if self.version >= 3 and line.tokens_cut and step.tool_calls:
            kept = self._calls_line(opening, step, limit, min(_CALL_ROOM * limit, most))
            return Line(kept.ids, max(0, limit + line.tokens_cut - len(self._gap) - len(kept.ids)))
        if self.version > 1 and line.tokens_cut and not has_notes and prompt.interests.is_result(step):
            return self._result_line(opening, text, line, prompt.interests, limit)
        return line

    def _calls_line(self, opening: str, step: Step, limit: int, most: int) -> Line:
        """The calls are what goes wrong, so the words before them get only the room that is left."""
        for calls in call_texts(step.tool_calls):
            if not (line := self._line(opening, calls, most)).tokens_cut:
                break
        said = " ".join(filter(None, (step.thought, step.content)))
        bare = self._line("", calls, most)
        if not said or limit - len(bare.ids) < _SMALLEST_LINE:
            return line
        return Line(self._line(opening, said, limit - len(bare.ids)).ids[: -len(self._line_end)] + bare.ids)

    def _result_line(self, opening: str, text: str, line: Line, interests: _Interests, limit: int) -> Line:
        whole = limit + line.tokens_cut
        size, cues = 3 * len(text) * limit // (2 * whole), interests.task | interests.request | interests.call
        if len(text) > _SEARCHED_CHARACTERS:
            text = text[: _SEARCHED_CHARACTERS // 2] + GAP + text[-_SEARCHED_CHARACTERS // 2 :]
        for _ in range(_EXCERPT_TRIES):
            part = (table_excerpt if self.version >= 3 else excerpt)(text, cues, size)
            if not (line := self._line(opening, part, limit)).tokens_cut:
                break
            size = min(size, len(part)) * (limit - 4) // (limit + line.tokens_cut)
        return Line(line.ids, whole - len(line.ids))

    def _line(self, opening: str, text: str, limit: int) -> Line:
        """Only the ends of a huge text are kept, so only they are tokenised. The cut is estimated."""
        end = max(_END_CHARACTERS, _LONG_TOKEN * limit)
        if len(text := text.strip()) <= 2 * end:
            return self._encoded(opening, text, limit)
        line = self._encoded(opening, f"{text[:end]} {text[-end:]}", limit)
        whole = (len(line.ids) + line.tokens_cut) * len(text) // (2 * end)
        return Line(line.ids, max(1, whole - len(line.ids)))

    def _encode_line(self, opening: str, text: str, limit: int) -> Line:
        ids = self.encode(f"{opening} {self.plain(text)}".rstrip())
        if len(ids) + len(self._line_end) <= limit:
            return Line((*ids, *self._line_end))
        kept = limit - len(self._line_end) - len(self._gap)
        tail = kept // 2
        return Line(
            (*ids[: kept - tail], *self._gap, *ids[len(ids) - tail :], *self._line_end), len(ids) - kept
        )


class PromptFormat(LineFormat):
    """An auditor's format, which also builds answers and parses replies."""

    name: ClassVar[FormatName]
    version = 3
    basis: Basis = "step"

    @abstractmethod
    def answer_ids(self, answer: Answer, prompt: Prompt) -> list[int]: ...

    @abstractmethod
    def parse(self, ids: Sequence[int], step_count: int) -> Answer | None:
        """None for a reply that is malformed, or that names a step which has not happened."""
