import json

import pytest

from forewarn import InputError, Label, Run, Step, ToolCall, read_runs, write_runs
from forewarn.labelling.renaming import renamed_copies


def booking(code, city, price):
    found = {"code": code, "city": city, "price": price}
    steps = [
        Step(agent="clerk", tool_calls=[ToolCall(name="find", arguments={"code": code})]),
        Step(agent="find", content=json.dumps(found)),
        Step(agent="clerk", content=f"Your Booking {code} to {city} costs ${price}, within 24 hours."),
    ]
    return Run(id=code, task=f"Find {code}.", steps=steps, label=Label(step=-1))


RUNS = [booking("AB12CD", "JFK", 120), booking("XY98ZQ", "LAX", 345), booking("QQ55RT", "SEA", 871)]


@pytest.mark.parametrize("numbers", [False, True])
def test_a_copy_changes_each_name_everywhere_and_stays_with_its_task(numbers):
    copies = renamed_copies(RUNS, 4, numbers=numbers)
    assert len(copies) == 12 and copies == renamed_copies(RUNS, 4, numbers=numbers)
    for copy in copies[:4]:
        found = json.loads(copy.steps[1].content)
        twin = booking(*found.values())
        assert (copy.task, copy.steps) == (twin.task, twin.steps)
        assert found["code"] != "AB12CD" and found["city"] != "JFK" and (found["price"] != 120) == numbers
        assert (copy.task_key, copy.split) == (RUNS[0].task_key, "train")


@pytest.mark.parametrize(
    ("field", "said"),
    [
        (lambda word: {"status": word}, lambda word: "Done."),
        (lambda word: {"answer": word}, lambda word: f"It was {word.lower()}."),
        (lambda word: {"query": f"{word} * FROM Users"}, lambda word: "Done."),
        (
            lambda word: {"buyer": f"{word.title()} {word.title()}son"},
            lambda word: f"{word.title()}, it is done.",
        ),
    ],
)
def test_a_word_stays_if_changing_it_would_make_the_run_wrong(cli, tmp_path, field, said):
    def run(word):
        steps = [Step(agent="tool", content=json.dumps(field(word))), Step(agent="clerk", content=said(word))]
        return Run(id=word, task=f"Case {len(word)}", steps=steps, label=Label(step=-1))

    write_runs(tmp_path / "train.jsonl", [run("SELECT"), run("DELETE")])
    assert "nothing to rename: 2" in cli("data", "inject", "train.jsonl", "--copies", 2, code=2).err


def test_held_out_runs_are_not_copied(cli, tmp_path):
    with pytest.raises(InputError, match="test split"):
        renamed_copies([RUNS[0].model_copy(update={"split": "test"})], 1)
    write_runs(tmp_path / "train.jsonl", RUNS)
    cli("data", "inject", "train.jsonl", "--copies", 2)
    made = read_runs(tmp_path / "injected.jsonl")
    assert len([run for run in made if run.fault_step is None]) == 6 < len(made)
    assert not {run.id for run in made} & {run.id for run in RUNS}
    assert "add --copies" in cli("data", "inject", "train.jsonl", "--numbers", code=2).err
