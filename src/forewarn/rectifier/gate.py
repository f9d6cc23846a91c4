"""The gate: its settings, its decision on each draft, and restarting a team whose messages it rejects."""

import inspect
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal, TypeVar, cast

from forewarn.auditor.resolving import resolve_auditor
from forewarn.auditor.ruled import RuledAuditor
from forewarn.auditor.watching import AnyAuditor, GivenStep, Steps, as_step
from forewarn.base.configs import Section, load_config_file
from forewarn.base.deadlines import USUAL_SECONDS
from forewarn.base.errors import InputError
from forewarn.checks.rules import GivenRules, Rule, RuleSet, as_rules
from forewarn.live.attempts import RULES, TOO_FEW, Attempt, Finding, TooFewSurvived
from forewarn.live.enforcement import Enforcement, blocks
from forewarn.models.chat import ChatModel
from forewarn.rectifier.fitness import Fitness
from forewarn.rectifier.inspectors import ByAuditor, ByFunction, ByIndicators, Cascade, Inspector, nearest_in
from forewarn.rectifier.pool import Pool
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, GivenTools

Result = TypeVar("Result")

MODES = ("indicators", "auditor", "cascade")


class GateConfig(Section):
    """`Gate`'s own arguments. One that is left out keeps its default there."""

    mode: str | None = None
    auditor: str | None = None
    rules: str | None = None
    model: str | None = None
    base_url: str | None = None
    pool: str | None = None
    top_k: int | None = None
    retries: int | None = None
    min_messages: int | None = None
    restarts: int | None = None
    screen_risk: float | None = None
    on_unjudged: Literal["continue", "reject", "block"] | None = None
    max_run_tokens: int | None = None
    max_answer_tokens: int | None = None


def load_gate_config(config: str | PathLike[str], overrides: Sequence[str] = ()) -> GateConfig:
    return load_config_file(
        GateConfig,
        Path(config),
        overrides,
        folder="rectifier",
        noun="gate config",
        manual="docs/reference/rectifier.md",
    )


class Gate:
    """Passes, retries or rejects each draft. It keeps nothing of a run, so teams and threads can share it."""

    def __init__(
        self,
        mode: str | Rule | Inspector | Callable[..., object] = "indicators",
        *,
        auditor: AnyAuditor | str | PathLike[str] | None = None,
        model: ChatModel | str | None = None,
        base_url: str | None = None,
        pool: Pool | str | PathLike[str] | None = None,
        top_k: int = 5,
        retries: int = 3,
        min_messages: int = 1,
        restarts: int = 1,
        screen_risk: float | None = None,
        on_unjudged: Literal["continue", "reject", "block"] = "continue",
        max_run_tokens: int = 6000,
        max_answer_tokens: int = 512,
        rules: GivenRules | None = None,
    ) -> None:
        """`rules` is a Python file, a function of (step, run) or a list. One function can be the `mode`."""
        for name, value, least in (
            ("top_k", top_k, 1),
            ("retries", retries, 0),
            ("min_messages", min_messages, 0),
            ("restarts", restarts, 0),
            ("max_run_tokens", max_run_tokens, 64),
            ("max_answer_tokens", max_answer_tokens, 16),
        ):
            if not isinstance(value, int) or value < least:
                raise InputError(f"{name} is {value!r}; give a whole number, {least} or more")
        self._enforcement = Enforcement(
            True, blocks("on_unjudged", on_unjudged, "continue", "reject"), retries
        )
        if screen_risk is not None and not (0 <= screen_risk <= 1 and mode == "cascade"):
            raise InputError("screen_risk is for the cascade mode, and lies between 0 and 1")
        self.min_messages, self.restarts = min_messages, restarts
        self._fitness = Fitness()
        if callable(mode):
            if rules is not None:
                raise InputError("give all the rules as one list, in `rules`")
            if isinstance(mode, Inspector) or _is_inspector(mode):
                self.inspect = mode if isinstance(mode, Inspector) else ByFunction(mode)
                return
            rules = cast(Rule, mode)
        elif mode not in MODES:
            raise InputError(f"no mode {mode!r}; choose from {', '.join(MODES)}")
        if rules is not None:
            if model is not None or pool is not None or mode == "cascade":
                raise InputError("rules go alone or with an auditor; leave out the checking model and pool")
            self.inspect = _by_rules(as_rules(rules), auditor)
            return
        _check_parts(str(mode), auditor is not None, model is not None, pool is not None)
        stages: list[Inspector] = [] if auditor is None else [_by_auditor(auditor)]
        if model is not None:
            checker = model if isinstance(model, ChatModel) else ChatModel(str(model), base_url)
            known = pool if pool is None or isinstance(pool, Pool) else Pool.load(pool)
            if known is not None and not len(known):
                raise InputError("the pool is empty; give another, or none for the general check")
            checker.load()
            retrieve = nearest_in(known, top_k) if known else None
            stages.append(ByIndicators(checker, retrieve, max_run_tokens, max_answer_tokens))
        self.inspect = Cascade(stages[0], stages[1], screen_risk) if mode == "cascade" else stages[0]

    @classmethod
    def load(cls, config: str | PathLike[str], overrides: Sequence[str] = ()) -> "Gate":
        """`config` is a YAML file of the same arguments, or a name in configs/rectifier."""
        return cls(**load_gate_config(config, overrides).model_dump(exclude_none=True))

    def review(
        self,
        task: str,
        steps: Steps,
        draft: GivenStep,
        retries: int = 0,
        last: bool = False,
        *,
        system: str | None = None,
        tools: GivenTools | None = None,
    ) -> Attempt:
        """`retries` is how many drafts of this message came before. With `last`, there can be no other."""
        *sent, new = (as_step(given, number) for number, given in enumerate([*steps, draft]))
        finding = self.inspect(Briefing.checked(task, system, tools), sent, new)
        return self.decide(finding, len(sent), new, retries, last)

    def decide(
        self, finding: Finding, position: int, draft: Step, retries: int, last: bool = False
    ) -> Attempt:
        attempt = self._enforcement.attempt(finding, position, draft, retries, last)
        self._fitness.note(finding, attempt.delivered)
        if attempt.outcome == "reject":
            self._fitness.warn_of_silence()
        return attempt

    def restarting(self, start: Callable[[], Result]) -> Result:
        """`start` builds fresh agents and runs them. It is called again while too few messages survive."""
        for _ in range(self.restarts + 1):
            try:
                return start()
            except TooFewSurvived as silenced:
                last = silenced.run
        raise TooFewSurvived(last, self.restarts)

    async def arestarting(self, start: Callable[[], Awaitable[Result]]) -> Result:
        for _ in range(self.restarts + 1):
            try:
                return await start()
            except TooFewSurvived as silenced:
                last = silenced.run
        raise TooFewSurvived(last, self.restarts)

    def restarted_run(self, play: Callable[[int], Run]) -> Run:
        """`play` takes the number of restarts so far. The last run comes back, with all attempts."""
        attempts = []
        for restart in range(self.restarts + 1):
            run = play(restart)
            attempts += [
                fields | ({"restart": restart} if restart else {}) for fields in run.meta["attempts"]
            ]
            if run.meta.get("ended") != TOO_FEW:
                break
        return run.model_copy(update={"meta": run.meta | {"attempts": attempts, "restarts": restart}})


def _by_auditor(given: AnyAuditor | str | PathLike[str]) -> ByAuditor:
    """An address has no timeout of its own, so it takes the monitor's."""
    is_address = isinstance(given, str) and "://" in given
    return ByAuditor(resolve_auditor(given, math.inf), USUAL_SECONDS if is_address else None)


def _by_rules(rules: RuleSet, auditor: AnyAuditor | str | PathLike[str] | None) -> ByAuditor:
    if auditor is None:
        return ByAuditor(RuledAuditor(rules), name=RULES)
    alone = _by_auditor(auditor)
    return replace(alone, auditor=RuledAuditor(rules, alone.auditor))


def _is_inspector(function: Callable[..., object]) -> bool:
    """An inspector takes (task, steps, draft), and a rule (step, run) with perhaps some defaults."""
    try:
        (signature := inspect.signature(function)).bind(None, None, None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)
    first, *rest = signature.parameters.values()
    has_default = len(rest) > 1 and rest[1].default is not rest[1].empty
    return first.name == "task" or not has_default


def _check_parts(mode: str, has_auditor: bool, has_model: bool, has_pool: bool) -> None:
    for part, given, needed in (
        ("auditor", has_auditor, mode != "indicators"),
        ("checking model", has_model, mode != "auditor"),
    ):
        if given != needed:
            remedy = "give one" if needed else "leave it out, or choose cascade"
            raise InputError(f"the {mode} mode {'needs its' if needed else 'uses no'} {part}; {remedy}")
    if has_pool and mode == "auditor":
        raise InputError("the auditor mode uses no pool; leave it out, or choose cascade")
