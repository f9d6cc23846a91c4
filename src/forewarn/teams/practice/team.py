"""The practice teams: each runs one domain's script, and implements the Team protocol."""

from collections.abc import Callable
from functools import partial

from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.teams.practice import coding, lookup, maths, shopping
from forewarn.teams.practice.crew import Crew, Fault, Retrying, Withheld
from forewarn.teams.practice.wording import Wording
from forewarn.teams.protocol import Snapshot

Script = Callable[[Crew, str], tuple[str, str]]
"""Plays one task, and returns the team's answer and the right one."""

_PLAYS = {"shopping": shopping.play, "maths": maths.play, "lookup": lookup.play, "coding": coding.play}
DOMAINS = tuple(_PLAYS)


class PracticeTeam:
    """A scripted team. Its `task` is a seed: the same one always gives the same problem and the same run."""

    def __init__(self, domain: str, script: Script, wording: Wording, source: str) -> None:
        self.domain, self.wording, self.source = domain, wording, source
        self._script = script
        self._task = ""
        self._crew = Crew("", wording)

    @property
    def possible_faults(self) -> list[Fault]:
        """Every slip that an agent could have made in the latest run."""
        return list(dict.fromkeys(self._crew.possible_faults))

    def run(self, task: str, fault: Fault | None = None, retrying: Retrying | None = None) -> Run:
        return self.run_with(task, partial(Crew, fault=fault, retrying=retrying))

    def snapshot(self, step: int) -> Snapshot:
        if not 0 <= step < len(self._crew.steps):
            raise InputError(f"no step {step}: the latest run has {len(self._crew.steps)} steps")
        state = {"domain": self.domain, "wording": self.wording, "journal": self._crew.journal[:step]}
        return Snapshot(task=self._task, steps=self._crew.steps[:step], state=state)

    def resume(self, snapshot: Snapshot, fault: Fault | None = None) -> Run:
        if (snapshot.state.get("domain"), snapshot.state.get("wording")) != (self.domain, self.wording):
            raise InputError(f"the snapshot is not from the {self.domain} team with {self.wording} wording")
        if fault and fault.step < len(snapshot.steps):
            raise InputError(
                f"step {fault.step} is before the snapshot; take the snapshot at or before the fault"
            )
        return self.run_with(snapshot.task, partial(Crew, journal=snapshot.state["journal"], fault=fault))

    def run_with(self, task: str, crew: Callable[[str, Wording], Crew]) -> Run:
        name = f"{self.domain}-{task}"
        self._task, self._crew = task, crew(name, self.wording)
        try:
            answer, expected = self._script(self._crew, task)
        except Withheld:
            answer, expected = "", None
        return Run(
            id=name,
            domain=self.domain,
            task=self._crew.task,
            steps=self._crew.steps,
            outcome="success" if answer == expected else "failure",
            answer=expected,
            group=name,
            source=self.source,
        )


def practice_team(domain: str, wording: Wording = "seen") -> PracticeTeam:
    if domain not in _PLAYS:
        raise InputError(f"no practice team {domain!r}; choose from {', '.join(DOMAINS)}")
    source = "simulated/practice" + ("-unseen" if wording == "unseen" else "")
    return PracticeTeam(domain, lambda crew, _: _PLAYS[domain](crew), wording, source)
