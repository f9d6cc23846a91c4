"""Real clients and frameworks, changed only in their address."""

import pytest
from note_agents import AGENTS
from stand_in import FINAL, KEY, RIGHT, SYSTEM, TASK, WRONG, Notes, StandIn, proxying

from forewarn import read_runs
from forewarn.live.attempts import attempts_of

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("agent", AGENTS),
]


@pytest.fixture
def play(agent, stream, tmp_path):
    def played(model, on_alarm):
        notes, path = Notes(), tmp_path / "runs.jsonl"
        with StandIn(model) as upstream, proxying(upstream.url, record=path, on_alarm=on_alarm) as url:
            said = agent(url, notes, stream)
        (run,) = read_runs(path)
        assert (run.task, run.meta["system"], len(run.meta["tools"])) == (TASK, SYSTEM, 2)
        assert KEY not in path.read_text() and all(
            KEY in str(headers) for _, _, headers, _ in upstream.requests
        )
        return said, notes.deleted, run

    return played


def statuses(run):
    return [step.verdict["status"] for step in run.steps if hasattr(step, "verdict")]


@pytest.mark.slow
def test_a_wrong_delete_never_reaches_the_tool_and_its_retry_does(play):
    said, deleted, run = play("learns", "retry")
    assert (said, deleted, statuses(run)) == (FINAL, [RIGHT], ["continue"] * 3)
    assert WRONG not in str(run.steps) and RIGHT in str(run.steps[-4].tool_calls) and run.steps[-4].verdict
    (attempt,) = attempts_of(run)
    assert (attempt.outcome, attempt.position) == ("retry", 2) and WRONG in attempt.step.as_text()


@pytest.mark.parametrize(
    "on_alarm, outcomes", [("block", ["reject"]), ("retry", ["retry", "retry", "reject"])]
)
@pytest.mark.slow
def test_a_stubborn_model_ends_in_a_reply_that_says_why(play, on_alarm, outcomes):
    said, deleted, run = play("stubborn", on_alarm)
    assert said.endswith(
        f"Forewarn withheld the model's reply. It looks wrong: {WRONG} is no note that was listed"
    )
    assert deleted == [] and [attempt.outcome for attempt in attempts_of(run)] == outcomes


@pytest.mark.slow
def test_a_good_reply_passes(play):
    said, deleted, run = play("good", "retry")
    assert (said, deleted, statuses(run), attempts_of(run)) == (FINAL, [RIGHT], ["continue"] * 3, [])


@pytest.mark.slow
def test_observing_changes_nothing(play):
    said, deleted, run = play("stubborn", "log")
    assert (said, deleted, statuses(run)) == (FINAL, [WRONG], ["continue", "alarm", "continue"])
