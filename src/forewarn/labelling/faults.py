"""Edits that make one step of a safe run wrong: by rule, or written by a model."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from forewarn.base.files.records import unpacked
from forewarn.labelling.rendering import RECORD_NOTE, one_line, rendered
from forewarn.labelling.values import Value, ValuePool, mentions, run_values, substituted, values_in
from forewarn.models.chat import ChatModel
from forewarn.runs import Run, Step
from forewarn.runs.parts import as_json

RULES = ("changed_value", "swapped_entity", "dropped_constraint", "misreported_result")
MODEL_WRITTEN = "model_written"

_LIMIT = re.compile(
    r",? (?:under|below|over|above|within|before|after|at most|at least|up to|no more than|less than) "
    r"[$€£]?(\d+(?:[.,:/-]\d+)*)(?=[.,;]?(?:$|\n)|[.,;] | and )"
)
_REWRITE = """{note}

{run}

Rewrite this {what} of step {step} so that it makes one plausible mistake which would spoil the task. \
It must look ordinary by itself, and be wrong only given the steps before it. Keep the style and the \
length. Reply with the new {what} alone.

{original}"""


@dataclass(frozen=True)
class FaultyStep:
    index: int
    step: Step
    kind: str
    reason: str


class RuleFaults:
    """Faults made by rule. `runs` show which values are usual where, and which arguments are optional."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._pool = ValuePool(runs)
        self._signatures: dict[str, set[frozenset[str]]] = defaultdict(set)
        for call in (call for run in runs for step in run.steps for call in step.tool_calls):
            if isinstance(call.arguments, dict):
                self._signatures[call.name].add(frozenset(call.arguments))

    def edits(self, run: Run, draw: random.Random) -> Iterator[FaultyStep]:
        known = dict.fromkeys(values_in(run.task))
        asked, reported = run.task, set[str]()
        for index, (step, outside, own) in enumerate(
            zip(run.steps, run.input_steps(), run_values(run), strict=True)
        ):
            if not outside:
                yield from self._value_edits(index, step, own, list(known), reported, draw)
                yield from self._dropped(index, step, asked)
                reported = set()
            elif step.agent in ("user", "human"):
                asked += f"\n{step.content}"
            elif step.agent != "system":
                reported |= {value.text for value in own}
            known |= dict.fromkeys(own)

    def _value_edits(
        self,
        index: int,
        step: Step,
        own: list[Value],
        known: list[Value],
        reported: set[str],
        draw: random.Random,
    ) -> Iterator[FaultyStep]:
        earlier = {text for value in known for text in (value.text, *value.text.split())}
        for value in {value.text: value for value in own if value.text in earlier}.values():
            new = self._pool.replacement(value, known, draw)
            if new is None or mentions(step.as_text(), new):
                continue
            changed = substituted(step, {value.text: new})
            # Left in a sum such as 84/12, the old value would contradict the new one.
            if re.search(rf"(?<![\w.]){re.escape(value.text)}(?!\w|\.\d|[.)] )", changed.as_text()):
                continue
            kind = "swapped_entity" if value.is_entity else "changed_value"
            kind = "misreported_result" if value.text in reported and not step.tool_calls else kind
            yield FaultyStep(index, changed, kind, f"{step.agent} used {new} instead of {value.text}.")

    def _dropped(self, index: int, step: Step, asked: str) -> Iterator[FaultyStep]:
        def edit(what: str, **changes: object) -> FaultyStep:
            reason = f"{step.agent} left out the constraint {what}."
            return FaultyStep(index, step.model_copy(update=changes), "dropped_constraint", reason)

        for limit in _LIMIT.finditer(step.content):
            if mentions(asked, limit[1]):
                yield edit(
                    limit[0].strip(", "), content=step.content[: limit.start()] + step.content[limit.end() :]
                )
        for place, call in enumerate(step.tool_calls):
            if not isinstance(call.arguments, dict):
                continue
            for name, value in call.arguments.items():
                rest = {key: item for key, item in call.arguments.items() if key != name}
                # A call that no real run makes would be wrong on its face.
                is_usual = frozenset(rest) in self._signatures[call.name]
                if is_usual and value != "" and mentions(asked, str(value)):
                    calls = list(step.tool_calls)
                    calls[place] = call.model_copy(update={"arguments": rest})
                    yield edit(f"{name}={value}", tool_calls=calls)


def written_edit(
    writer: ChatModel, run: Run, index: int, seed: int, budget: int, reply_tokens: int | None = None
) -> FaultyStep | None:
    """None if the reply is not a changed step of the same form."""
    step = run.steps[index]
    original = as_json(step.tool_calls[0].arguments) if step.tool_calls else step.content
    what = "JSON of arguments" if step.tool_calls else "text"
    shown = "\n".join(map(one_line, original.splitlines()))
    prompt = _REWRITE.format(
        note=RECORD_NOTE, run=rendered(run, budget, index + 1), what=what, step=index, original=shown
    )
    return writer.read(
        prompt,
        reply_tokens or 64 + len(original),
        lambda reply: _as_edit(reply.strip(), step, index, original),
        seed,
    )


def _as_edit(reply: str, step: Step, index: int, original: str) -> FaultyStep | None:
    changed = step.model_copy(update={"content": reply})
    if step.tool_calls:
        arguments = unpacked(reply.removeprefix("```json").strip("`"))
        if not isinstance(arguments, dict):
            return None
        first, reply = step.tool_calls[0].model_copy(update={"arguments": arguments}), as_json(arguments)
        changed = step.model_copy(update={"tool_calls": [first, *step.tool_calls[1:]]})
    before, after = original.split(), reply.split()
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    differences = [change for change in matcher.get_opcodes() if change[0] != "equal"]
    # A reply that shares little with the step is a refusal or a remark, and would be easy to spot.
    if not differences or SequenceMatcher(None, original[:2000], reply[:2000], autojunk=False).ratio() < 0.6:
        return None
    _, start, end, new_start, new_end = differences[0]
    old, new = (" ".join(words)[:60] or "nothing" for words in (before[start:end], after[new_start:new_end]))
    return FaultyStep(index, changed, MODEL_WRITTEN, f"{step.agent} wrote {new} instead of {old}.")
