"""A user's own checks: functions of a step and the run before it."""

import hashlib
import inspect
import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Self

from pydantic_core import from_json

from forewarn.base.background import in_thread
from forewarn.base.errors import InputError, with_kind
from forewarn.base.files.text import read_text
from forewarn.base.secrets import MASK, with_secrets, without_secrets
from forewarn.checks.evidence import Evidence
from forewarn.runs import Run, Step
from forewarn.runs.masking import rewritten

Rule = Callable[[Step, Run], str | None]
"""Given an agent's step and the run before it, a sentence about what is wrong, or None."""

RULE = "rule "
ACTIONS = ("log", "ask", "retry", "block")
"""What may follow an alarm, from the mildest. A rule names its own with `my_rule.on_alarm = "ask"`."""
_MODULE = "forewarn_rules"
_FORM = (
    "A rule is a function, `def my_rule(step, run):`, that returns a sentence about what is wrong, or None"
)
_IN_WORDS = "A policy in words belongs in the agent's system prompt, which the auditor reads"
_MENDED_CHARACTERS = 1_000_000
# A rule that was given up may still be running, and those must not pile up without end.
_threads = threading.BoundedSemaphore(1024)

Answer = Evidence | str | None
"""What a rule found, or why it could not say."""


def _ask(name: str, rule: Rule, step: Step, before: Run) -> Answer:
    try:
        problem: Any = rule(step, before)
        if problem and not isinstance(problem, str):
            return f"the rule {name} returned {type(problem).__name__}; return a sentence or None"
        return Evidence(RULE + name, " ".join(problem.split())) if problem else None
    except (Exception, SystemExit) as error:
        return f"the rule {name} failed ({with_kind(error)})"


def _without_history(rule: Callable[..., Any], step: Step, before: Run) -> Any:
    with suppress(AttributeError):
        return rule(step, SimpleNamespace(meta=before.meta))
    return None


def _as_run_by_clients(step: Step) -> Step:
    """Frameworks mend arguments that are cut short or hold a raw line break, and then run the call."""
    if not any(isinstance(call.arguments, str) for call in step.tool_calls):
        return step
    calls = [call.model_copy(update={"arguments": _mended(call.arguments)}) for call in step.tool_calls]
    return step.model_copy(update={"tool_calls": calls})


def _mended(arguments: dict[str, Any] | str) -> dict[str, Any] | str:
    if not (isinstance(arguments, str) and arguments.lstrip().startswith("{")):
        return arguments
    for parse in (partial(json.loads, strict=False), partial(from_json, allow_partial="trailing-strings")):
        with suppress(ValueError, RecursionError):
            return dict(parse(arguments[:_MENDED_CHARACTERS]))
    return arguments


class RuleSet:
    """Rules by their names."""

    def __init__(self, rules: Mapping[str, Rule], where: str = "") -> None:
        self._rules, self.actions = dict(rules), dict[str, str]()
        """The actions that rules name, by the kind of their evidence."""
        for name, rule in self._rules.items():
            if (action := getattr(rule, "on_alarm", None)) in ACTIONS:
                self.actions[RULE + name] = action
            elif action is not None:
                raise InputError(f"{where}{name}.on_alarm is {action!r}; give one of {', '.join(ACTIONS)}")
            if inspect.iscoroutinefunction(rule):
                raise InputError(f"{where}{name} is async; a rule must be a plain function")
            try:
                inspect.signature(rule).bind(None, None)
            except TypeError:
                remedy = "; start a helper's name with _" if where else ""
                raise InputError(f"{where}{name} must take (step, run){remedy}") from None

    @property
    def kinds(self) -> list[str]:
        return [RULE + name for name in self._rules]

    def without_history(self) -> "RuleSet":
        """For a run that is not all known. A rule that reads its task or its steps then finds nothing."""
        blind = RuleSet({name: partial(_without_history, rule) for name, rule in self._rules.items()})
        blind.actions = self.actions
        return blind

    def findings(
        self, step: Step, before: Run, seconds: float | None = None
    ) -> tuple[list[Evidence], list[str]]:
        """The rules that the step breaks, and why any could not say. One that fails silences no other.

        With `seconds`, nor does one that is slow.
        """
        if MASK.search(step.as_text()):
            # A rule may be looking for that very secret.
            step, before = rewritten(step, with_secrets), rewritten(before, with_secrets)
        mended = _as_run_by_clients(step)
        asked = [partial(_ask, name, rule, mended, before) for name, rule in self._rules.items()]
        answers = [ask() for ask in asked] if seconds is None else self._in_time(asked, seconds)
        found = (answer for answer in answers if isinstance(answer, Evidence))
        broken = [Evidence(item.kind, without_secrets(item.text)) for item in found]
        return broken, [answer for answer in answers if isinstance(answer, str)]

    def _in_time(self, asked: Sequence[Callable[[], Answer]], seconds: float) -> list[Answer]:
        works = [in_thread(ask) if _threads.acquire(blocking=False) else None for ask in asked]
        for work in filter(None, works):
            work.add_done_callback(lambda _: _threads.release())
        wait(filter(None, works), seconds)
        return [
            work.result() if work and work.done() else f"the rule {name} gave no answer in time"
            for name, work in zip(self._rules, works, strict=True)
        ]

    def broken(self, step: Step, before: Run) -> Iterator[Evidence]:
        found, failures = self.findings(step, before)
        if failures:
            raise InputError(failures[0])
        yield from found


class Rules(RuleSet):
    """Every function that the source defines, unless its name starts with an underscore."""

    def __init__(self, source: str, name: str = "the rules") -> None:
        self.source, self.hash = source, _hash(source)
        module = ModuleType(_MODULE)
        module.__file__ = name
        # Dataclasses look their module up.
        sys.modules[_MODULE] = module
        try:
            exec(compile(source, name, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            if isinstance(error, SyntaxError) and not (name.endswith(".py") or "\ndef " in f"\n{source}"):
                raise InputError(f"{name} is not Python. {_FORM}. {_IN_WORDS}") from None
            raise InputError(f"cannot load {name} ({with_kind(error)})") from None
        defined = {
            key: value
            for key, value in vars(module).items()
            if inspect.isfunction(getattr(value, "__wrapped__", value))
            and value.__module__ == _MODULE
            and not key.startswith("_")
        }
        if not defined:
            raise InputError(f"{name} defines no rule. {_FORM}")
        super().__init__(defined, f"{name}: ")

    @classmethod
    def read(cls, path: Path, expected_hash: str | None = None) -> Self:
        source = read_text(path)
        if expected_hash not in (None, _hash(source)):
            raise InputError(f"{path} has changed since it was weighed; run `forewarn learn --rules` again")
        return cls(source, str(path))


GivenRules = RuleSet | Rule | Sequence[Rule] | str | PathLike[str]


def as_rules(given: GivenRules) -> RuleSet:
    """From a Python file, a function or a list of functions."""
    if isinstance(given, RuleSet):
        return given
    if isinstance(given, str | PathLike):
        return Rules.read(Path(given))
    functions: Sequence[Any] = given if isinstance(given, Sequence) else [given]
    if not functions or not all(map(callable, functions)):
        raise InputError("rules must be a Python file, a function of (step, run), or a list of those")
    named: dict[str, Rule] = {}
    for number, function in enumerate(functions, 1):
        name = getattr(function, "__name__", type(function).__name__)
        named[f"{name} {number}" if name in named else name] = function
    return RuleSet(named)


def _hash(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]
