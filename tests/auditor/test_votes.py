import json
import random

import pytest
from helpers import KeywordAuditor, make_run

from forewarn import InputError, Run, Step
from forewarn.auditor.votes import solution_risk, vote
from forewarn.rectifier.evaluation.benchmark import Comparison, PracticeTasks
from forewarn.rectifier.evaluation.scores import collaboration
from forewarn.runs import write_runs
from forewarn.teams.grading import proposed_answer
from forewarn.teams.problems import Problem


@pytest.mark.parametrize(
    ("answers", "risks", "place"),
    [
        (["6", "5", "5"], None, 1),
        (["6", "5"], None, 0),
        (["5", "6", "6"], [1, 1, 1], 1),
        (["5", "6", "6"], [0.1, 0.7, 0.6], 0),
        (["5", "6", "6"], [0.3, 0.5, 0.4], 2),
        ([None, None, "5"], [0.3, 0.3, 0.2], 2),
        (["6", "5", "7"], [None, 0.1, 0.9], 1),
        (["6", "5", "5"], [None, None, None], 1),
    ],
)
def test_the_vote(answers, risks, place):
    assert vote(answers, risks) == place


@pytest.mark.parametrize(
    ("answers", "risks"), [([], None), (["5"], []), (["5"], [1.5]), (["5"], [float("nan")])]
)
def test_a_vote_that_cannot_be_held_is_refused(answers, risks):
    with pytest.raises(InputError):
        vote(answers, risks)


def test_the_auditor_is_told_what_the_solver_was_told():
    class Briefed(KeywordAuditor):
        def judge(self, task, steps, *, system=None):
            return super().judge(task, [Step(agent="solver", content=system)])

    assert solution_risk(Briefed(), "t", make_run().steps, system="BAD") == 0.9


def test_a_solutions_risk_is_that_of_its_worst_step():
    risks = [
        solution_risk(KeywordAuditor(), "t", make_run(texts=texts).steps)
        for texts in (["BAD", "5"], ["5"], [])
    ]
    assert risks == [0.9, 0.1, None]


@pytest.mark.parametrize(
    ("kind", "replies"),
    [
        ("number", ["Answer: $1,200.00\nIt took 3 steps.", r"\boxed{1200}", "So 1200"]),
        ("choice", ["Answer: (B) 2", "B"]),
    ],
)
def test_spellings_of_one_answer_vote_together(kind, replies):
    problem = Problem("p", kind, "q")
    (answer,) = {proposed_answer(problem, reply) for reply in replies}
    assert answer not in (None, proposed_answer(problem, "Answer: A" if kind == "choice" else "Answer: 3"))


def test_collaboration_counts_what_a_team_keeps_improves_and_loses():
    found = collaboration([True, True, False, False, False], [True, False, True, True, False])
    assert [found[key] for key in ("best_proposal", "gain", "kept", "improved", "lost")] == [
        60,
        -20,
        20,
        20,
        40,
    ]


def test_in_a_comparison_the_risk_outvotes_two_solvers_who_agree_on_an_error():
    said = {"solver": "BAD. 6", "analyst": "BAD. 6", "critic": "5"}
    run = Run(
        id="r",
        task="2 + 3?",
        steps=[Step(agent=agent, content=text) for agent, text in said.items()],
        outcome="failure",
        meta={
            "proposals": [{"agent": a, "answer": text[-1], "solved": text == "5"} for a, text in said.items()]
        },
    )
    comparison = Comparison(KeywordAuditor(), None, None)
    arms = comparison.run(lambda gate, arm: [run], ["votes"])["arms"]
    assert [arms[name]["collaboration"]["gain"] for name in ("majority_vote", "risk_vote")] == [-100, 0]
    with pytest.raises(InputError, match="needs a team of solvers"):
        comparison.run(PracticeTasks(2, 0), ["votes"])


def solutions(count):
    """The weak models agree on a wrong sum half the time."""
    draw = random.Random(0)
    for number in range(count):
        first, second, slips = 20 + number, draw.randint(13, 99), draw.random() < 0.5
        for model in ("weak", "weaker", "strong"):
            total = first + second + 3 * (slips and model != "strong")
            yield Run(
                id=f"{number}-{model}",
                task=f"Add {first} and {second}.",
                steps=[Step(agent="solver", content=f"{first} + {second} = {total}")],
                outcome="success" if total == first + second else "failure",
                meta={"model": model},
            )


@pytest.mark.slow
def test_eval_vote_learns_on_other_tasks_and_outvotes_a_wrong_majority(cli, tmp_path):
    write_runs(tmp_path / "runs.jsonl", solutions(60))
    found = json.loads(cli("eval/vote.py", "runs.jsonl", "--json").out)
    success = {name: arm["success"] for name, arm in found["arms"].items()}
    assert (found["tasks"], found["best_model"]) == (24, "strong")
    assert success["risk_vote"] == success["best_model"] == success["best_proposal"] == 100
    assert success["majority"] < 75 and found["arms"]["majority"]["collaboration"]["lost"] > 25
    write_runs(tmp_path / "runs.jsonl", solutions(9))
    assert "there are 9" in cli("eval/vote.py", "runs.jsonl", code=2).err
