"""Simulated data: successful practice runs, and failed twins made by re-running from a fault."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.runs import SAFE, Label, Run
from forewarn.teams.practice import DOMAINS, Fault, PracticeTeam, gsm8k_team, practice_team
from forewarn.teams.practice.wording import Wording

Tasks = Iterator[tuple[PracticeTeam, str]]


def _in_random_order(faults: list[Fault], draw: random.Random) -> Iterator[Fault]:
    """A kind first, then a step, so that kinds with many possible faults are not favoured."""
    remaining = list(faults)
    while remaining:
        kind = draw.choice(sorted({fault.kind for fault in remaining}))
        step = draw.choice(sorted({fault.step for fault in remaining if fault.kind == kind}))
        fault = draw.choice([fault for fault in remaining if (fault.step, fault.kind) == (step, kind)])
        remaining.remove(fault)
        yield fault


def _reason(fault: Fault, agent: str) -> str:
    if fault.wrong is None:
        return f"{agent} left out the constraint {fault.right}."
    return f"{agent} used {fault.wrong} instead of {fault.right}."


def failing_faults(team: PracticeTeam, safe: Run, counts: Counter[str]) -> Iterator[tuple[Fault, Run]]:
    """The faults that spoil the team's latest run, which is `safe`, each with its failed twin."""
    snapshots, tried = [team.snapshot(step) for step in range(len(safe.steps))], set()
    for fault in _in_random_order(team.possible_faults, random.Random(f"faults/{safe.id}")):
        if (change := (fault.step, fault.slot, str(fault.wrong))) in tried:
            continue
        tried.add(change)
        twin = team.resume(snapshots[fault.step], fault)
        if twin.outcome == "success":
            counts["faults that did not flip the outcome"] += 1
        else:
            yield fault, twin


def simulate_task(team: PracticeTeam, task: str, faults: int, counts: Counter[str]) -> list[Run]:
    """A safe run and up to `faults` failed twins. `counts` gains what was tried and not kept."""
    safe = team.run(task)
    if safe.outcome != "success":
        counts["tasks that the team fails without a fault"] += 1
        return []
    safe.label = Label(step=SAFE, labelled_by="script")
    runs = [safe]
    for fault, twin in islice(failing_faults(team, safe, counts), faults):
        agent = twin.steps[fault.step].agent
        twin.id = f"{safe.id}-fault{len(runs)}"
        twin.label = Label(
            step=fault.step,
            agent=agent,
            reason=_reason(fault, agent),
            origin="injected",
            fault=fault.kind,
            labelled_by="script",
        )
        twin.meta = {"right": fault.right, "wrong": fault.wrong}
        runs.append(twin)
    return runs


def practice_tasks(seed: int, domains: Sequence[str] = DOMAINS, wording: Wording = "seen") -> Tasks:
    """An endless supply of tasks from each domain in turn, no two with the same text."""
    if not domains:
        raise InputError(f"no domain given; choose from {', '.join(DOMAINS)}")
    teams = [practice_team(domain, wording) for domain in dict.fromkeys(domains)]
    texts = set()
    for number in count():
        for team in teams:
            task = f"{seed}-{number}"
            if (text := team.run(task).task) not in texts:
                texts.add(text)
                yield team, task


def gsm8k_tasks(path: Path, seed: int, counts: Counter[str], wording: Wording = "seen") -> Tasks:
    team, tasks, unusable = gsm8k_team(path, wording)
    counts[f"problems in {path.name} whose calculator calls do not reach the answer"] += unusable
    random.Random(seed).shuffle(tasks)
    return ((team, task) for task in tasks)


def simulate(tasks: Tasks, limit: int, faults: int = 1, counts: Counter[str] | None = None) -> list[Run]:
    """The runs of the next `limit` tasks that the team can solve."""
    tally = Counter[str]() if counts is None else counts
    solved = filter(None, (simulate_task(team, task, faults, tally) for team, task in tasks))
    return [run for runs in islice(solved, limit) for run in runs]
