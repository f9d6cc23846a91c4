"""The debugger on failed practice runs whose labels it is not shown."""

from typing import Any

from forewarn.base.progress import tracked
from forewarn.debugger import Debugger, Edit
from forewarn.debugger.evaluation.scores import debugger_scores
from forewarn.debugger.practice import PracticeReplay
from forewarn.debugger.verdicts import REPLAYS
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.runs.summary import agents_steps

SIMULATED = (
    "These runs are simulated: scripted teams with one injected fault each. A step that is done again "
    "repeats its fault with probability 0.3."
)


def debugger_bench(debugger: Debugger, count: int) -> dict[str, Any]:
    # The recipes draw their tasks from seeds of 0 and above.
    failed = [
        run for run in simulate(practice_tasks(-1 - debugger.seed), count) if run.fault_step is not None
    ]
    team, found, final_only = PracticeReplay(), [], []
    for run in tracked(failed, "debug"):
        checkpoints = team.checkpoints(run.model_copy(update={"label": None, "meta": {}}))
        assert checkpoints, "a practice run can always be played again"
        found.append(debugger.debug(team, checkpoints))
        last = Edit(step=agents_steps(run)[-1], kind="redo")
        seeds = (f"{debugger.seed}/{run.id}/final/{repeat}" for repeat in range(REPLAYS))
        final_only.append([team.replay(checkpoints, last, seed) for seed in seeds])
    notes = sorted({note for item in found for note in item.notes})
    scores = debugger_scores(found, [run.fault_step or 0 for run in failed], final_only)
    return scores | {"simulated": True, "notes": [SIMULATED, *notes]}
