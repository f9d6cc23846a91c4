"""`think` for a general chat model: the user's own prompt if any, and replies read with some slack."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from forewarn.base.errors import InputError
from forewarn.models.forms import json_objects
from forewarn.scorers.language.answers import Answer
from forewarn.scorers.language.prompts import Limits, Line, Prompt
from forewarn.scorers.language.think import ThinkFormat, stated_answer

_SLOT = re.compile(r"\{(task|steps|system|tools|step_count|last_step)\}")
_BRIEFING = {"system": "System: ", "tools": "Tools: "}
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)(?:</answer>|\Z)", re.DOTALL)
_FENCE = re.compile(r"\A\s*```(?:json)?|```\s*\Z")


class PromptedFormat(ThinkFormat):
    # A hosted model's calibration records no version of the prompt, so this one stays as it is.
    version = 2

    def __init__(self, tokenizer: Any, limits: Limits, template: str | None = None) -> None:
        if template is not None:
            slots = _SLOT.findall(template)
            if slots.count("steps") != 1 or slots.count("task") != 1:
                raise InputError("the prompt template must hold {task} once and {steps} once")
            if any(slots.count(slot) > 1 for slot in _BRIEFING):
                raise InputError("the prompt template may hold {system} and {tools} once each, at most")
        self.template = template
        super().__init__(tokenizer, limits)

    def messages(self, prompt: Prompt) -> list[dict[str, str]]:
        if self.template is None:
            return super().messages(prompt)
        lines, briefing = self.decode(replace(prompt, task=Line(())).body).rstrip("\n").split("\n"), {}
        # The system prompt and the tools lead the steps, unless the template has a slot for them.
        for slot, opening in _BRIEFING.items():
            if f"{{{slot}}}" in self.template:
                briefing[slot] = "".join(
                    line.removeprefix(opening) for line in lines if line.startswith(opening)
                )
                lines = [line for line in lines if not line.startswith(opening)]
        values = briefing | {
            "task": self.decode(prompt.task.ids).removeprefix("Task:").strip(),
            "steps": "\n".join(lines),
            "step_count": str(prompt.step_count),
            "last_step": str(prompt.step_count - 1),
        }
        # One pass, so that braces in the run's own text fill nothing.
        return [{"role": "user", "content": _SLOT.sub(lambda slot: values[slot[1]], self.template)}]

    def parse(self, ids: Sequence[int], step_count: int) -> Answer | None:
        """After the reasoning, the last answer tag; or else the JSON object that ends the reply."""
        reasoning, _, rest = self.decode(ids).rpartition("</think>")
        text = _FENCE.sub("", (_TAGGED.findall(rest) or [rest])[-1]).strip()
        last, ends_reply = next(json_objects(text), ({}, False))
        return stated_answer(last, reasoning, step_count) if ends_reply else None
