"""Compares kinds of gate, called arms, by running the same tasks and seeds under each."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from forewarn.auditor.resolving import resolve_auditor
from forewarn.auditor.votes import solution_risk, vote
from forewarn.auditor.watching import AnyAuditor
from forewarn.base.errors import InputError
from forewarn.base.files.storage import as_json, as_line, exclusive_folder, write_together
from forewarn.base.progress import tracked
from forewarn.labelling.simulate import failing_faults, practice_tasks
from forewarn.live.attempts import TOO_FEW, Attempt, Finding, as_meta, too_few_survived
from forewarn.models.chat import ChatModel
from forewarn.rectifier import Gate, Pool
from forewarn.rectifier.blind import BlindGate
from forewarn.rectifier.evaluation.scores import activity, compared, paired, report_cut, report_unjudged
from forewarn.rectifier.inspectors import ByAuditor, ByIndicators, Cascade, Inspector, nearest_in
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing
from forewarn.teams.practice import Fault, PracticeTeam, practice_team
from forewarn.teams.practice.crew import Retrying, Withheld

Play = Callable[[Gate | None, str], list[Run]]
"""Runs every task under one gate, or none. It also takes the arm's name."""

MOST_RETRIES = 4
_ALWAYS_POSSIBLE = ("retries", "votes")
ARMS = (
    "auditor",
    "indicators",
    "cascade",
    "general_check",
    "random_indicators",
    "without_deduplication",
    *_ALWAYS_POSSIBLE,
)
SIMULATED = (
    "These runs are simulated: scripted teams with seeded faults. A retry repeats a fault with probability "
    "0.3 and breaks a good step with probability 0.1 whatever the feedback says, so this tests only when a "
    "gate fires."
)


def gated_run(team: PracticeTeam, task: str, gate: Gate, fault: Fault | None = None, seed: int = 0) -> Run:
    """The gate is shown the task's text and the steps, and nothing of the fault."""

    def play(restart: int) -> Run:
        attempts: list[Attempt] = []

        def delivers(text: str, steps: Sequence[Step], draft: Step, retries: int) -> bool:
            attempts.append(attempt := gate.review(text, list(steps), draft, retries))
            if not attempt.delivered and attempt.outcome != "retry":
                raise Withheld
            return attempt.delivered

        retrying = Retrying(delivers, f"{seed}/{restart}")
        # Fresh agents repeat the fault as often as a retry does.
        made = retrying.next_fault(fault, [], f"{team.domain}-{task}/restart") if restart else fault
        run = team.run(task, made, retrying)
        ended = "finished" if attempts[-1].delivered else "stopped"
        run.meta = as_meta(attempts) | {
            "ended": TOO_FEW if too_few_survived(attempts, gate.min_messages) else ended
        }
        return run

    return gate.restarted_run(play)


class PracticeTasks:
    """A `Play` on the practice teams. Every second task of a domain gets a fault that would make it fail."""

    def __init__(self, count: int, seed: int, checker: ChatModel | None = None) -> None:
        """With a checking model on a server, several tasks are played at a time."""
        self._tasks: list[tuple[str, str, Fault | None]] = []
        self._seed, self._checker = seed, checker
        seen = Counter[str]()
        # The recipes draw their tasks from seeds of 0 and above.
        for team, task in islice(practice_tasks(-1 - seed), count):
            seen[team.domain] += 1
            spoiling = failing_faults(team, team.run(task), Counter()) if seen[team.domain] % 2 else iter(())
            self._tasks.append((team.domain, task, next((fault for fault, _ in spoiling), None)))

    def __call__(self, gate: Gate | None, arm: str) -> list[Run]:
        def play(item: tuple[str, str, Fault | None]) -> Run:
            domain, task, fault = item
            team = practice_team(domain)
            return gated_run(team, task, gate, fault, self._seed) if gate else team.run(task, fault)

        if self._checker:
            return self._checker.each(play, self._tasks, arm)
        return [play(item) for item in tracked(self._tasks, arm)]


class _Remembered(Inspector):
    """Caches findings, since arms see the same drafts. A cached one still counts its calls and tokens."""

    def __init__(self, inspect: Inspector) -> None:
        self._inspect, self._findings = inspect, dict[str, Finding]()

    def __call__(self, briefing: Briefing, steps: Sequence[Step], draft: Step) -> Finding:
        key = ascii((briefing.task, [(step.agent, step.as_text()) for step in (*steps, draft)]))
        # One timeout must not carry into every later arm.
        if key not in self._findings or self._findings[key].status == "unjudged":
            self._findings[key] = self._inspect(briefing, steps, draft)
        return self._findings[key]


def _voted(run: Run, auditor: AnyAuditor | None) -> Run:
    """A team's run, as if a vote among its first proposals had given the last word."""
    if not (proposals := run.meta["proposals"]):
        return run.model_copy(update={"outcome": "failure"})
    said = [next(step for step in run.steps if step.agent == item["agent"]) for item in proposals]
    risks = [solution_risk(auditor, run.task, [step]) for step in said] if auditor else None
    place = vote([item["answer"] for item in proposals], risks)
    outcome = "success" if proposals[place]["solved"] else "failure"
    return run.model_copy(update={"outcome": outcome, "meta": run.meta | {"voted_for": said[place].agent}})


@dataclass(frozen=True)
class Comparison:
    auditor: AnyAuditor | None
    checker: ByIndicators | None
    pool: Pool | None
    top_k: int = 5
    retries: int = 3
    screen_risk: float | None = None
    seed: int = 0

    def run(self, play: Play, chosen: Sequence[str] = (), out: Path | None = None) -> dict[str, Any]:
        if unknown := set(chosen) - set(ARMS):
            raise InputError(f"no arm {min(unknown)!r}; choose from {', '.join(ARMS)}")
        if "votes" in chosen and isinstance(play, PracticeTasks):
            raise InputError("the arm votes needs a team of solvers; add --tasks and --team-model")
        inspectors = self._inspectors()
        if not inspectors:
            raise InputError("there is no gate to test; give an auditor as --model, a --checker, or both")
        main = next(iter(inspectors))
        absent = [arm for arm in ARMS if arm not in (*inspectors, *_ALWAYS_POSSIBLE)]
        if missing := set(chosen).intersection(absent):
            raise InputError(f"the arm {min(missing)} {self._needs(min(missing))}")
        gates = {
            name: Gate(inspect, retries=self.retries)
            for name, inspect in inspectors.items()
            if name in (main, *(chosen or ARMS))
        }
        if "retries" in (chosen or ARMS):
            gates |= {
                f"retries_{most}": Gate(inspectors[main], retries=most) for most in range(MOST_RETRIES + 1)
            }
        runs = {"ungated": play(None, "ungated")}
        report_cut(runs["ungated"], "the ungated arm")
        has_solvers = all("proposals" in run.meta for run in runs["ungated"])
        for name, gate in gates.items():
            runs[name] = play(gate, name)
            report_unjudged(runs[name], f"the {name} arm")
        runs["blind_retry"] = play(
            BlindGate(activity(runs[main]).get("retry_depth", 0), self.seed), "blind_retry"
        )
        if has_solvers and "votes" in (chosen or ARMS):
            runs["majority_vote"] = [_voted(run, None) for run in runs["ungated"]]
            if self.auditor:
                runs["risk_vote"] = [_voted(run, self.auditor) for run in runs["ungated"]]
        arms = {name: compared(own, runs["ungated"]) for name, own in runs.items()}
        simulated = (runs["ungated"][0].source or "").startswith("simulated")
        for arm in arms.values() if simulated else ():
            arm["calls_per_clean_message"] = (
                arm["difficulty"].get("solved ungated", {}).get("calls_per_message")
            )
        result = {
            "success_ungated": arms["ungated"]["success"],
            "success_gated": arms[main]["success"],
            "success_blind_retry": arms["blind_retry"]["success"],
            "harmed": arms[main]["harmed"],
            "failures_removed": arms[main]["failures_removed"],
            "against_blind_retry": paired(runs[main], runs["blind_retry"]),
            "mode": main,
            "tasks": len(runs["ungated"]),
            "simulated": simulated,
            "arms": arms,
            "notes": [SIMULATED] * simulated + [f"Not run: {arm} {self._needs(arm)}." for arm in absent],
        }
        if out:
            files = {out / f"{name}.jsonl": map(as_line, own) for name, own in runs.items()}
            with exclusive_folder(out):
                write_together({**files, out / "metrics.json": [as_json(result)]})
        return result

    def _inspectors(self) -> dict[str, Inspector]:
        """The first is the one that the headline figures describe."""
        found: dict[str, Inspector] = {}
        if self.auditor:
            found["auditor"] = _Remembered(ByAuditor(resolve_auditor(self.auditor)))
        if (checker := self.checker) is None or (pool := self.pool) is None:
            return found
        distinct = [item for item in pool.indicators if not item.duplicate_of]

        def at_random(query: str) -> list[Any]:
            return random.Random(f"{self.seed}/{query!a}").sample(distinct, min(self.top_k, len(distinct)))

        found["indicators"] = _Remembered(replace(checker, retrieve=nearest_in(pool, self.top_k)))
        if self.auditor:
            found["cascade"] = Cascade(found["auditor"], found["indicators"], self.screen_risk)
        found["general_check"] = _Remembered(checker)
        found["random_indicators"] = _Remembered(replace(checker, retrieve=at_random))
        if len(distinct) < len(pool.indicators):
            with_duplicates = nearest_in(pool, self.top_k, duplicates=True)
            found["without_deduplication"] = _Remembered(replace(checker, retrieve=with_duplicates))
        return found

    def _needs(self, arm: str) -> str:
        if arm != "auditor" and not self.checker:
            return "needs --checker"
        if arm == "without_deduplication":
            return "needs a mined --pool that holds duplicates"
        return "needs --model"
