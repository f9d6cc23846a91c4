"""Running all the checks on each step of a run."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from forewarn.checks.answers import check_answers
from forewarn.checks.claims import check_claims
from forewarn.checks.coding import check_coding
from forewarn.checks.dates import check_dates
from forewarn.checks.evidence import Evidence, Findings
from forewarn.checks.handovers import describe_handover
from forewarn.checks.loops import check_loops
from forewarn.checks.memory import MOST_CHARACTERS, Draft, Memory
from forewarn.checks.origins import check_origins
from forewarn.checks.progress import check_progress
from forewarn.checks.quotes import check_quotes
from forewarn.checks.requests import check_consent, describe_requests
from forewarn.checks.results import check_results
from forewarn.checks.rules import Rules
from forewarn.checks.schema import check_schema
from forewarn.checks.shape import describe_step
from forewarn.checks.sums import check_sums
from forewarn.checks.targets import check_targets
from forewarn.checks.undone import check_undone
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, Tool

_CHECKS = (
    describe_step,
    check_origins,
    check_schema,
    check_claims,
    check_sums,
    check_quotes,
    check_dates,
    check_targets,
    check_results,
    check_loops,
    describe_requests,
    check_consent,
    check_undone,
    describe_handover,
    check_answers,
    check_coding,
    check_progress,
)
_ONLY_MEASURING = (describe_step, describe_requests, describe_handover)


class CheckRunner:
    """Checks one run, step by step. `writes` is the user's list of the tools that change something."""

    def __init__(
        self,
        briefing: Briefing,
        rules: Rules | None = None,
        writes: Collection[str] | None = None,
        usual_tools: Sequence[Tool] = (),
        evidence_only: bool = False,
    ) -> None:
        """`usual_tools` stand in for a briefing's own, if it has none."""
        self._memory, self._rules = Memory(briefing, writes, usual_tools), rules
        self._checks = [check for check in _CHECKS if not (evidence_only and check in _ONLY_MEASURING)]
        self.size = _size(briefing.task)
        """About how many characters it has indexed."""

    def check(self, step: Step, keep: bool = False) -> Findings | None:
        """None for a step that is not an agent's."""
        draft = None if self._memory.is_input(step) else self._memory.draft(step)
        try:
            return self._checked(draft) if draft else None
        finally:
            # A rule that fails on a step must not cost the later steps their memory of it.
            if keep:
                self.keep(step, draft)

    def _checked(self, draft: Draft) -> Findings:
        memory, step = self._memory, draft.step
        broken = list(self._rules.broken(step, memory.briefing.run(memory.steps))) if self._rules else []
        # Beside a write, a read would only dilute what is found.
        own = draft.writes or draft.calls
        found = self._findings(replace(draft, calls=own), broken)
        found.characters_cut = memory.characters_cut + draft.characters_cut
        alone = {call.signature: call for call in draft.calls if [call] != own}
        found.by_call = [self._findings(replace(draft, calls=[call]), broken) for call in alone.values()]
        return found

    def _findings(self, draft: Draft, broken: Iterable[Evidence]) -> Findings:
        found = Findings(writes=[call.name for call in draft.writes])
        found.subject = " and ".join(dict.fromkeys(call.name[:200] for call in draft.calls[:20]))
        for item in broken:
            found.flag(item.kind, item.text)
        for check in self._checks:
            check(draft, self._memory, found)
        found.measure("kinds of evidence", len({item.kind for item in found.evidence}))
        return found

    def keep(self, step: Step, draft: Draft | None = None) -> None:
        self._memory.add(step, draft)
        self.size += _size(step.as_text())


def _size(text: str) -> int:
    """The middle of a huge text has a much smaller index."""
    return min(len(text), MOST_CHARACTERS) + len(text) // 10


def check_run(
    run: Run, rules: Rules | None = None, writes: Collection[str] | None = None, evidence_only: bool = False
) -> Iterator[Findings | None]:
    runner = CheckRunner(Briefing.of(run), rules, writes, evidence_only=evidence_only)
    return (runner.check(step, keep=True) for step in run.steps)
