"""The `stream` format: the prompt only grows at its end, and the next token is the verdict."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from forewarn.base.errors import InputError
from forewarn.runs import Run, Step
from forewarn.scorers.language.answers import CONTINUE, Answer
from forewarn.scorers.language.prompts import Limits, Prompt, PromptFormat, speaker_tag

INSTRUCTION = "Is each step correct or wrong?\n"
CONTINUE_WORD, ALARM_WORD = " correct", " wrong"
SEPARATOR = "|"

_WHERE = re.compile(r"\s*(here|[0-9]{1,9})\s*")
_PROBE = Run(
    id="probe",
    task="Add 2 and 3.",
    steps=[Step(agent="a", content=text) for text in ("add(2, 3)", "5", "", "It is 5.\n")],
)


class StreamFormat(PromptFormat):
    """An alarm reads ` wrong here|agent|reason`, with a step's number for `here` if it is an earlier one."""

    name = "stream"

    def __init__(self, tokenizer: Any, limits: Limits) -> None:
        self._instruction: list[int] = tokenizer.encode(INSTRUCTION)
        super().__init__(tokenizer, limits)
        self.continue_token, self.alarm_token = self.single_tokens(
            (CONTINUE_WORD, ALARM_WORD), "use another model, or the `think` format"
        )
        self._check_growth()

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self._instruction + prompt.body

    def decision_ids(self, answer: Answer, prompt: Prompt) -> list[int]:
        """The start of an answer: its verdict and, for an alarm on a step that exists, which one."""
        if not answer.alarm:
            return [self.continue_token]
        if answer.step >= prompt.step_count:
            return [self.alarm_token]
        where = "here" if answer.step == prompt.step_count - 1 else answer.step
        return [self.alarm_token, *self.encode(f" {where}"), *self.encode(SEPARATOR)]

    def answer_ids(self, answer: Answer, prompt: Prompt) -> list[int]:
        text = self.plain(f"{speaker_tag(answer.agent)}{SEPARATOR}{answer.reason}") if answer.alarm else ""
        return [*self.decision_ids(answer, prompt), *self.encode(text), self.end_token]

    def parse(self, ids: Sequence[int], step_count: int) -> Answer | None:
        if ids and ids[0] == self.continue_token:
            return CONTINUE
        if not ids or ids[0] != self.alarm_token:
            return None
        where, separator, rest = self.decode(ids[1:]).partition(SEPARATOR)
        if not separator or not (named := _WHERE.fullmatch(where)):
            return None
        step = step_count - 1 if named[1] == "here" else int(named[1])
        agent, _, reason = rest.partition(SEPARATOR)
        return (
            Answer(step=step, agent=agent.strip(), reason=reason.strip()) if 0 <= step < step_count else None
        )

    def _check_growth(self) -> None:
        """Lines are encoded apart so that prompts grow. That fails if the tokenizer pads each piece."""
        prompts = [self.prompt_ids(prompt) for prompt in self.walk(_PROBE) if not prompt.first_step]
        extends = all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
        if not extends or self.end_token in prompts[-1][1:] or ".\n0 a: add" not in self.decode(prompts[-1]):
            raise InputError(
                "with this tokenizer a prompt's tokens do not extend the last one's; "
                "use another model, or the `think` format"
            )
