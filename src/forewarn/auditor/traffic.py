"""What the calibration's traffic was like, and the ways in which a changed agent departs from it.

The test of the rate of alarms is a bet. Each task multiplies the stake by a factor whose mean is at most 1
while the rate is in range, however the task's steps depend on each other. So a stake of 1 grows to `ODDS`
with a chance of 1 / `ODDS` at most. If it is topped up to 1 after each loss, that takes `ODDS` tasks or
more on average.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from statistics import fmean, pstdev
from typing import Self

from forewarn.base.secrets import without_secrets
from forewarn.checks.calendar import MONTHS, WEEKDAYS
from forewarn.checks.text import folded
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, Tool
from forewarn.runs.schema import Record, text_key

ODDS = 100_000
NEW_TOOL, NEW_PROMPT = "which the auditor never learned on", "a changed system prompt"
# A mix of tasks is never quite the calibration's, and a small edit to a prompt is no new agent.
_LEEWAY, _NEW_SHARE = 1.5, 0.25
_NAMES_SHOWN = 30
_SENTENCE_END = re.compile(r"[.!?]\s|[\n\u3002]")
_DATE_WORD = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in (*MONTHS, *WEEKDAYS))
_PASSING = re.compile(rf"\b(?:{_DATE_WORD}|[ap]m)\b|\d+(?:st|nd|rd|th)?|[\W_]")

Alarms = Sequence[tuple[Run, Sequence[bool]]]
"""Runs, each with whether each of its steps gets an alarm."""


@lru_cache(1024)
def _tool_key(name: str) -> str:
    return text_key(folded(name))


@lru_cache(16)
def _sentences(prompt: str) -> dict[str, int]:
    """The length of each sentence, by a hash that no date, number or punctuation changes."""
    letters = (_PASSING.sub("", sentence) for sentence in _SENTENCE_END.split(prompt.casefold()))
    return {text_key(own): len(own) for own in letters if own}


def _new_share(prompt: str, known: set[str]) -> float:
    sizes = _sentences(prompt)
    return sum(sizes[key] for key in sizes.keys() - known) / max(1, sum(sizes.values()))


def _shares(alarms: Alarms, by_group: bool = False) -> list[float]:
    """For each task, the share of its agents' steps with an alarm. A live run has no group."""
    shares = defaultdict[Hashable, list[float]](list)
    for run, flags in alarms:
        if own := [flag for flag, is_input in zip(flags, run.input_steps(), strict=False) if not is_input]:
            shares[run.task_key if by_group else run.task].append(fmean(own))
    return list(map(fmean, shares.values()))


class Traffic(Record):
    """Names and sentences are kept as hashes, since a language model's folder may be published."""

    tools: list[str]
    sentences: list[str]
    """Those in the system prompts of more than one task."""
    most_new: float
    """The largest share of a system prompt that was none of those, such as a customer's details."""
    threshold: float
    lowest_rate: float
    highest_rate: float

    @classmethod
    def of(cls, alarms: Alarms, threshold: float) -> Self:
        names, prompts, tasks = set[str](), set[str](), defaultdict[str, set[str]](set)
        for run, _ in alarms:
            prompts.add((briefing := Briefing.of(run)).system)
            names.update(tool["function"]["name"] for tool in briefing.tools)
            names.update(call.name for step in run.steps for call in step.tool_calls)
            for key in _sentences(briefing.system):
                tasks[key].add(run.task_key)
        known, groups = {key for key, own in tasks.items() if len(own) > 1}, _shares(alarms, True) or [0]
        rate, error = fmean(_shares(alarms) or [0]), 2 * pstdev(groups) / math.sqrt(len(groups))
        highest = min(1, max(1 / len(groups), _LEEWAY * (rate + error)))
        return cls(
            tools=sorted(set(map(_tool_key, names))),
            sentences=sorted(known),
            most_new=max(_new_share(prompt, known) for prompt in prompts),
            threshold=threshold,
            lowest_rate=max(0, rate - error) / _LEEWAY,
            # Failures add alarms, and successful runs alone do not say how many.
            highest_rate=highest if any(run.failed for run, _ in alarms) else 1,
        )

    def at(self, threshold: float) -> Self:
        """If the threshold has been moved since, only one end of the range still holds."""
        lost = {"lowest_rate": 0} if threshold > self.threshold else {"highest_rate": 1}
        return self if threshold == self.threshold else self.model_copy(update=lost)

    def unknown_tools(self, steps: Iterable[Step], offered: Sequence[Tool]) -> list[str]:
        """One for each call. A tool that the agent made up is its mistake, and no change to it."""
        called = (call.name for step in steps for call in step.tool_calls)
        names = [name for name in called if _tool_key(name) not in self.tools]
        real = {folded(tool["function"]["name"]) for tool in offered} if names else ()
        return [without_secrets(name)[:80] for name in names if not real or folded(name) in real]

    def is_new(self, prompt: str) -> bool:
        return _new_share(prompt, set(self.sentences)) > self.most_new + _NEW_SHARE

    def winnings(self, share: float) -> dict[str, float]:
        """The logarithm of what a task with this share of alarms pays to the bet on each side."""
        odds = {"above": share / self.highest_rate, "below": (1 - share) / (1 - self.lowest_rate)}
        return {side: math.log((1 + own) / 2) for side, own in odds.items()}

    def out_of_range(self, side: str) -> str:
        meaning = "the agent errs more" if side == "above" else "the auditor misses errors"
        return (
            f"The share of steps with an alarm is {side} the calibration's range of {self.lowest_rate:.1%} "
            f"to {self.highest_rate:.1%}. The traffic has changed, and it may be that {meaning}."
        )

    def warnings(self, alarms: Alarms) -> list[str]:
        """How these finished runs, in any order, depart from the traffic."""
        told, found = [(run, Briefing.of(run)) for run, _ in alarms], []
        if calls := Counter(name for run, own in told for name in self.unknown_tools(run.steps, own.tools)):
            named = ", ".join(f"{name!a} ({count})" for name, count in calls.most_common(_NAMES_SHOWN))
            found.append(
                f"These runs call {len(calls)} tools {NEW_TOOL}, so it may miss their errors. "
                f"Learn again on such runs. The calls: {named}{', ...' * (len(calls) > _NAMES_SHOWN)}."
            )
        if changed := sum(self.is_new(own.system) for _, own in told):
            found.append(f"{changed} of {len(told)} runs have {NEW_PROMPT}, unlike any in the calibration.")
        # A costly scorer stops at a run's first alarm, which says nothing of the share.
        is_whole = all(len(flags) == len(run.steps) for run, flags in alarms)
        won = list(map(self.winnings, _shares(alarms))) if is_whole else []
        sides = (side for side in ("above", "below") if sum(own[side] for own in won) >= math.log(ODDS))
        return found + list(map(self.out_of_range, sides))
