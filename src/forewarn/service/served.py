"""The auditor in service: its queue, its health, what has changed in its traffic, and its replacement."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from forewarn.auditor import Auditor, Verdict
from forewarn.base.progress import log
from forewarn.live.door import Question, unjudged_step
from forewarn.runs import Step
from forewarn.service.drift import AlarmRate
from forewarn.service.health import Health

_MOST_NAMES, _SECOND_OPINIONS = 50, 32
_TOKENS = ("uncached", "cached", "generated")


class _InService(NamedTuple):
    auditor: Auditor
    health: Health
    rate: AlarmRate


class ServedAuditor:
    """A call that has begun ends with the auditor that it began with."""

    def __init__(self, auditor: Auditor, most_calls: int = 256) -> None:
        self.unknown_calls, self.new_prompts = Counter[str](), 0
        self.swaps = {"done": 0, "refused": 0}
        self._most_calls, self._earlier_tokens = most_calls, Counter[str]()
        self.now, self.is_quick = self._ready(auditor), auditor.scorer.is_quick

    @property
    def version(self) -> str:
        return self.now.auditor.version

    def tokens(self) -> dict[str, int]:
        usage = self.now.auditor.scorer.usage
        return {kind: self._earlier_tokens[kind] + getattr(usage, f"{kind}_tokens") for kind in _TOKENS}

    def swap(self, auditor: Auditor) -> None:
        ready, usage = self._ready(auditor), auditor.scorer.usage
        # A counter must not fall.
        earlier = {kind: count - getattr(usage, f"{kind}_tokens") for kind, count in self.tokens().items()}
        self.now, self._earlier_tokens, self.is_quick = ready, Counter(earlier), auditor.scorer.is_quick
        self.swaps["done"] += 1

    def _ready(self, auditor: Auditor) -> _InService:
        if auditor.needs_calibration:
            log.warning(f"warning: the auditor {auditor.version} is not calibrated; see `forewarn calibrate`")
        if auditor.scorer.fallback:
            # Steps that wait for a cascade's model must leave room for those that need only its cheap stage.
            auditor.scorer.turns.most_calls = min(_SECOND_OPINIONS, max(1, self._most_calls // 2))
        return _InService(auditor, Health(auditor), AlarmRate(auditor.traffic))

    def judge(self, task: str, steps: Sequence[Any], **told: Any) -> Verdict:
        """It queues for the scorer. Rules do not, so they go on working while it is overloaded."""
        auditor, health, rate = self.now

        def in_turn() -> Verdict:
            with auditor.scorer.turn():
                return auditor.judge(task, steps, **told)

        verdict = Question(in_turn, partial(unjudged_step, len(steps) - 1)).answered()
        # Here, so that a failure counts even if it comes after its caller has stopped waiting.
        health.note(verdict)
        if (traffic := auditor.traffic) and verdict.status != "unjudged" and _is_agents(steps):
            rate.note(task, verdict)
            self.new_prompts += traffic.is_new(told.get("system", ""))
            for tool in traffic.unknown_tools(steps[-1:], told.get("tools", ())):
                name = ascii(tool)[1:-1]
                has_room = name in self.unknown_calls or len(self.unknown_calls) < _MOST_NAMES
                self.unknown_calls[name if has_room else "(others)"] += 1
        return replace(verdict, version=auditor.version)


def _is_agents(steps: Sequence[Step]) -> bool:
    return not steps[-1].is_input({call.name for step in steps for call in step.tool_calls})
