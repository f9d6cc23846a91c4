"""A practice team behind a gate."""

from collections.abc import Sequence

from forewarn.live.attempts import TOO_FEW, Attempt, as_meta, too_few_survived
from forewarn.rectifier.gate import Gate
from forewarn.runs import Run, Step
from forewarn.teams.practice import Fault, PracticeTeam
from forewarn.teams.practice.crew import Retrying, Withheld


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
