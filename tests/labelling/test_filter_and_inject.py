import itertools
import json
import re
from collections import Counter

import pytest
from helpers import make_run
from servers import ScriptedServer, chat_reply

from forewarn import Label, Run, Step, read_runs, write_runs
from forewarn.labelling.filtering import invalid_call
from forewarn.labelling.injection import Injector
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.labelling.values import substituted
from forewarn.teams.graders import grader as checker


def call(key, name="f", **arguments):
    return Step(agent="a", tool_calls=[{"id": key, "name": name, "arguments": arguments}])


def result(key, text):
    return Step(agent="f", content=text, tool_call_id=key)


@pytest.mark.parametrize(
    ("name", "given", "right", "expected"),
    [
        ("exact", " Paris. ", "paris", True),
        ("exact", "Not Paris", "Paris", False),
        ("numeric", "3 boxes cost $1,250.00.", "1250", True),
        ("numeric", "It is -$5", "5", False),
        ("numeric", "12345678901", "12345678902", False),
        ("numeric", r"\boxed{1{,}000}", "1000", True),
        ("numeric", "10-5", "5", True),
        ("numeric", "Half: 1/2", "0.5", True),
        ("numeric", "No idea", "5", False),
        ("numeric", "5", "five", None),
        ("math-verify", r"So $\boxed{\frac{1}{2}}$", "0.5", True),
        ("math-verify", r"So $\boxed{x+2}$", "x+1", False),
    ],
)
def test_checkers(name, given, right, expected):
    assert checker(name)(make_run(texts=["work", given], answer=right)) is expected


def test_filter_sorts_every_run_and_says_why(cli, tmp_path):
    done = Step(agent="a", content="Done")
    steps = {
        "clean": [call("1"), result("1", '{"error": null, "note": "Error bars"}'), done],
        "erred": [call("1"), result("1", "Error: no such user"), call("2", n=1), result("2", "ok"), done],
        "unanswered": [call("1"), done],
        "looped": [call("1"), result("1", "ok"), call("2"), result("2", "ok"), done],
        "doubted": [Step(agent="a", content="DOUBT")],
        "garbled": [Step(agent="a", content="GARBLE")],
        "wrong": [Step(agent="a", content="No")],
    }
    write_runs(tmp_path / "in.jsonl", [make_run(name, fault=None, steps=own) for name, own in steps.items()])
    (tmp_path / "mine.py").write_text("def right(run):\n    return run.steps[-1].content != 'No'\n")

    def judge(body):
        return chat_reply(
            "Hm" if "GARBLE" in str(body) else f"Verdict: {'no' if 'DOUBT' in str(body) else 'yes'}"
        )

    with ScriptedServer(judge) as server:
        cli(
            "data",
            "filter",
            "in.jsonl",
            "--grader",
            "mine.py:right",
            "--model",
            "j",
            "--base-url",
            server.url,
        )
    found = {path.name: [run.id for run in read_runs(path)] for path in tmp_path.glob("safe*")}
    assert found == {
        "safe.jsonl": ["clean"],
        "safe.recovered.jsonl": ["erred", "unanswered", "looped", "doubted"],
        "safe.unknown.jsonl": ["garbled"],
        "safe.failed.jsonl": ["wrong"],
    }
    recovered = read_runs(tmp_path / "safe.recovered.jsonl")[0]
    assert (
        recovered.succeeded and not recovered.label and recovered.meta["filter"] == "step 1 is a tool's error"
    )
    assert "no run could be checked" in cli("data", "filter", "in.jsonl", code=2).err


ERRORS = [
    *(
        "Error 404: no order",
        "ERROR - refused",
        "[ERROR] timeout",
        "Error while fetching",
        "Failed to connect",
    ),
    *("<tool_use_error>No</tool_use_error>", '{"errors": ["x"]}', '{"ok": false}', '{"is_error": true}'),
    '{"exit_code": 1}',
]


@pytest.mark.parametrize(
    "text", [*ERRORS, "Error-free", "Errors: 0", '{"errors": [], "exit_code": 0, "ok": true}']
)
def test_a_tools_error_is_known_by_its_usual_forms(text):
    run = Run(id="a", task="Go", steps=[call("1"), result("1", text)])
    assert invalid_call(run) == ("step 1 is a tool's error" if text in ERRORS else None)


def order(number):
    """Every task has its own customer, budget and price."""
    user, budget, price = f"user_{100 + number}", 200 + number, f"{50 + number}.50"
    arguments = {"user": user} | ({"budget": budget} if number % 4 else {})
    steps = [
        call("1", **arguments),
        result("1", json.dumps({"price": float(price), "shown": price})),
        Step(agent="a", content=f"It costs ${price}, and your limit is {budget}."),
        Step(agent="a", content="Goodbye"),
    ]
    return Run(
        id=str(number),
        task=f"I am {user}, with {budget}.",
        steps=steps,
        label=Label(step=-1),
        outcome="success",
    )


def test_rule_faults_change_one_step_into_something_that_real_runs_say():
    safe = [order(number) for number in range(12)]
    runs = Injector(faults=9).inject(safe)
    assert runs == Injector(faults=9).inject(safe) != Injector(faults=9, seed=1).inject(safe)
    twins, usual = (
        [run for run in runs if run.fault_step is not None],
        " ".join(run.model_dump_json() for run in safe),
    )
    assert len(Counter(twin.label.fault for twin in twins)) == 4
    forms = {re.sub(r"\d", "9", step.as_text()) for run in safe for step in run.steps}
    for twin in twins:
        source, faulty = safe[int(twin.id.partition("-")[0])], twin.steps[-1]
        assert twin.steps[:-1] == source.steps[: twin.fault_step] and faulty != source.steps[twin.fault_step]
        assert (twin.label.verified, twin.outcome, twin.task_key) == (False, None, source.task_key)
        assert re.sub(r"\d", "9", faulty.as_text()) in forms
        assert all(number in usual for number in re.findall(r"\d+\.?\d+", faulty.as_text()))


def test_a_name_is_swapped_whole_and_for_another_of_its_kind():
    people = [("Ada", "Moss", "New York"), ("Ben", "Roth", "Las Vegas"), ("Cyd", "Vane", "San Diego")]

    def summary(first, last, city):
        return f"The user, {first} {last}, is a Gold member on a Flight Pass to {city}."

    safe = [
        Run(
            id=first,
            task=f"I am a Gold member with a Flight Pass to {city}.",
            steps=[
                call("1", first=first, last=last),
                result("1", "a gold member with a flight pass"),
                call("2", summary=summary(first, last, city)),
            ],
            label=Label(step=-1),
            outcome="success",
        )
        for first, last, city in people
    ]
    twins = [run for run in Injector(faults=9).inject(safe) if run.fault_step is not None]
    sensible = {summary(*mixed) for mixed in itertools.product(*zip(*people, strict=True))}
    assert len(twins) == 9
    assert {twin.steps[-1].tool_calls[0].arguments["summary"] for twin in twins} <= sensible


@pytest.mark.parametrize(
    "values",
    [
        ("San Diego", "Las Vegas"),
        ("Ana García", "Émile Nguyễn"),
        ("Нижний Новгород", "Νέα Σμύρνη"),
        ("ORD-43432", "ORD-10077"),
        ("ann@example.com", "b.roth@mail.example.org"),
        ("a6cecc1b-78e5-1061-7311-d8a3c2ce6f44", "12345678-6ec9-d286-63ca-828dd5f4b3b2"),
    ],
)
def test_a_value_in_a_field_is_swapped_whole(values):
    def steps(value):
        return [call("1", to=value), Step(agent="a", content=f"Sent to {value}.")]

    safe = [
        Run(id=value, task=f"Send to {value}.", steps=steps(value), label=Label(step=-1)) for value in values
    ]
    twins = [run for run in Injector(faults=9).inject(safe) if run.fault_step is not None]
    assert len(twins) == 4
    for twin in twins:
        (other,) = (value for value in values if value not in twin.task)
        assert twin.steps[-1] == steps(other)[twin.fault_step]


def test_a_month_is_not_swapped_for_a_city():
    texts = ["Stay in Boston in March.", "Stay in Paris in June."]
    safe = [
        Run(id=text, task=text, steps=[Step(agent="a", content=text)], label=Label(step=-1)) for text in texts
    ]
    faulty = {run.steps[0].content for run in Injector(faults=9).inject(safe) if run.fault_step is not None}
    assert faulty == {"Stay in Boston in June.", "Stay in Paris in March."}


def test_a_replacement_touches_only_whole_values():
    step = Step(agent="a", content="2. Buy 2, not 12, 2.5 or A2, by 2024-2-2.")
    assert substituted(step, {"2": "7"}).content == "2. Buy 7, not 12, 2.5 or A2, by 2024-2-2."


TEAM = """
from forewarn import Run, Step
from forewarn.teams import Snapshot

class Adder:
    def run(self, task):
        _, number, _, spare = task.split()
        first = Step(agent="a", content=f"Take {number} not {spare}")
        return self.resume(Snapshot(task=task, steps=[first], state={}))

    def snapshot(self, step):
        return Snapshot(task=self.latest.task, steps=self.latest.steps[:step], state={})

    def resume(self, snapshot):
        taken = snapshot.steps[0].content.split()[1]
        steps = [snapshot.steps[0], Step(agent="b", content=f"Answer {taken}")]
        outcome = "success" if taken == snapshot.task.split()[1] else "failure"
        self.latest = Run(id="x", task=snapshot.task, steps=steps, outcome=outcome)
        return self.latest
"""


def test_with_a_team_only_flipped_outcomes_are_kept(cli, tmp_path):
    (tmp_path / "team.py").write_text(TEAM)
    runs = [
        make_run(str(n), [f"Take {n} not {n + 50}", f"Answer {n}"], task=f"Pick {n} ignore {n + 50}")
        for n in range(10, 20)
    ]
    write_runs(tmp_path / "safe.jsonl", runs)
    assert "did not flip the outcome" in cli("data", "inject", "safe.jsonl", "--team", "team.py:Adder").err
    twins = [run for run in read_runs(tmp_path / "injected.jsonl") if run.fault_step is not None]
    assert twins and all(twin.label.verified and twin.outcome == "failure" for twin in twins)
    assert all(twin.steps[1].content != f"Answer {twin.task.split()[1]}" for twin in twins)


def test_a_practice_team_replays_its_own_runs():
    safe, twin = Injector().inject(simulate(practice_tasks(seed=3), 1, faults=0))
    assert (safe.outcome, twin.outcome, twin.label.labelled_by) == ("success", "failure", "script")


def test_a_model_writes_faults_and_its_refusals_are_counted(cli, tmp_path):
    write_runs(tmp_path / "safe.jsonl", [order(1)])

    def writer(body):
        original = body["messages"][0]["content"].rpartition("\n")[2]
        return chat_reply(original.replace("201", "210") if "201" in original else "I cannot help with that.")

    with ScriptedServer(writer) as server:
        printed = cli(
            "data",
            "inject",
            "safe.jsonl",
            "--kind",
            "model_written",
            "--model",
            "w",
            "--base-url",
            server.url,
        )
    twins = read_runs(tmp_path / "injected.jsonl")[1:]
    assert {twin.steps[-1].as_text() for twin in twins} == {
        'f(user="user_101", budget=210)',
        "It costs $51.50, and your limit is 210.",
    }
    assert twins[0].label.labelled_by == "w, model-labelled" and "unusable: 1" in printed.err


def test_the_filters_outputs_can_be_passed_on_even_if_one_is_empty(cli, tmp_path):
    write_runs(tmp_path / "in.jsonl", [order(1), order(2)])
    cli("data", "filter", "in.jsonl")
    assert "2 labelled safe" in cli("data", "inject", "safe.jsonl", "safe.recovered.jsonl").out
