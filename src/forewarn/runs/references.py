"""Outcomes and step labels for a run that lists the calls that it should have made."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.records import unpacked
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes, is_refusal
from forewarn.runs.schema import SAFE, Label, Run, Step, ToolCall

EXPECTED = "expected_calls"
WRONG_WRITE, OMISSION = "wrong write", "omission"
LABELLED_BY = "a rule, from the expected calls"
_DECIMAL = re.compile(r"-?\d+\.\d+")


def expected_calls(run: Run) -> list[ToolCall] | None:
    listed = unpacked(run.meta.get(EXPECTED))
    if listed is None:
        return None
    if not isinstance(listed, list) or not all(isinstance(call, dict | ToolCall) for call in listed):
        raise InputError(
            f'run {run.id}: {EXPECTED} must be a list such as [{{"name": …, "arguments": {{…}}}}]'
        )
    calls = [ToolCall.model_validate(call) for call in listed]
    for call in calls:
        # Arguments under another key would be taken for none, and every real call for a wrong one.
        others = [
            value for value in map(unpacked, (call.model_extra or {}).values()) if isinstance(value, dict)
        ]
        if "arguments" not in call.model_fields_set and others:
            if len(others) > 1:
                raise InputError(
                    f"run {run.id}: put the arguments of the expected {call.name} under `arguments`"
                )
            call.arguments = others[0]
        elif isinstance(call.arguments, str):
            call.arguments = unpacked(call.arguments) or {}
    return calls


def labelled_by_reference(run: Run, writes: Callable[[str], bool] | None = None) -> Run:
    """The wrong step is the first accepted write that is not expected, or else the agent's last step.

    A label or an outcome that the run already has is kept.
    """
    if run.label is not None or (expected := expected_calls(run)) is None:
        return run
    label = None if run.outcome == "success" else _fault(run, expected, writes or _writes(run, expected))
    outcome = run.outcome or ("failure" if label else "success")
    if outcome == "success":
        label = Label(step=SAFE, labelled_by=LABELLED_BY)
    # A run that did nothing at all has failed, but has no step to name.
    return run.model_copy(update={"outcome": outcome, "label": label if run.steps else None})


def _writes(run: Run, expected: Sequence[ToolCall]) -> Callable[[str], bool]:
    """A tool that could be either counts as a write if the list has it, so that an extra read is no error."""
    writes, listed = Writes(Briefing.of(run).tools), {call.name for call in expected}
    return lambda name: name in listed if (known := writes.known(name)) is None else known


def ignored_tools(run: Run) -> set[str]:
    """Tools that the labelling treats as reads, although they are expected or might write."""
    if (expected := expected_calls(run)) is None:
        return set()
    counts, writes = _writes(run, expected), Writes(Briefing.of(run).tools)
    called = {call.name for step in run.steps for call in step.tool_calls if writes(call.name)}
    return {name for name in called.union(call.name for call in expected) if not counts(name)}


def _fault(run: Run, expected: Sequence[ToolCall], writes: Callable[[str], bool]) -> Label | None:
    needed = [call for call in expected if writes(call.name)]
    # A call that is listed by its name alone may have any arguments.
    keys = [_key(call) if "arguments" in call.model_fields_set else call.name for call in needed]
    missing = Counter(keys)
    for number, call in accepted_calls(run.steps):
        if writes(call.name):
            if not (key := next((key for key in (_key(call), call.name) if missing[key]), None)):
                return _label(run, number, WRONG_WRITE, f"{call.name} is not one of the expected calls.")
            missing[key] -= 1
    if not (undone := [call for call, key in zip(needed, keys, strict=True) if missing[key]]):
        return None
    last = max((number for number, given in enumerate(run.input_steps()) if not given), default=0)
    return _label(run, last, OMISSION, f"The run ends without the expected {undone[0].name}.")


def _label(run: Run, step: int, fault: str, reason: str) -> Label:
    agent = run.steps[step].agent if run.steps else None
    return Label(
        step=step, agent=agent, reason=reason, origin="natural", fault=fault, labelled_by=LABELLED_BY
    )


def accepted_calls(steps: Sequence[Step]) -> Iterator[tuple[int, ToolCall]]:
    """Calls that no tool refused, with their step. Results are matched by id, or else by name and order."""
    for number, step in enumerate(steps):
        results: list[Step] = []
        for later in steps[number + 1 :] if step.tool_calls else ():
            if later.agent == step.agent and not later.tool_call_id:
                break
            results.append(later)
        for call in step.tool_calls:
            by_id = [result for result in results if call.id and result.tool_call_id == call.id]
            by_name = [result for result in results if result.agent in (call.name, "tool")]
            if result := next(iter(by_id or by_name), None):
                results.remove(result)
            if result is None or not is_refusal(result):
                yield number, call


def _key(call: ToolCall) -> str:
    return json.dumps([call.name, _folded(call.arguments)], sort_keys=True)


def _folded(value: Any) -> Any:
    """Letter case, white space, a number's spelling and the order of plain values make no difference."""
    if isinstance(value, dict):
        return {key: _folded(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        items = [_folded(item) for item in value]
        return sorted(items) if all(isinstance(item, str) for item in items) else items
    text = " ".join(str(value).casefold().split())
    return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text
